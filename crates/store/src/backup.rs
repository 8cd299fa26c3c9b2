//! A consistent copy of a running store, and a new store from such a copy.
//!
//! A backup is the segments as they were at one durable epoch, and a manifest of them.

use std::path::Path;
use std::sync::Arc;

use crate::disk::{DataFile, Disk, exists};
use crate::heap::{Loaded, SEGMENT_BYTES};
use crate::log::journal::{self, Journal, after_header, with_header};
use crate::log::manifest::{self, Kept, Manifest, Number, Object, Sum};
use crate::log::{directory, read_object, sanity};
use crate::upkeep::Opened;
use crate::{Error, Result, Store, Tier, Version};

/// The name of the object that makes a backup whole. Write it last.
pub const BACKUP_MANIFEST: &str = "manifest";

const MAGIC: &[u8] = b"TenonBackup";
/// Follows the name of a borrowed segment, in that of its directory.
const DIRECTORY: &str = ".directory";

/// A store as it was at one instant. While it lives, the store reuses no space on any tier.
pub struct Snapshot {
    pub(crate) opened: Arc<Opened>,
    pub(crate) manifest: Manifest,
    pub(crate) serial: u64,
}

impl Store {
    /// Takes a snapshot with every commit so far. Its objects, put in a [`Tier`], are a backup.
    pub fn snapshot(&self) -> Result<Snapshot> {
        self.sync().and_then(|()| self.snapshot_of_disk())
    }

    pub(crate) fn snapshot_of_disk(&self) -> Result<Snapshot> {
        let opened = self.opened.clone().ok_or(Error::NoFolder)?;
        let mut flusher = opened.upkeep.flusher.lock();
        opened.upkeep.log.check_not_failed()?;
        flusher.snapshots += 1;
        let (manifest, serial) = (flusher.journal.manifest.clone(), flusher.serial);
        drop(flusher);
        Ok(Snapshot { opened, manifest, serial })
    }
}

impl Snapshot {
    /// The name and the size of each object, with the [manifest](BACKUP_MANIFEST) last.
    pub fn objects(&self) -> Vec<(String, u64)> {
        let Manifest { store_id, segments, .. } = &self.manifest;
        let segments = segments.iter().flat_map(|(number, kept)| {
            let directory = kept
                .origin
                .and(kept.directory)
                .map(|it| (backup_name(*store_id, *number) + DIRECTORY, it.sum.len));
            [(backup_name(*store_id, *number), kept.sum.len)].into_iter().chain(directory)
        });
        segments
            .chain([(BACKUP_MANIFEST.to_owned(), with_header(MAGIC, &self.manifest).len() as u64)])
            .collect()
    }

    /// Reads one object, and checks it.
    pub fn read(&self, name: &str) -> Result<Vec<u8>> {
        if name == BACKUP_MANIFEST {
            return Ok(with_header(MAGIC, &self.manifest));
        }
        let (segment, sources) =
            (name.trim_end_matches(DIRECTORY), &self.opened.upkeep.log.sources);
        let number =
            number_in(segment).filter(|it| backup_name(self.manifest.store_id, *it) == segment);
        let found = number.and_then(|number| self.manifest.segments.get_key_value(&number));
        let (number, kept) =
            found.ok_or_else(|| Error::Io("the snapshot has no such object".into()))?;
        match kept.directory.filter(|_| segment != name) {
            Some(extent) => journal::read_checked(&*sources.disk, extent, "a directory"),
            None => sources.read_segment(*number, kept),
        }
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
        for (&number, &Kept { born_epoch, sum, directory, origin, .. }) in &saved.segments {
            let name = backup_name(saved.store_id, number);
            let mut bytes = read_object(backup, &name, 0, sum)?;
            if let Some(extent) = origin.and(directory) {
                void_unlisted(
                    &mut bytes,
                    &read_object(backup, &(name + DIRECTORY), 0, extent.sum)?,
                );
            }
            journal::place(disk, offset, &bytes)?;
            let kept =
                Kept { born_epoch, sum: Sum::of(&bytes), offset: Some(offset), ..Kept::default() };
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
    format!("backup-{}", Object { store_id, number }.name())
}

fn number_in(backup_name: &str) -> Option<Number> {
    backup_name.strip_suffix(".segment")?.rsplit_once('-')?.1.parse().ok().map(Number)
}

/// Makes a borrowed segment one like any other.
fn void_unlisted(segment: &mut [u8], directory: &[u8]) {
    let listings = directory::decode(directory);
    let is_listed = |offset: usize| {
        let at = listings.binary_search_by_key(&offset, |it| it.record.offset as usize);
        at.is_ok_and(|at| listings[at].record.version != Version::ABSENT)
    };
    for (offset, ..) in Loaded::new(segment).records().filter(|(offset, ..)| !is_listed(*offset)) {
        segment[offset..][..size_of::<Version>()].fill(0);
    }
}
