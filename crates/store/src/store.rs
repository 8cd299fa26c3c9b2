//! Opens a store, and keeps its tenants, its memory limit and its commit epoch.

use std::num::NonZeroUsize;
use std::ops::Deref;
use std::sync::Arc;

use crossbeam_utils::CachePadded;
use dashmap::DashMap;

use crate::clock::RisingClock;
use crate::heap::Heap;
use crate::index::Arena;
use crate::space::Space;
use crate::sync::{AtomicU64, Mutex, SeqCst};
use crate::turn::{Turn, with_turn};
use crate::{Clock, Error, Result, SystemClock, Tenant, TenantId, Version, memory};

const LEAST_MEMORY_BYTES: u64 = 16 << 20;

/// More than a heap can address.
const MOST_MEMORY_BYTES: u64 = 4 << 40;

/// How to open a [`Store`].
#[derive(Clone, Debug)]
pub struct Options {
    memory_bytes: u64,
    lanes: NonZeroUsize,
    clock: Arc<dyn Clock>,
    seed: Option<u64>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            memory_bytes: memory::machine_bytes() / 4 * 3,
            lanes: std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN),
            clock: Arc::new(SystemClock),
            seed: None,
        }
    }
}

impl Options {
    /// The most that records and indexes may take; past it, writes fail with [`Error::Full`].
    /// The default is three quarters of the machine's memory.
    #[must_use]
    pub fn memory_bytes(self, memory_bytes: u64) -> Self {
        Self { memory_bytes, ..self }
    }

    /// How many threads can commit at the same time. The default is one for each core.
    #[must_use]
    pub fn lanes(self, lanes: NonZeroUsize) -> Self {
        Self { lanes, ..self }
    }

    /// The clock by which records expire. The default is the machine's.
    #[must_use]
    pub fn clock(self, clock: Arc<dyn Clock>) -> Self {
        Self { clock, ..self }
    }

    /// Fixes the keys of the hash function, which are otherwise secret, so that a test repeats.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }
}

/// What all tenants share.
pub(crate) struct Core {
    pub heap: Arc<Heap>,
    pub clock: RisingClock,
    arena: Arc<Arena>,
    spaces: DashMap<TenantId, Arc<Space>>,
    next_tenant: Mutex<u32>,
    epoch: CachePadded<AtomicU64>,
    /// The latest time for which the epoch has been advanced.
    epoch_ms: AtomicU64,
    memory_bytes: u64,
    seed: Option<u64>,
}

impl Core {
    pub fn space(&self, id: TenantId) -> Option<Arc<Space>> {
        self.spaces.get(&id).map(|space| space.clone())
    }

    /// What is left of the memory limit.
    pub fn spare_bytes(&self) -> u64 {
        self.memory_bytes.saturating_sub(self.used_bytes())
    }

    #[inline]
    pub fn epoch(&self) -> u64 {
        self.epoch.load(SeqCst)
    }

    pub fn advance_epoch(&self) {
        self.epoch.fetch_add(1, SeqCst);
    }

    /// Makes sure that an epoch has begun since the clock reached `now_ms`.
    #[inline]
    pub fn advance_epoch_for(&self, now_ms: u64) {
        if self.epoch_ms.load(SeqCst) < now_ms {
            self.advance_epoch();
            self.epoch_ms.fetch_max(now_ms, SeqCst);
        }
    }

    /// The version for a commit that has locked its keys, whose highest version is `highest`.
    #[inline]
    pub fn version_after(&self, highest: Version) -> Version {
        let epoch = self.epoch();
        let version = Version(highest.0 + 1).max(Version::first_of(epoch));
        if version.epoch() > epoch {
            self.epoch.fetch_max(version.epoch(), SeqCst);
        }
        version
    }

    fn used_bytes(&self) -> u64 {
        self.heap.used_bytes() + self.arena.used_bytes()
    }

    fn create_tenant(self: &Arc<Self>) -> Result<Tenant> {
        let mut next = self.next_tenant.lock();
        let id = TenantId(*next);
        *next = next.checked_add(1).ok_or(Error::Full)?;
        let seed = match self.seed {
            Some(seed) => seed ^ u64::from(id.0) << 32,
            None => getrandom::u64().expect("the system has a source of randomness"),
        };
        let space = Arc::new(Space::new(id, seed, self.arena.clone())?);
        self.spaces.insert(id, space.clone());
        Ok(Tenant { core: self.clone(), space })
    }
}

/// A store. Clones share it, and any thread may use one.
///
/// It derefs to its default [`Tenant`], which has the operations on records.
#[derive(Clone, Debug)]
pub struct Store {
    default: Tenant,
    reserved: Tenant,
}

impl Store {
    /// Opens an empty store, whose records stay in memory.
    pub fn open(options: Options) -> Result<Self> {
        if options.memory_bytes < LEAST_MEMORY_BYTES {
            return Err(Error::TooLittleMemory(LEAST_MEMORY_BYTES));
        }
        let memory_bytes = options.memory_bytes.min(MOST_MEMORY_BYTES);
        // Each lane holds segments that are not full yet, so little memory allows few.
        let lanes = options.lanes.get().min((memory_bytes / LEAST_MEMORY_BYTES) as usize);
        let core = Arc::new(Core {
            heap: Arc::new(Heap::new(memory_bytes as usize, lanes)?),
            clock: RisingClock::new(options.clock),
            arena: Arc::new(Arena::new(memory_bytes as usize)?),
            spaces: DashMap::new(),
            next_tenant: Mutex::new(TenantId::RESERVED.0),
            epoch: CachePadded::new(AtomicU64::new(1)),
            epoch_ms: AtomicU64::new(0),
            memory_bytes,
            seed: options.seed,
        });
        Ok(Self { reserved: core.create_tenant()?, default: core.create_tenant()? })
    }

    /// Adds an empty tenant, whose records no other tenant sees.
    pub fn create_tenant(&self) -> Result<Tenant> {
        self.core.create_tenant()
    }

    /// The tenant with this id, unless it has been removed.
    pub fn tenant(&self, id: TenantId) -> Option<Tenant> {
        let space = self.core.space(id).filter(|space| space.check_not_removed().is_ok())?;
        Some(Tenant { core: self.core.clone(), space })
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

    /// Removes a tenant with all its records, in time that goes by its own size. From the start of
    /// this call, its handles fail with [`Error::TenantRemoved`].
    pub fn remove_tenant(&self, id: TenantId) {
        if let Some(tenant) = self.tenant(id) {
            tenant.space.mark_removed();
            let mut next = Some(0);
            while let Some(hash) = next {
                next = with_turn(|turn| tenant.empty_page(hash, turn));
            }
            _ = with_turn(|turn| tenant.space.index.shrink_emptied(turn));
            // Only now may the cleaner take its records for dead: their segments' counts are right.
            self.core.spaces.remove(&id);
        }
    }

    /// The memory that records and indexes take, garbage included.
    pub fn used_bytes(&self) -> u64 {
        self.core.used_bytes()
    }

    /// Frees what deletes and expiry have left, if that is much. Writers do this as they go, so it
    /// is only needed to shrink a store that has gone quiet.
    pub fn clean(&self) {
        _ = (0..self.core.most_steps()).all(|_| with_turn(|turn| self.clean_step(turn)));
        Turn::collect_all();
    }

    /// Does about 50 µs of [`clean`](Self::clean), and returns whether there is more to do.
    pub fn clean_step(&self, turn: &Turn) -> bool {
        self.core.clean_step(turn)
    }
}

impl Deref for Store {
    type Target = Tenant;

    #[inline]
    fn deref(&self) -> &Tenant {
        &self.default
    }
}
