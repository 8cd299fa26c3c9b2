//! Optimistic transactions: reads note versions, writes are buffered, and commit validates.

mod commit;
mod lone;
mod ops;
mod sets;

use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

pub use commit::Change;
use commit::{Commit, Refusal};
use hashbrown::HashMap;
use sets::{Observed, ReadSet, WriteSet};

use crate::error::Abort;
use crate::heap::{Pin, Record, SegmentId};
use crate::names::NEVER;
use crate::reservation::{Admission, Ticket};
use crate::space::{Key, Space};
use crate::tenant::Newest;
use crate::turn::Turn;
use crate::{Tenant, Version};

/// After this many conflicts a transaction queues for its tenant's reservation.
const CONFLICTS_BEFORE_RESERVING: u32 = 3;

/// While it queues, it goes on trying only if an attempt takes less than this.
const BRIEF: Duration = Duration::from_micros(500);

/// What a transaction reads under a key.
#[derive(Clone, Copy)]
pub enum Seen<'t, 'x> {
    /// A committed record, in place for the turn, or for the attempt after [`Txn::pin_reads`].
    Stored(Record<'t>),
    /// The transaction's own write.
    Written {
        /// Its value.
        value: &'x [u8],
        /// Its expiry time, or [`NEVER`].
        expires_at_ms: u64,
    },
}

impl Seen<'_, '_> {
    /// The value.
    #[inline]
    pub fn value(&self) -> &[u8] {
        match self {
            Self::Stored(record) => record.value(),
            Self::Written { value, .. } => value,
        }
    }

    /// The expiry time, or [`NEVER`].
    #[inline]
    pub fn expires_at_ms(&self) -> u64 {
        match self {
            Self::Stored(record) => record.expires_at_ms(),
            Self::Written { expires_at_ms, .. } => *expires_at_ms,
        }
    }
}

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
    is_reserving: bool,
    contention: Option<Box<Contention>>,
}

/// What a transaction keeps from one attempt to the next.
#[derive(Default)]
struct Contention {
    conflicts: u32,
    ticket: Option<Ticket>,
    attempt_began: Option<Instant>,
    is_long: bool,
}

impl Txn {
    /// Begins an attempt. After conflicts it may have to wait, and then `waker` is woken to ask again.
    #[inline]
    pub fn begin(&mut self, tenant: &Tenant, waker: &Waker) -> Poll<()> {
        if let Some(contention) = &mut self.contention {
            let admit = |it: &Ticket| it.admit(!contention.is_long, &tenant.core.clock, waker);
            let admission = contention.ticket.as_ref().map_or(Admission::Optimistic, admit);
            if admission == Admission::Waiting {
                return Poll::Pending;
            }
            self.is_reserving = admission == Admission::Reserving;
            contention.attempt_began = Some(Instant::now());
        }
        (self.epoch, self.now_ms, self.first_expiry_ms) = (tenant.core.epoch(), None, NEVER);
        self.freed_segments = tenant.core.heap.freed_segments();
        Poll::Ready(())
    }

    /// The attempt's time, which stands still, in milliseconds since the Unix epoch.
    #[inline]
    pub fn now_ms(&mut self, tenant: &Tenant) -> u64 {
        *self.now_ms.get_or_insert_with(|| {
            self.clock_epoch = tenant.core.epoch();
            let now_ms = tenant.now_ms();
            tenant.core.advance_epoch_for(now_ms);
            now_ms
        })
    }

    /// Reads a record, or the attempt's own write. Until the attempt has ended, what it reads under
    /// different keys may be from different times.
    #[inline(always)]
    pub fn get<'t>(
        &mut self,
        tenant: &'t Tenant,
        key: &Key,
        turn: &'t Turn,
    ) -> Option<Seen<'t, '_>> {
        let Some(position) = self.writes.position(key) else {
            return self.get_stored(tenant, key, turn).map(Seen::Stored);
        };
        let expires_at_ms = self.writes.at(position).expires_at_ms;
        if expires_at_ms != NEVER && expires_at_ms <= self.now_ms(tenant) {
            return None;
        }
        Some(Seen::Written { value: self.writes.at(position).value?, expires_at_ms })
    }

    /// Buffers a put or a delete.
    #[inline]
    pub fn write(&mut self, change: &Change) {
        self.writes.add(change);
    }

    /// The memory that the attempt's reads and writes take.
    #[inline]
    pub fn memory_bytes(&self) -> usize {
        self.reads.memory_bytes() + self.writes.memory_bytes()
    }

    /// Keeps the records read so far in place until the attempt ends. To rely on that, call it
    /// before the end of each turn in which any were read.
    pub fn pin_reads(&mut self, tenant: &Tenant, turn: &Turn) {
        for segment in self.reads.since(self.pinned_reads).filter_map(|(_, read)| read.segment) {
            self.pins.entry(segment).or_insert_with(|| tenant.core.heap.pin(segment, turn));
        }
        self.pinned_reads = self.reads.len();
    }

    /// Ends the attempt and makes its writes take effect. Returns their version, if there are any.
    #[inline]
    pub fn commit(&mut self, tenant: &Tenant, turn: &Turn) -> Result<Version, Abort> {
        let mut outcome = match self.writes.len() {
            0 => self.validate_alone(tenant, turn),
            _ => self.commit_writes(tenant, turn),
        };
        if let Err(Refusal::Failed(_)) = outcome {
            // A limit too is reported only if the reads that led to it were consistent.
            self.writes.clear();
            outcome = self.validate_alone(tenant, turn).and(outcome);
        }
        self.end(tenant, outcome)
    }

    /// Ends the attempt without its writes. `Ok` means that its reads were consistent, so that
    /// whatever made it fail may be reported.
    pub fn abort(&mut self, tenant: &Tenant, turn: &Turn) -> Result<(), Abort> {
        self.writes.clear();
        self.commit(tenant, turn).map(drop)
    }

    /// Whether it is in its tenant's queue for the reservation, so that others may be waiting for it.
    pub fn is_queued(&self) -> bool {
        self.contention.as_ref().is_some_and(|contention| contention.ticket.is_some())
    }

    #[inline(always)]
    fn get_stored<'t>(
        &mut self,
        tenant: &'t Tenant,
        key: &Key,
        turn: &'t Turn,
    ) -> Option<Record<'t>> {
        if self.is_reserving {
            self.reserve(tenant, key, turn);
        }
        let Some((Newest { record, entry, hint }, is_present)) =
            tenant.newest(key, || self.now_ms(tenant), turn)
        else {
            self.reads.add(key, Observed::default());
            return None;
        };
        let segment = is_present.then_some(record.segment);
        self.reads
            .add(key, Observed { version: record.version(), segment, entry: entry.word(), hint });
        if is_present {
            self.first_expiry_ms = self.first_expiry_ms.min(record.expires_at_ms());
        }
        is_present.then_some(record)
    }

    #[cold]
    fn reserve(&self, tenant: &Tenant, key: &Key, turn: &Turn) {
        let ticket = self.contention.as_ref().and_then(|it| it.ticket.as_ref());
        ticket.expect("a reserving attempt has a ticket").reserve(key.hash);
        // A writer that missed the reservation has locked or written the key once this is past.
        drop(tenant.space.index.latch(key.hash, turn));
    }

    fn commit_writes(&self, tenant: &Tenant, turn: &Turn) -> Result<Version, Refusal> {
        let commit = Commit { tenant, turn, is_reserving: self.is_reserving };
        let first = self.writes.at(0);
        if self.writes.len() == 1 && self.reads.since(0).all(|(key, _)| key == first.key) {
            return commit.one(&first, |newest| {
                let version = newest.map_or(Version::ABSENT, |record| record.version());
                let is_valid = self.is_valid(tenant, |_, _| Some(version));
                if is_valid { Ok(()) } else { Err(Refusal::Stale) }
            });
        }
        let mut changes: Vec<_> = (0..self.writes.len()).map(|at| self.writes.at(at)).collect();
        commit.many(&mut changes, || {
            self.is_valid(tenant, |key, read| self.newest_version(tenant, key, read, turn))
        })
    }

    /// Validates an attempt that writes nothing.
    #[inline]
    fn validate_alone(&self, tenant: &Tenant, turn: &Turn) -> Result<Version, Refusal> {
        // One read, with no clock involved, was true at the instant of the read.
        let is_valid = (self.reads.len() <= 1 && self.now_ms.is_none())
            || self.is_valid(tenant, |key, read| self.newest_version(tenant, key, read, turn));
        tenant.space.check_not_removed()?;
        if is_valid { Ok(Version::ABSENT) } else { Err(Refusal::Stale) }
    }

    /// The version of the key's newest record, or none if another transaction is committing one.
    #[inline]
    fn newest_version(
        &self,
        tenant: &Tenant,
        key: &Key,
        read: &Observed,
        turn: &Turn,
    ) -> Option<Version> {
        // The same entry is the same record, unless its segment has been used again.
        if tenant
            .space
            .index
            .follow(read.hint, turn)
            .is_some_and(|entry| entry.word() == read.entry)
            && tenant.core.heap.freed_segments() == self.freed_segments
        {
            return Some(read.version);
        }
        let page = tenant.space.index.page(key.hash, turn);
        match Space::find(&tenant.core.heap, page, key) {
            None => Some(Version::ABSENT),
            Some(found) if found.entry.is_locked() && self.writes.position(key).is_none() => None,
            // The void record of our own insert has the version of an absent one.
            Some(found) => Some(found.record.version()),
        }
    }

    /// Whether every read has been true from when it was made until now.
    #[inline]
    fn is_valid(
        &self,
        tenant: &Tenant,
        newest: impl Fn(&Key, &Observed) -> Option<Version>,
    ) -> bool {
        if self.is_reserving {
            return true;
        }
        let is_unchanged = |(key, read): (Key, Observed)| match newest(&key, &read) {
            Some(Version::ABSENT) => read.segment.is_none() && self.missed_no_purge(&tenant.space),
            newest => newest == Some(read.version),
        };
        self.reads.since(0).all(is_unchanged)
            && self.now_ms.is_none_or(|then| self.is_timely(then, tenant.now_ms()))
    }

    /// Whether the attempt's time still fits what it has read: nothing has expired since, and
    /// nothing can have been written by a transaction that had a later time.
    fn is_timely(&self, then_ms: u64, now_ms: u64) -> bool {
        let is_older = |(_, read): (Key, Observed)| read.version.epoch() <= self.clock_epoch;
        now_ms == then_ms || (now_ms < self.first_expiry_ms && self.reads.since(0).all(is_older))
    }

    /// A key with no entry may have come and gone unseen, unless all that the cleaner has purged
    /// was written before the attempt began, and had expired by the attempt's time.
    fn missed_no_purge(&self, space: &Space) -> bool {
        space.purged_version().epoch() < self.epoch
            && self.now_ms.is_none_or(|now_ms| space.purged_expiry_ms() <= now_ms)
    }

    #[inline]
    fn end(
        &mut self,
        tenant: &Tenant,
        outcome: Result<Version, Refusal>,
    ) -> Result<Version, Abort> {
        self.reads.clear();
        self.writes.clear();
        if self.pinned_reads != 0 {
            (self.pins, self.pinned_reads) = (HashMap::new(), 0);
        }
        self.is_reserving = false;
        let outcome = match outcome {
            Ok(version) => Ok(version),
            Err(Refusal::Failed(error)) => Err(Abort::Failed(error)),
            Err(Refusal::Stale) => return Err(self.note_conflict(tenant, false)),
            Err(Refusal::Reserved) => return Err(self.note_conflict(tenant, true)),
        };
        if self.contention.is_some() {
            self.contention = None;
        }
        outcome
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
