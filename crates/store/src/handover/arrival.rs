//! Slots that are served while their records are still on other stores.
//!
//! The value of a key is the highest version among those stores, which no longer change it, and this
//! one. So a read goes on if what the index has cannot be superseded, or the sources have been asked
//! for its key. Otherwise it asks, and waits. Keys that are asked for together travel together, once.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Poll, Waker};

use hashbrown::{HashMap, HashSet};
use parking_lot::Mutex;
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use super::{Parts, Span};
use crate::log::manifest::{Event, Number};
use crate::marks::Marks;
use crate::space::Key;
use crate::turn::{Turn, with_turn};
use crate::txn::Awaiting;
use crate::{Store, Table, TenantId, Version};

const NOT_OPEN: u64 = u64::MAX;
/// When the keys that are remembered as asked for take this much, they are forgotten.
const KNOWN_BYTES: usize = 32 << 20;
const KEY_OVERHEAD_BYTES: usize = 64;
/// The most that is asked for at once.
const BATCH_WANTS: usize = 256;

/// What an operation waits for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Want {
    /// A tenant's record, by its table and key.
    Key(TenantId, u32, Vec<u8>),
    /// A tenant's next few records from this hash on.
    Page(TenantId, u32),
}

/// How far a source has come. All that the target does must be later.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stamp {
    pub(super) epoch: u64,
    pub(super) clock_ms: u64,
}

/// One move, as its target sees it. Until it is [opened](Self::open), every operation waits.
pub struct Arrival {
    parts: Parts,
    /// No source has anything later than a record of at least this version.
    trusted: AtomicU64,
    is_closed: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    waiting: HashMap<Want, Vec<Awaiting>>,
    unasked: VecDeque<Want>,
    puller: Option<Waker>,
    known: HashSet<Want>,
    known_bytes: usize,
    /// For each tenant, the hashes of which all has come.
    whole: BTreeMap<TenantId, RangeSet<u64>>,
}

impl Arrival {
    /// It takes effect as a part of each tenant's [`Custody`](super::Custody).
    pub fn new(parts: Parts) -> Arc<Self> {
        Arc::new(Self {
            parts,
            trusted: NOT_OPEN.into(),
            is_closed: false.into(),
            state: Mutex::default(),
        })
    }

    /// What is arriving.
    pub fn parts(&self) -> &Parts {
        &self.parts
    }

    /// Has the store keep its tombstones until the end, and count old versions in new segments.
    /// Call it before all else, until it returns true: it must wait for tables that are being cleared.
    pub fn prepare(&self, store: &Store) -> bool {
        let (core, spaces) =
            (&store.core, || self.parts.keys().filter_map(|id| store.core.space(*id)));
        if spaces().any(|space| space.marks().has_any(Marks::CLEARING)) {
            return false;
        }
        let has_floor = spaces().any(|space| space.floors.lock().has_endless());
        let first = has_floor.then(|| core.begin_new_segments()).flatten().unwrap_or_default();
        for space in spaces() {
            space.arrived_epoch.store(u64::MAX, SeqCst);
            space.floors.lock().expect_arrivals(first);
            core.note(Event::Arriving(space.id.0, first));
        }
        true
    }

    /// Lets operations go on, once the store has [caught up](super::Membership::catch_up) with every source.
    /// It `is_mixed` unless there is one source, and the store had none of these records before.
    pub fn open(&self, store: &Store, is_mixed: bool) {
        // The new epoch and time must outlast a crash though no record arrives, so a marker is due.
        self.parts.keys().for_each(|id| store.core.note(Event::Arriving(id.0, Number::default())));
        let trusted = if is_mixed { Version::first_of(store.core.heap.epoch()).0 } else { 1 };
        self.trusted.store(trusted, SeqCst);
        self.release_all();
    }

    /// Takes what operations have come to wait for, and nobody has asked for.
    pub fn poll_wants(&self, waker: &Waker) -> Poll<Vec<Want>> {
        let mut state = self.state.lock();
        state.puller = Some(waker.clone());
        match state.unasked.len().min(BATCH_WANTS) {
            0 => Poll::Pending,
            count => Poll::Ready(state.unasked.drain(..count).collect()),
        }
    }

    /// Says that what every source has of these has been replayed.
    pub fn grant(&self, store: &Store, wants: Vec<Want>) {
        let are_there: Vec<_> =
            with_turn(|turn| wants.iter().map(|it| self.is_there(store, it, turn)).collect());
        let mut state = self.state.lock();
        let granted: Vec<_> = wants.iter().filter_map(|want| state.waiting.remove(want)).collect();
        if state.known_bytes > KNOWN_BYTES {
            (state.known, state.known_bytes) = Default::default();
        }
        for (want, is_there) in wants.into_iter().zip(are_there) {
            if let (Want::Key(.., key), false) = (&want, is_there) {
                state.known_bytes += key.len() + KEY_OVERHEAD_BYTES;
                state.known.insert(want);
            }
        }
        drop((state, granted));
    }

    /// Whether the key's record speaks for itself, so that nothing need be remembered of it.
    fn is_there(&self, store: &Store, want: &Want, turn: &Turn) -> bool {
        let Want::Key(id, table, key) = want else { return false };
        let version = store.tenant(*id).and_then(|tenant| {
            let key = tenant.key(Table::new(*table), key).ok()?;
            Some(tenant.newest(&key, turn)?.stored.version())
        });
        version.is_some_and(|it| it.0 >= self.trusted.load(SeqCst))
    }

    /// The same for a span of a tenant's index.
    pub fn note_whole(&self, Span { tenant, hashes }: Span) {
        if !hashes.is_empty() {
            self.state.lock().whole.entry(tenant).or_default().insert(hashes);
        }
    }

    /// The same for everything.
    pub fn note_all(&self) {
        self.trusted.store(0, SeqCst);
        self.release_all();
    }

    /// Whether the store's custody no longer has it. Nothing is replayed then.
    pub fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    pub(super) fn close(&self) {
        self.is_closed.store(true, SeqCst);
        self.release_all();
    }

    pub(super) fn trusted_version(&self) -> Option<Version> {
        Some(self.trusted.load(SeqCst)).filter(|it| *it != NOT_OPEN).map(Version)
    }

    pub(super) fn knows(&self, tenant: TenantId, key: &Key) -> bool {
        let want = Want::of(tenant, key);
        self.state.lock().has(&want, key.hash)
    }

    /// The end of the hashes from `from` on of which all has come, if there are any.
    pub(crate) fn whole_until(&self, tenant: TenantId, from: u32) -> Option<u64> {
        match self.trusted_version()? {
            Version::ABSENT => Some(Span::END),
            _ => self.state.lock().whole_until(tenant, from),
        }
    }

    /// Keeps `awaiting` until it is worth looking again for `want`, which is at `hash`.
    pub(crate) fn wait(&self, want: Want, hash: u32, awaiting: Awaiting) {
        let mut state = self.state.lock();
        if self.is_closed() || self.trusted.load(SeqCst) == 0 || state.has(&want, hash) {
            return;
        }
        let State { waiting, unasked, puller, .. } = &mut *state;
        let ask = |want: &Want| {
            unasked.push_back(want.clone());
            puller.take().into_iter().for_each(Waker::wake);
            Vec::new()
        };
        waiting.entry(want).or_insert_with_key(ask).push(awaiting);
    }

    fn release_all(&self) {
        let mut state = self.state.lock();
        let waiting = std::mem::take(&mut state.waiting);
        state.unasked.clear();
        drop((state, waiting));
    }
}

/// Each is equal to itself alone.
impl PartialEq for Arrival {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Want {
    pub(crate) fn of(tenant: TenantId, key: &Key) -> Self {
        Self::Key(tenant, key.table.number(), key.bytes.into())
    }
}

impl State {
    fn whole_until(&self, tenant: TenantId, from: u32) -> Option<u64> {
        Some(self.whole.get(&tenant)?.get(&from.into())?.end)
    }

    fn has(&self, want: &Want, hash: u32) -> bool {
        let (Want::Key(tenant, ..) | Want::Page(tenant, _)) = want;
        self.whole_until(*tenant, hash).is_some() || self.known.contains(want)
    }
}
