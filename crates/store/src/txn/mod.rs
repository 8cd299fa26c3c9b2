//! Optimistic transactions: reads note versions, writes are buffered, and commit validates.

mod commit;
mod fetch;
mod guard;
mod keys;
mod lone;
mod ops;
mod read;
mod sets;
mod validate;

use std::sync::Arc;
use std::task::{Poll, Waker, ready};
use std::time::{Duration, Instant};

pub use commit::Change;
use commit::{Commit, Refusal};
pub use fetch::{Awaiting, Fetches};
use guard::Reach;
use hashbrown::HashMap;
pub use keys::Walk;
pub use read::{Miss, Seen};
use sets::{ReadSet, WriteSet};

use crate::error::Abort;
use crate::heap::{Loaded, Pin, SegmentId};
use crate::log::Promise;
use crate::marks::Marks;
use crate::names::NEVER;
use crate::reservation::{Admission, Ticket};
use crate::turn::Turn;
use crate::watch::Watch;
use crate::{Error, Tenant, Version};

/// After this many conflicts a transaction queues for its tenant's reservation.
const CONFLICTS_BEFORE_RESERVING: u32 = 3;

/// While it queues, it goes on trying only if an attempt takes less than this.
const BRIEF: Duration = Duration::from_micros(500);

/// A transaction of one tenant, through all its attempts.
///
/// An attempt starts with [`begin`](Self::begin) and ends with [`commit`](Self::commit) or
/// [`abort`](Self::abort). If that gives [`Abort::Retry`], begin again. Otherwise the transaction
/// is over, and this value is ready for another. Dropping it undoes the transaction.
#[derive(Default)]
pub struct Txn {
    reads: ReadSet,
    writes: WriteSet,
    pins: HashMap<SegmentId, Pin>,
    /// How many of the reads `pins` covers.
    pinned_reads: usize,
    /// The commit epoch when the attempt began.
    epoch: u64,
    /// How many segments the heap had freed by then.
    freed_segments: u64,
    /// The attempt's time, once something has needed it.
    now_ms: Option<u64>,
    /// The commit epoch just before then. Whatever was written with a later time has a later epoch.
    clock_epoch: u64,
    /// The first expiry time among the records that it saw as present.
    first_expiry_ms: u64,
    /// The last expiry time among those that it saw as expired.
    last_lapse_ms: u64,
    is_reserving: bool,
    /// Whether it has gone on without a cold record, and so cannot count.
    is_doomed: bool,
    /// Why it will fail rather than run again, if it is doomed.
    refusal: Option<Box<Error>>,
    /// Its tenant's, when it began.
    marks: Marks,
    reach: Reach,
    fetches: Option<Box<Fetches>>,
    last_fetched: Option<Arc<Loaded>>,
    contention: Option<Box<Contention>>,
}

/// What a transaction keeps from one attempt to the next.
#[derive(Default)]
struct Contention {
    conflicts: u32,
    ticket: Option<Ticket>,
    attempt_began: Option<Instant>,
    is_long: bool,
    room: Option<Promise>,
}

impl Txn {
    /// Begins an attempt. It may have to wait, and then `waker` is woken to ask again.
    #[inline]
    pub fn begin(&mut self, tenant: &Tenant, waker: &Waker) -> Poll<()> {
        ready!(self.poll_fetches(waker));
        if let Some(contention) = &mut self.contention {
            if let Some(room) = &contention.room {
                ready!(room.poll(waker));
            }
            let admit = |it: &Ticket| it.admit(!contention.is_long, &tenant.core.clock, waker);
            let admission = contention.ticket.as_ref().map_or(Admission::Optimistic, admit);
            if admission == Admission::Waiting {
                return Poll::Pending;
            }
            self.is_reserving = admission == Admission::Reserving;
            contention.attempt_began = Some(Instant::now());
        }
        (self.epoch, self.now_ms, self.first_expiry_ms) = (tenant.core.heap.epoch(), None, NEVER);
        self.freed_segments = tenant.core.heap.freed_segments();
        (self.marks, self.reach) = (tenant.space.marks(), Reach::FirstKey);
        Poll::Ready(())
    }

    /// The attempt's time, which stands still, in milliseconds since the Unix epoch.
    #[inline]
    pub fn now_ms(&mut self, tenant: &Tenant) -> u64 {
        *self.now_ms.get_or_insert_with(|| {
            self.clock_epoch = tenant.core.heap.epoch();
            let now_ms = tenant.now_ms();
            tenant.core.advance_epoch_for(now_ms);
            now_ms
        })
    }

    /// Buffers a put or a delete.
    #[inline]
    pub fn write(&mut self, change: &Change) {
        self.writes.add(change);
    }

    /// Begins a part of the attempt, whose writes [`undo_part`](Self::undo_part) can take back. What
    /// has been read before it need not stay in place any longer.
    pub fn begin_part(&mut self) {
        self.writes.begin_part();
        self.pins.clear();
        self.pinned_reads = self.reads.len();
    }

    /// Takes back the writes of the part that was begun last. Its reads still count.
    pub fn undo_part(&mut self) {
        self.writes.undo_part();
    }

    /// Keeps all the tenant's other writers waiting until the attempt ends. If that cannot be yet, it
    /// returns false, and the attempt will be run again when it can.
    pub fn reserve_tenant(&mut self, tenant: &Tenant) -> bool {
        let contention = self.contention.get_or_insert_default();
        let ticket = contention.ticket.get_or_insert_with(|| Ticket::take(&tenant.space));
        if self.is_reserving {
            ticket.reserve(None);
        } else {
            (contention.is_long, self.is_doomed) = (true, true);
        }
        self.is_reserving
    }

    /// The memory that the attempt's reads and writes take.
    #[inline]
    pub fn memory_bytes(&self) -> usize {
        self.reads.memory_bytes()
            + self.writes.memory_bytes()
            + self.fetches.as_ref().map_or(0, |it| it.memory_bytes)
    }

    /// Keeps the records read so far in place until the attempt ends. To rely on that, call it
    /// before the end of each turn in which any were read.
    pub fn pin_reads(&mut self, tenant: &Tenant, turn: &Turn) {
        for segment in self.reads.since(self.pinned_reads).filter_map(|(_, read)| read.segment) {
            self.pins.entry(segment).or_insert_with(|| tenant.core.heap.pin(segment, turn));
        }
        self.pinned_reads = self.reads.len();
    }

    /// The memory that only pins keep from being freed, of the segments that the attempt has pinned.
    pub fn stranded_bytes(&self, tenant: &Tenant) -> u64 {
        let heap = &tenant.core.heap;
        match self.pins.is_empty() || !heap.has_stranded() {
            true => 0,
            false => self.pins.keys().map(|segment| heap.stranded_bytes(*segment)).sum(),
        }
    }

    /// Ends the attempt and makes its writes take effect. Returns their version, if there are any.
    #[inline(always)]
    pub fn commit(&mut self, tenant: &Tenant, turn: &Turn) -> Result<Version, Abort> {
        // The commonest case builds no outcome to take apart again.
        if self.writes.len() == 0 && !self.is_doomed && self.validate_alone(tenant, turn).is_ok() {
            self.end_attempt(tenant, turn);
            self.end_transaction();
            return Ok(Version::ABSENT);
        }
        self.commit_slowly(tenant, turn)
    }

    #[inline(never)]
    fn commit_slowly(&mut self, tenant: &Tenant, turn: &Turn) -> Result<Version, Abort> {
        let is_current = tenant.space.marks().has_custody_of(self.marks);
        if is_current && self.is_guarded() && !self.is_doomed {
            self.guard_writes(tenant, turn);
        }
        let mut outcome = match self.writes.len() {
            _ if self.is_doomed => {
                Err(self.refusal.take().map_or(Refusal::Cold, |it| Refusal::Failed(*it)))
            }
            _ if !is_current => Err(Refusal::Stale),
            0 => self.validate_alone(tenant, turn).and(Err(Refusal::Stale)),
            _ => self.commit_writes(tenant, turn),
        };
        if let Err(Refusal::Crowded(bytes)) = outcome {
            outcome = Err(self.wait_for_room(tenant, bytes));
        }
        if let Err(Refusal::Failed(_)) = outcome {
            // A limit too is reported only if the reads that led to it were consistent.
            self.writes.clear();
            outcome = self.validate_alone(tenant, turn).and(outcome);
        }
        self.end_attempt(tenant, turn);
        let outcome = match outcome {
            Ok(version) => Ok(version),
            // It may have been met in an earlier turn.
            Err(Refusal::Failed(Error::Moved(slot))) => Err(Abort::Failed(turn.moved(slot))),
            Err(Refusal::Failed(error)) => Err(Abort::Failed(error)),
            Err(Refusal::Cold | Refusal::Crowded(_)) => return Err(Abort::Retry),
            Err(Refusal::Stale) => return Err(self.note_conflict(tenant, false)),
            Err(Refusal::Reserved) => return Err(self.note_conflict(tenant, true)),
        };
        self.end_transaction();
        outcome
    }

    /// Ends the attempt without its writes. `Ok` means that its reads were consistent, so that
    /// whatever made it fail may be reported.
    pub fn abort(&mut self, tenant: &Tenant, turn: &Turn) -> Result<(), Abort> {
        self.writes.clear();
        self.commit(tenant, turn).map(drop)
    }

    /// The same, and waits for any record that it has read to be written or to expire, or for
    /// `until_ms`, which may be [`NEVER`].
    pub fn abort_and_watch(
        &mut self,
        tenant: &Tenant,
        turn: &Turn,
        until_ms: u64,
    ) -> Result<Watch, Abort> {
        let mut hashes: Vec<_> = self.reads.since(0).map(|(key, _)| key.hash).collect();
        hashes.sort_unstable();
        hashes.dedup();
        let watch = Watch::begin(tenant, hashes, until_ms.min(self.first_expiry_ms));
        self.writes.clear();
        // A writer that missed the watch has locked or written its key once these are past.
        self.reads.since(0).for_each(|(key, _)| drop(tenant.space.index.latch(key.hash, turn)));
        if !self.has_valid_reads(tenant, turn) {
            watch.end_now();
        }
        self.abort(tenant, turn).map(|()| watch)
    }

    /// Whether it is in its tenant's queue for the reservation, so that others may be waiting for it.
    pub fn is_queued(&self) -> bool {
        self.contention.as_ref().is_some_and(|contention| contention.ticket.is_some())
    }

    fn commit_writes(&self, tenant: &Tenant, turn: &Turn) -> Result<Version, Refusal> {
        let commit = Commit { tenant, turn, is_reserving: self.is_reserving };
        let first = self.writes.at(0);
        if self.writes.len() == 1 && self.reads.since(0).all(|(key, _)| key == first.key) {
            return commit.one(&first, |newest| {
                let version = newest.map_or(Version::ABSENT, |old| old.stored.version());
                let is_valid = self.is_valid(tenant, |_, _| Some(version));
                if is_valid { Ok(()) } else { Err(Refusal::Stale) }
            });
        }
        let mut changes: Vec<_> = (0..self.writes.len()).map(|at| self.writes.at(at)).collect();
        commit.many(&mut changes, || self.has_valid_reads(tenant, turn))
    }

    #[inline(always)]
    fn end_attempt(&mut self, tenant: &Tenant, turn: &Turn) {
        // Its reads may have been in earlier turns.
        turn.see(self.reads.highest_version());
        if self.last_lapse_ms != 0 {
            tenant.core.see_time(std::mem::take(&mut self.last_lapse_ms), turn);
        }
        self.reads.clear();
        self.writes.clear();
        if self.pinned_reads != 0 {
            (self.pins, self.pinned_reads) = (HashMap::new(), 0);
        }
        (self.is_reserving, self.is_doomed) = (false, false);
    }

    #[inline(always)]
    fn end_transaction(&mut self) {
        if self.contention.is_some() || self.fetches.is_some() {
            (self.contention, self.fetches, self.last_fetched) = (None, None, None);
        }
    }

    /// Asks the keeper for room, unless it has just tried and found none.
    #[cold]
    fn wait_for_room(&mut self, tenant: &Tenant, bytes: u64) -> Refusal {
        let log = tenant.core.heap.log.as_ref().expect("only a durable store has a keeper");
        let contention = self.contention.get_or_insert_default();
        if let Some(shortage) = contention.room.as_ref().and_then(|_| log.shortage.lock().clone()) {
            return Refusal::Failed(shortage);
        }
        // No other transaction should wait for this one meanwhile.
        (contention.room, contention.ticket) = (Some(log.want(bytes)), None);
        Refusal::Crowded(bytes)
    }

    #[cold]
    fn note_conflict(&mut self, tenant: &Tenant, is_blocked: bool) -> Abort {
        let contention = self.contention.get_or_insert_default();
        contention.conflicts = contention.conflicts.saturating_add(1);
        contention.is_long = contention.attempt_began.is_some_and(|began| began.elapsed() > BRIEF);
        if is_blocked || contention.is_long || contention.conflicts >= CONFLICTS_BEFORE_RESERVING {
            let ticket = contention.ticket.get_or_insert_with(|| Ticket::take(&tenant.space));
            if is_blocked {
                ticket.note_blocked();
            }
        }
        Abort::Retry
    }
}
