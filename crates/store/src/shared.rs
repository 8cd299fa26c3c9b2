//! What all tenants of a store share: the heap, the clock, the memory limit and their own list.

use std::collections::BTreeSet;
use std::sync::Arc;

use dashmap::DashMap;

use crate::clock::RisingClock;
use crate::heap::Heap;
use crate::index::{Arena, Index};
use crate::log::Log;
use crate::log::manifest::{Event, Manifest, Number, Object};
use crate::promotion::Promotions;
use crate::quota::{Capacity, Stock};
use crate::space::Space;
use crate::sync::{AtomicU32, AtomicU64, Mutex, SeqCst};
use crate::turn::Turn;
use crate::{Durability, Error, Options, Result, TenantId, Version, machine_memory_bytes};

/// The least memory for each lane, in segments: its heads are held though they are not full.
const LANE_SEGMENTS: u64 = 8;

/// Of those, how many are never full.
const OPEN_SEGMENTS: u64 = 4;

/// More than a heap can address.
const MOST_MEMORY_BYTES: u64 = 4 << 40;

pub struct Core {
    pub heap: Arc<Heap>,
    pub clock: RisingClock,
    pub memory_bytes: u64,
    pub capacity: Capacity,
    pub promotions: Promotions,
    /// Whether the disk has refused the keeper more space.
    pub is_disk_short: AtomicU32,
    pub spaces: DashMap<TenantId, Arc<Space>>,
    pub arena: Arc<Arena>,
    pub next_tenant: Mutex<u32>,
    /// The latest time for which the epoch has been advanced.
    epoch_ms: AtomicU64,
    pub secret: [u8; 16],
    pub store_id: u64,
    pub is_member: bool,
    /// Those of a replica that is opened as a store, which has no flusher to ask.
    pub obsolete: Mutex<BTreeSet<Object>>,
}

impl Core {
    /// Has the tenants of `manifest`, all empty.
    pub fn new(options: &Options, manifest: &Manifest, log: Option<Arc<Log>>) -> Result<Arc<Self>> {
        let memory_bytes = options.memory_bytes.unwrap_or_else(|| machine_memory_bytes() / 4 * 3);
        let (memory_bytes, lane_bytes) =
            (memory_bytes.min(MOST_MEMORY_BYTES), LANE_SEGMENTS * options.segment_bytes as u64);
        if memory_bytes < lane_bytes {
            return Err(Error::TooLittleMemory(lane_bytes));
        }
        let lanes = options.lanes.get().min((memory_bytes / lane_bytes) as usize);
        // What lanes hold open, and the garbage that is not worth cleaning, store nothing.
        let open_bytes =
            (OPEN_SEGMENTS * lanes as u64 * options.segment_bytes as u64).min(memory_bytes / 2);
        let capacity = Capacity::new((memory_bytes - open_bytes) / 10 * 9, log.is_some());
        let heap = Heap::new(
            memory_bytes as usize,
            lanes,
            options.segment_bytes,
            log,
            (manifest.epoch + 1, options.sharing),
        )?;
        let core = Self {
            clock: RisingClock::new(options.clock.clone(), manifest.clock_ms, heap.board.clone()),
            heap: Arc::new(heap),
            memory_bytes,
            capacity,
            promotions: Promotions::new()?,
            is_disk_short: AtomicU32::new(0),
            spaces: DashMap::new(),
            // A store that has filled its memory must open again, with its tombstones.
            arena: Arc::new(Arena::new(2 * memory_bytes as usize, options.sharing)?),
            next_tenant: Mutex::new(manifest.next_tenant),
            epoch_ms: AtomicU64::new(0),
            secret: manifest.secret,
            store_id: manifest.store_id,
            is_member: options.is_member,
            obsolete: Mutex::default(),
        };
        for id in &manifest.tenants {
            let floors = manifest.floors.get(id).cloned().unwrap_or_default();
            let space = core.add_space(TenantId(*id), manifest.spread.contains(id))?;
            let latest = if options.is_member { u64::MAX } else { manifest.epoch };
            space.arrived_epoch.store(floors.arrived_epoch.min(latest), SeqCst);
            *space.floors.lock() = floors;
        }
        core.post_released();
        Ok(Arc::new(core))
    }

    pub fn space(&self, id: TenantId) -> Option<Arc<Space>> {
        self.spaces.get(&id).map(|space| space.clone())
    }

    /// Takes the next id, unless it is given one.
    pub fn create_space(&self, id: Option<TenantId>, is_spread: bool) -> Result<Arc<Space>> {
        self.check_writable()?;
        let mut next = self.next_tenant.lock();
        let id = id.unwrap_or(TenantId(*next));
        if let Some(space) = self.space(id) {
            return Ok(space);
        }
        *next = id.0.checked_add(1).ok_or(Error::Full)?.max(*next);
        self.note(Event::TenantCreated(id.0, is_spread));
        self.add_space(id, is_spread)
    }

    /// Seals every head, and returns a number that no segment has from before and all have from now on.
    pub fn begin_new_segments(&self) -> Option<Number> {
        let first = self.heap.log.as_ref()?.homes.lock().1;
        self.heap.all_lanes().for_each(|mut lane| lane.seal_heads(&self.heap));
        Some(first)
    }

    /// Has a durable store's journal carry `event`.
    pub fn note(&self, event: Event) {
        self.heap.log.iter().for_each(|log| log.note(event, Vec::new(), || self.heap.epoch()));
    }

    #[inline]
    pub fn check_writable(&self) -> Result<()> {
        self.heap.log.as_ref().map_or(Ok(()), |log| log.check_writable())
    }

    /// The last epoch that a reply may show. If that has fallen, rack peers are told.
    #[inline]
    pub fn released_epoch(&self) -> u64 {
        let Some(log) = &self.heap.log else { return u64::MAX };
        let epoch = log.released_epoch();
        // Whoever writes asks this first. So peers stop showing new writes when replies do.
        if let Some(board) = &self.heap.board
            && log.durability == Durability::Periodic
        {
            board.withdraw_released(epoch);
        }
        epoch
    }

    /// Call it when another epoch is durable.
    pub fn post_released(&self) {
        self.heap.board.iter().for_each(|board| board.post_released(self.released_epoch()));
    }

    pub fn used_bytes(&self) -> u64 {
        self.heap.used_bytes() + self.arena.used_bytes()
    }

    /// What is left of the memory limit.
    pub fn spare_bytes(&self) -> u64 {
        self.memory_bytes.saturating_sub(self.used_bytes())
    }

    /// Makes sure that an epoch has begun since the clock reached `now_ms`.
    #[inline]
    pub fn advance_epoch_for(&self, now_ms: u64) {
        if self.epoch_ms.load(SeqCst) < now_ms {
            self.heap.advance_epoch();
            self.epoch_ms.fetch_max(now_ms, SeqCst);
        }
    }

    /// Notes that the turn has seen the clock reach `at_ms`. A record that has expired must stay
    /// so after a restart, though the machine's clock may then be behind.
    pub fn see_time(&self, at_ms: u64, turn: &Turn) {
        if let Some(log) =
            self.heap.log.as_ref().filter(|log| log.durable_clock_ms.load(SeqCst) < at_ms)
        {
            log.needed_clock_ms.fetch_max(at_ms, SeqCst);
            turn.see(Version::first_of(self.heap.epoch()));
        }
    }

    fn add_space(&self, id: TenantId, is_spread: bool) -> Result<Arc<Space>> {
        let stock = Stock::new(&self.capacity);
        let notice = self.heap.board.as_ref().and_then(|board| board.notice(id));
        let space = Arc::new(Space::new(
            (id, is_spread),
            (&self.secret, self.is_member),
            Index::new(self.arena.clone(), notice)?,
            stock,
        ));
        self.spaces.insert(id, space.clone());
        Ok(space)
    }
}
