//! The cleaner: copies the live records out of a segment, so that the segment can be freed.
//!
//! Each write runs up a debt of cleaning, which its lane pays in small steps, so cleaning keeps pace
//! with any number of writers. It also drops the index entries of tombstones and expired records,
//! once recovery could find no older record that they hide.

use std::sync::Arc;

use arrayvec::ArrayVec;

use crate::heap::{Entry, Lane, Record, Segment, Stream, Urgency};
use crate::memory::Burst;
use crate::shared::Core;
use crate::space::Space;
use crate::sync::{Backoff, SeqCst};
use crate::tenant::PREFETCH_KEYS;
use crate::turn::Turn;
use crate::{Result, Version};

/// Work is counted in records looked at, and copying this many bytes counts as one more.
const BYTES_PER_WORK: u64 = 256;

/// The cleaning owed for each unit of writing. A victim is at least a seventh garbage, so this wins
/// back more than the write took.
const DEBT_PER_WORK: u64 = 16;

/// The work done in one step.
pub const STEP_WORK: u64 = 1024;

/// A lane's part in cleaning.
#[derive(Default)]
pub struct Cleaning {
    debt: u64,
    /// The segment being emptied, and the offset reached.
    victim: Option<(Segment, usize)>,
}

impl Cleaning {
    #[inline]
    pub fn owe_for(&mut self, appended: Entry) {
        self.debt += DEBT_PER_WORK * work_for(appended);
    }
}

#[inline]
fn work_for(entry: Entry) -> u64 {
    1 + entry.live_bytes() / BYTES_PER_WORK
}

impl Core {
    /// Call it after each commit, with no entry locked.
    #[inline]
    pub fn pay_debt(&self, lane: &mut Lane, turn: &Turn) {
        if lane.cleaning.debt >= 2 * STEP_WORK {
            let work = std::mem::take(&mut lane.cleaning.debt);
            self.clean(lane, Urgency::Routine, work, turn);
        }
    }

    /// Cleans until `bytes` are spare or nothing is left to win. Call it with no void record pending.
    #[cold]
    pub fn make_room(&self, lane: &mut Lane, bytes: u64, turn: &Turn) {
        self.heap.free_unpinned();
        for _ in 0..self.most_steps() {
            if self.spare_bytes() >= bytes || !self.clean(lane, Urgency::Survey, STEP_WORK, turn) {
                break;
            }
        }
    }

    /// More steps than cleaning the whole heap takes. Without this bound, records whose time has
    /// come while their tenant's clock stands still could be copied round and round.
    pub fn most_steps(&self) -> u64 {
        self.heap.used_bytes() / (STEP_WORK * 8)
    }

    pub fn clean_step(&self, urgency: Urgency, work: u64, turn: &Turn) -> bool {
        turn.collect();
        self.heap.free_unpinned();
        // A writer that has stopped may have left its victim half done.
        let begun = self.heap.free_lanes().find(|lane| lane.cleaning.victim.is_some());
        self.clean(&mut begun.unwrap_or_else(|| self.heap.lane(turn)), urgency, work, turn)
    }

    /// Does `work` units of cleaning, and returns whether there was that much to do.
    pub fn clean(&self, lane: &mut Lane, urgency: Urgency, work: u64, turn: &Turn) -> bool {
        let mut done = 0;
        while done < work {
            let victim = lane.cleaning.victim.take().or_else(|| self.next_victim(urgency));
            let Some((segment, mut offset)) = victim else { return false };
            let is_dead = segment.is_dead(self.heap.live_bytes_of(segment.id));

            let outcome =
                if is_dead { Ok(0) } else { self.evacuate(lane, &segment, &mut offset, turn) };
            lane.settle(&self.heap, self.heap.epoch());
            match outcome {
                Ok(0) => {
                    self.heap.retire(segment, turn);
                    self.heap.free_unpinned();
                    done += PREFETCH_KEYS as u64;
                }
                Ok(work) => {
                    lane.cleaning.victim = Some((segment, offset));
                    done += work;
                }
                // Even the reserve is taken, by segments that wait to be freed.
                Err(_) => {
                    self.heap.victims.lock().put_back(segment);
                    return false;
                }
            }
        }
        turn.collect();
        true
    }

    /// Cleans every segment that is not being written, however little garbage it has.
    #[cfg(test)]
    pub fn clean_all(&self, turn: &Turn) {
        self.heap.free_lanes().for_each(|mut lane| lane.seal_heads(&self.heap));
        let all = self.heap.victims.lock().take_all();
        for segment in all {
            let mut lane = self.heap.lane(turn);
            self.heap.advance_epoch();
            lane.cleaning.victim = Some((segment, 0));
            self.clean(&mut lane, Urgency::Routine, u64::MAX, turn);
        }
    }

    fn next_victim(&self, urgency: Urgency) -> Option<(Segment, usize)> {
        let spare_bytes = match &self.heap.log {
            None => self.spare_bytes(),
            Some(_) if self.is_disk_short.load(SeqCst) == 1 => 0,
            Some(_) => u64::MAX,
        };
        let segment = self.heap.next_victim(urgency, self.clock.now_ms(), spare_bytes)?;
        // Transactions that begin from now on can tell that nothing purged here is news to them.
        self.heap.advance_epoch();
        Some((segment, 0))
    }

    /// Deals with the next few records of `segment`, and returns the work done: 0 at its end.
    fn evacuate(
        &self,
        lane: &mut Lane,
        segment: &Segment,
        offset: &mut usize,
        turn: &Turn,
    ) -> Result<u64> {
        let mut spaces: Vec<Arc<Space>> = Vec::new();
        let (mut group, mut burst) = (ArrayVec::<_, PREFETCH_KEYS>::new(), Burst::default());
        let (mut work, mut records) = (0, self.heap.records(segment, *offset));
        for (at, record, bytes) in records.by_ref().take(PREFETCH_KEYS) {
            let entry = segment.entry(at, bytes.len(), record.draft().value.is_none());
            work += 1;
            let tenant = record.draft().tenant;
            if spaces.last().is_none_or(|last| last.id != tenant) {
                spaces.extend(self.space(tenant));
            }
            let space = spaces.last().filter(|space| space.id == tenant);
            if let Some(space) = space.filter(|_| record.version() != Version::ABSENT) {
                let hash = space.key(record.table(), record.key()).hash;
                let page = space.index.page(hash, turn);
                page.prefetch(hash, &mut burst);
                page.prefetch_latch(&mut burst);
                group.push((spaces.len() - 1, hash, record, entry));
            }
        }
        burst.issue();
        *offset = records.offset();
        let mut now_ms = self.clock.now_ms();
        if let Some(log) = &self.heap.log {
            // What is dropped as expired must be so after a restart too.
            log.needed_clock_ms.fetch_max(now_ms, SeqCst);
            now_ms = log.durable_clock_ms.load(SeqCst);
        }
        for (space, hash, record, entry) in group {
            if self.rescue(lane, &spaces[space], hash, (record, entry), now_ms, turn)? {
                work += work_for(entry);
            }
        }
        Ok(work)
    }

    /// Makes sure that the index does not refer to this record. Returns whether that took a copy.
    fn rescue(
        &self,
        lane: &mut Lane,
        space: &Space,
        hash: u32,
        (record, entry): (Record, Entry),
        now_ms: u64,
        turn: &Turn,
    ) -> Result<bool> {
        let is_it = |held: Entry| held.with_lock(false) == entry.with_slot(held.slot());
        if space.index.find(hash, turn, |held| is_it(held).then_some(())).is_none() {
            return Ok(false);
        }
        let mut draft = record.draft();
        if !record.is_present(|| space.reservations.tenant_time(now_ms).min(now_ms)) {
            let horizon = self.heap.log.as_ref().map_or(u64::MAX, |log| log.horizon.load(SeqCst));
            let mut latched = space.index.latch(hash, turn);
            let Some((slot, held)) =
                latched.page().find(hash, |slot, held| is_it(held).then_some((slot, held)))
            else {
                return Ok(false);
            };
            // A lock needs an entry to lie in.
            if !held.is_locked()
                && record.version().epoch().max(space.arrived_epoch.load(SeqCst)) < horizon
            {
                space.note_purged(&record);
                latched.remove(slot);
                space.account(&self.heap, record.table(), Some(entry), None);
                return Ok(false);
            }
            draft.value = None;
        }
        let copy = lane.append(&self.heap, Stream::Survivors, &draft, || None, turn)?;
        self.relocate(space, hash, is_it, (copy, record.version()), turn);
        Ok(true)
    }

    /// Gives a void `copy` its original's version and its place in the index, unless no entry `is_it`.
    pub fn relocate(
        &self,
        space: &Space,
        hash: u32,
        is_it: impl Fn(Entry) -> bool,
        (copy, version): (Entry, Version),
        turn: &Turn,
    ) {
        let backoff = Backoff::default();
        let (mut latched, slot, held) = loop {
            let latched = space.index.latch(hash, turn);
            match latched.page().find(hash, |slot, held| is_it(held).then_some((slot, held))) {
                None => return self.heap.discard(copy),
                Some((slot, held)) if !held.is_locked() => break (latched, slot, held),
                // That commit may have an older epoch than the copy's segment, and the horizon
                // relies on a tombstone being no older than any segment with what it hides.
                Some(_) => drop(latched),
            }
            backoff.wait();
        };
        let record = self.heap.own_record(copy);
        record.stamp(version);
        latched.replace(slot, copy.with_slot(held.slot()));
        space.account(&self.heap, record.table(), Some(held), Some(copy));
    }
}
