//! Opens and closes a store, and adds and removes its tenants.

use std::ops::Deref;
use std::sync::Arc;
use std::task::{Poll, Waker};

use crate::cleaner::STEP_WORK;
use crate::disk::{DataFile, Disk};
use crate::heap::{SEGMENT_BYTES, Urgency};
use crate::log::journal::Journal;
use crate::log::manifest::{Event, Manifest};
use crate::log::{Log, Sources};
use crate::options::Place;
use crate::shared::Core;
use crate::space::Space;
use crate::turn::{Turn, with_turn};
use crate::upkeep::{Opened, Upkeep};
use crate::{Error, Options, Result, Table, Tenant, TenantId};

/// A store. Clones share it, and any thread may use one. It closes when the last handle goes.
///
/// It derefs to its default [`Tenant`], which has the operations on records.
#[derive(Clone, Debug)]
pub struct Store {
    default: Tenant,
    reserved: Tenant,
}

/// The work of one of a durable store's threads.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// Make all commits so far durable.
    Flush,
    /// Make room, clean, and move segments between memory and disk.
    Keep,
    /// Move segments between the disk and the shared tier.
    Upload,
}

/// Makes `disk` an empty store, with a journal of this many bytes.
pub fn format(disk: &dyn Disk, seed: Option<u64>, journal_bytes: u64) -> Result<()> {
    Journal::format_empty(disk, Manifest::new(seed), journal_bytes)
}

impl Store {
    /// Opens a store. One in a folder comes back as it was, whether it was closed or crashed.
    pub fn open(options: Options) -> Result<Self> {
        let disk: Arc<dyn Disk> = match &options.place {
            Place::Memory if options.tier.is_some() => return Err(Error::NoFolder),
            Place::Memory => {
                let mut manifest = Manifest::new(options.seed);
                manifest.offer_secret(options.secret);
                return Ok(Self::over(Core::new(&options, &manifest, None)?, None));
            }
            Place::Folder(folder) => Arc::new(DataFile::open_or_create(folder, |disk| {
                format(disk, options.seed, SEGMENT_BYTES as u64)
            })?),
            Place::Disk(disk) => disk.clone(),
        };
        let (mut journal, findings) = Journal::read(&*disk)?;
        findings.damage.map_or(Ok(()), Err)?;
        journal.manifest.offer_secret(options.secret);
        let (core, log) = recover(disk, &journal, &options, Err)?;
        if let Some(torn_tail) = findings.torn_tail {
            tracing::warn!("{torn_tail}; it is taken for a torn tail, and left out");
        }
        let opened = Opened::start(
            Upkeep::open(core.clone(), log, journal, options.has_threads)?,
            options.has_threads,
        )?;
        Ok(Self::over(core, Some(opened)))
    }

    /// Makes all commits durable and gives up the folder. Writes fail from then on, on every handle.
    /// Dropping the last handle does the same, but cannot report an error.
    pub fn close(&self) -> Result<()> {
        self.opened.as_ref().map_or(Ok(()), |opened| opened.close())
    }

    /// Returns when all commits so far are durable, as each is anyway under
    /// [`Durability::Sync`](crate::Durability::Sync).
    pub fn sync(&self) -> Result<()> {
        self.opened.as_ref().map_or(Ok(()), |opened| opened.upkeep.flush())
    }

    /// Adds an empty tenant, whose records no other tenant sees.
    pub fn create_tenant(&self) -> Result<Tenant> {
        self.add_tenant(false)
    }

    /// The same for one whose transactions may touch one slot only, if it `is_spread`.
    #[doc(hidden)]
    pub fn add_tenant(&self, is_spread: bool) -> Result<Tenant> {
        let space = self.core.create_space(None, is_spread)?;
        self.sync().map(|()| self.handle(space))
    }

    /// The tenant with this id, unless it has been removed.
    pub fn tenant(&self, id: TenantId) -> Option<Tenant> {
        self.core
            .space(id)
            .filter(|space| space.check_not_removed().is_ok())
            .map(|space| self.handle(space))
    }

    /// The ids of the tenants that [`create_tenant`](Self::create_tenant) has added, in order.
    pub fn tenant_ids(&self) -> Vec<TenantId> {
        let ids = self.core.spaces.iter().map(|space| space.id);
        let mut ids: Vec<_> = ids.filter(|id| *id > TenantId::DEFAULT).collect();
        ids.sort_unstable();
        ids
    }

    /// The space in which the server and the runtime keep tenants and extensions.
    #[doc(hidden)]
    pub fn reserved(&self) -> &Tenant {
        &self.reserved
    }

    /// Removes a tenant that [`create_tenant`](Self::create_tenant) has added, with all its records,
    /// in time that goes by its own size. Its handles then fail with [`Error::TenantRemoved`].
    pub fn remove_tenant(&self, id: TenantId) -> Result<()> {
        let Some(tenant) = self.tenant(id).filter(|_| id > TenantId::DEFAULT) else {
            return Ok(());
        };
        self.core.check_writable()?;
        self.core.note(Event::TenantRemoved(id.0));
        self.sync()?;
        tenant.space.mark_removed();
        tenant.end_watches();
        let mut next = Some(0);
        while let Some(hash) = next {
            next = with_turn(|turn| tenant.empty_page(hash, &Table::ALL, turn));
        }
        // Only now may the cleaner take its records for dead: their segments' counts are right.
        if self.core.spaces.remove(&id).is_some() {
            _ = with_turn(|turn| tenant.space.index.shrink_emptied(turn));
        }
        Ok(())
    }

    /// The memory that records and indexes take, garbage included.
    pub fn used_bytes(&self) -> u64 {
        self.core.used_bytes()
    }

    /// Frees what deletes and expiry have left in memory, if that is much. Writers do this as they
    /// go, so it is only needed to shrink a store with no folder that has gone quiet.
    pub fn clean(&self) {
        _ = (0..self.core.most_steps())
            .all(|_| with_turn(|turn| self.core.clean_step(Urgency::Survey, STEP_WORK, turn)));
        Turn::collect_all();
    }

    pub(crate) fn over(core: Arc<Core>, opened: Option<Arc<Opened>>) -> Self {
        let [default, reserved] = [TenantId::DEFAULT, TenantId::RESERVED].map(|id| {
            let space = core.space(id).expect("every store has these two");
            Tenant { core: core.clone(), space, opened: opened.clone() }
        });
        Self { default, reserved }
    }

    pub(crate) fn handle(&self, space: Arc<Space>) -> Tenant {
        Tenant { space, ..self.default.clone() }
    }
}

/// The [`engine`](crate::engine)'s part.
impl Store {
    /// Does about 50 µs of [`clean`](Self::clean), and returns whether there is more to do. A durable
    /// store leaves that to its keeper: a worker that waits for a sync would make the next one longer still.
    pub fn clean_step(&self, turn: &Turn) -> bool {
        self.core.heap.log.is_none() && self.core.clean_step(Urgency::Survey, STEP_WORK, turn)
    }

    /// Takes one step for a store without threads, and returns whether there may be more of it.
    #[doc(hidden)]
    pub fn step(&self, step: Step) -> Result<bool> {
        let upkeep = &self.opened.as_ref().ok_or(Error::NoFolder)?.upkeep;
        match step {
            Step::Flush => upkeep.flush().map(|()| false),
            Step::Keep => Ok(upkeep.keep(Urgency::Survey)),
            Step::Upload => upkeep.upload(),
        }
    }
}

/// The [`engine`](crate::engine)'s durability: a result may be shown once the epoch that
/// [`Turn::take_seen_epoch`] gives for it is released.
impl Tenant {
    /// The last epoch that is released.
    #[inline]
    pub fn released_epoch(&self) -> u64 {
        self.core.released_epoch()
    }

    /// Asks for `epoch` to be released. It fails if that can no longer happen.
    #[inline]
    pub fn poll_released(&self, epoch: u64, waker: &Waker) -> Poll<Result<()>> {
        match &self.core.heap.log {
            Some(log) if log.released_epoch() < epoch => log.poll_durable(epoch, waker),
            _ => Poll::Ready(Ok(())),
        }
    }
}

impl Deref for Store {
    type Target = Tenant;

    #[inline]
    fn deref(&self) -> &Tenant {
        &self.default
    }
}

/// Rebuilds the indexes of what `journal` describes, and writes nothing.
pub(crate) fn recover(
    disk: Arc<dyn Disk>,
    journal: &Journal,
    options: &Options,
    unreadable: impl FnMut(Error) -> Result<()>,
) -> Result<(Arc<Core>, Arc<Log>)> {
    let manifest = &journal.manifest;
    if options.tier.is_none() && manifest.segments.values().any(|kept| kept.offset.is_none()) {
        return Err(Error::NoTier);
    }
    let sources = Sources { disk, tier: options.tier.clone(), store_id: manifest.store_id };
    let log = Arc::new(Log::new(sources, journal, options));
    let core = Core::new(options, manifest, Some(log.clone()))?;
    core.recover(&log, unreadable)?;
    Ok((core, log))
}
