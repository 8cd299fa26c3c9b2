//! Verifies a store's folder without changing it, and salvages what is whole into a new one.

use std::path::Path;
use std::sync::Arc;

use crate::backup::create;
use crate::disk::{DataFile, Disk};
use crate::heap::SEGMENT_BYTES;
use crate::log::journal::{self, Journal};
use crate::log::manifest::Manifest;
use crate::store::recover;
use crate::{Durability, Error, Expiry, Options, Result, Store, Tenant, TenantId, Tier};

/// What [`check`] has found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checked {
    /// The segments of the store.
    pub segments: u64,
    /// Its records that are whole.
    pub records: u64,
    /// Its records that are known to be damaged. A salvaged store lacks their keys.
    pub lost_records: u64,
    /// The last epoch, if it is not whole. That is no damage after a crash.
    pub torn_tail: Option<String>,
    /// Each damaged part, with its file and offset.
    pub damage: Vec<String>,
}

/// Reads all of the store in `folder`, which must not be open. With `salvage_into`, it copies every
/// whole record to a new store there. `progress` gets the bytes done and their total.
pub fn check(
    folder: &Path,
    tier: Option<Arc<dyn Tier>>,
    salvage_into: Option<&Path>,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Checked> {
    let disk = Arc::new(DataFile::open_to_read(folder)?);
    check_with(disk, Options { tier, ..Options::default() }, salvage_into, progress)
}

pub(crate) fn check_with(
    disk: Arc<dyn Disk>,
    options: Options,
    salvage_into: Option<&Path>,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Checked> {
    let mut checked = Checked::default();
    let (journal, findings) = match Journal::read(&*disk) {
        Err(Error::Damaged(damage)) if salvage_into.is_none() => {
            return Ok(Checked { damage: vec![damage.to_string()], ..checked });
        }
        outcome => outcome?,
    };
    checked.torn_tail = findings.torn_tail;
    if let Some(error) = findings.damage {
        checked.note(error, "; every commit from there on is lost")?;
    }
    let unlisted = "; its records cannot be told, so their keys may show older values";
    let (core, log) =
        recover(disk.clone(), &journal, &options, |error| checked.note(error, unlisted))?;
    // Nothing is written here, so a read that sees a record expire must not wait for a flush.
    log.durable.raise_to(u64::MAX);

    let segments = &journal.manifest.segments;
    let (mut done, total, mut is_whole) =
        (0, segments.values().map(|kept| kept.sum.len).sum(), true);
    for (number, kept) in segments {
        let local = kept.local().map(|extent| journal::read_checked(&*disk, extent, "a segment"));
        let is_in_tier = kept.is_uploaded && options.tier.is_some();
        let uploaded = is_in_tier.then(|| {
            log.sources.read_uploaded(log.sources.object(*number, kept.origin), 0, kept.sum)
        });
        let directory =
            kept.directory.map(|extent| journal::read_checked(&*disk, extent, "a directory"));
        for error in [local, uploaded, directory].into_iter().flatten().filter_map(Result::err) {
            is_whole = false;
            checked.note(error, "")?;
        }
        (done, checked.segments) = (done + kept.sum.len, checked.segments + 1);
        progress(done, total);
    }

    let target = salvage_into.map(|folder| open_salvage(folder, &journal.manifest)).transpose()?;
    for id in journal.manifest.tenants.iter().map(|id| TenantId(*id)) {
        let source = Tenant {
            core: core.clone(),
            space: core.space(id).expect("it is listed"),
            opened: None,
        };
        if is_whole && target.is_none() {
            checked.records += source.usage().records;
            continue;
        }
        let target = target.as_ref().and_then(|store| store.tenant(id));
        checked.lost_records += source.for_each_whole_record(|record| {
            checked.records += 1;
            let expiry = record.expires_at().map_or(Expiry::Never, Expiry::AtMs);
            target.iter().try_for_each(|it| {
                it.put_expiring(record.table(), record.key(), record, expiry).map(drop)
            })
        })?;
    }
    target.map_or(Ok(()), |store| store.close()).map(|()| checked)
}

/// A new store with the tenants of `old`, whose versions are all above its.
fn open_salvage(folder: &Path, old: &Manifest) -> Result<Store> {
    let Manifest { epoch, clock_ms, next_tenant, tenants, spread, .. } = old.clone();
    create(folder, |disk| {
        let manifest =
            Manifest { epoch, clock_ms, next_tenant, tenants, spread, ..Manifest::new(None) };
        Journal::format_empty(disk, manifest, SEGMENT_BYTES as u64)
    })?;
    Store::open(Options::default().folder(folder).durability(Durability::Periodic))
}

impl Checked {
    /// Lists damage once, and passes any other error on.
    fn note(&mut self, error: Error, consequence: &str) -> Result<()> {
        let Error::Damaged(damage) = error else { return Err(error) };
        if !self.damage.iter().any(|known| known.starts_with(&*damage)) {
            self.damage.push(format!("{damage}{consequence}"));
        }
        Ok(())
    }
}
