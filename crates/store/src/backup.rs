//! A consistent copy of a running store, and a new store from such a copy.
//!
//! A backup is the segments as they were at one durable epoch, and a manifest of them.

use std::path::Path;
use std::sync::Arc;

use crate::disk::{DataFile, Disk, exists};
use crate::heap::SEGMENT_BYTES;
use crate::log::journal::{self, Journal, after_header, with_header};
use crate::log::manifest::{self, Kept, Manifest, Number};
use crate::log::{read_object, sanity};
use crate::upkeep::Opened;
use crate::{Error, Result, Store, Tier};

/// The name of the object that makes a backup whole. Write it last.
pub const BACKUP_MANIFEST: &str = "manifest";

const MAGIC: &[u8] = b"TenonBackup";

/// A store as it was at one instant. While it lives, the store reuses no space on any tier.
pub struct Snapshot {
    opened: Arc<Opened>,
    manifest: Manifest,
}

impl Store {
    /// Takes a snapshot with every commit so far. Its objects, put in a [`Tier`], are a backup.
    pub fn snapshot(&self) -> Result<Snapshot> {
        let opened = self.opened.clone().ok_or(Error::NoFolder)?;
        opened.upkeep.flush()?;
        let mut flusher = opened.upkeep.flusher.lock();
        opened.upkeep.log.check_not_failed()?;
        flusher.snapshots += 1;
        let manifest = flusher.journal.manifest.clone();
        drop(flusher);
        Ok(Snapshot { opened, manifest })
    }
}

impl Snapshot {
    /// The name and the size of each object, with the [manifest](BACKUP_MANIFEST) last.
    pub fn objects(&self) -> Vec<(String, u64)> {
        let Manifest { store_id, segments, .. } = &self.manifest;
        let segments =
            segments.iter().map(|(number, kept)| (backup_name(*store_id, *number), kept.sum.len));
        segments
            .chain([(BACKUP_MANIFEST.to_owned(), with_header(MAGIC, &self.manifest).len() as u64)])
            .collect()
    }

    /// Reads one object, and checks it.
    pub fn read(&self, name: &str) -> Result<Vec<u8>> {
        if name == BACKUP_MANIFEST {
            return Ok(with_header(MAGIC, &self.manifest));
        }
        let number =
            manifest::number_in(name).filter(|it| backup_name(self.manifest.store_id, *it) == name);
        let found = number.and_then(|number| self.manifest.segments.get_key_value(&number));
        let (number, kept) =
            found.ok_or_else(|| Error::Io("the snapshot has no such object".into()))?;
        self.opened.upkeep.log.sources.read_segment(*number, kept)
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        self.opened.upkeep.flusher.lock().snapshots -= 1;
    }
}

/// Makes a new store in `folder` from a backup. It appears whole or not at all. `progress` gets the
/// bytes done and their total.
pub fn restore(backup: &dyn Tier, folder: &Path, progress: &mut dyn FnMut(u64, u64)) -> Result<()> {
    let name = backup.describe(BACKUP_MANIFEST);
    let bytes = backup.get(BACKUP_MANIFEST, None);
    let bytes = bytes.map_err(|cause| {
        Error::io(format_args!("there is no whole backup: cannot read {name}"), cause)
    })?;
    let saved: Manifest = after_header(MAGIC, &bytes, &name)?;
    if !sanity::is_sane_manifest(&saved) {
        return Err(Error::damaged(name, 0, "the manifest"));
    }
    let total = saved.segments.values().map(|kept| kept.sum.len).sum();
    // A new id, so that it can share a tier with the store that it came from.
    let (segments, obsolete) = Default::default();
    let empty = Manifest { store_id: manifest::random(), segments, obsolete, ..saved.clone() };
    create(folder, |disk| {
        let mut journal = Journal::format(disk, empty, SEGMENT_BYTES as u64)?;
        let (mut offset, mut done) = (journal.end(), 0);
        for (&number, &Kept { born_epoch, sum, .. }) in &saved.segments {
            journal::place(
                disk,
                offset,
                &read_object(backup, &backup_name(saved.store_id, number), 0, sum)?,
            )?;
            let kept = Kept { born_epoch, sum, offset: Some(offset), ..Kept::default() };
            journal.manifest.segments.insert(number, kept);
            (offset, done) = (kept.local().expect("just placed").blocks().end, done + sum.len);
            progress(done, total);
        }
        journal.checkpoint(disk, |len| journal::reserve(disk, offset, len)).map(drop)
    })
}

/// Makes a store that `fill` writes, in a folder that holds none.
pub(crate) fn create(folder: &Path, fill: impl FnOnce(&dyn Disk) -> Result<()>) -> Result<()> {
    if exists(folder) {
        return Err(Error::Exists(format!("{folder:?}").into()));
    }
    DataFile::open_or_create(folder, fill).map(drop)
}

/// Unlike its name in a shared tier, so that a store never deletes a backup that lies beside that.
fn backup_name(store_id: u64, number: Number) -> String {
    format!("backup-{}", manifest::object_name(store_id, number))
}
