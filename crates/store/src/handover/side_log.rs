//! Replays arriving records into segments of their own, which no commit waits for. They reach the
//! disk and the replica later, one at a time; until then the sources still have their records.

use std::sync::Arc;

use super::{Arrival, Membership, Stamp, cargo};
use crate::heap::{Lane, Stored, Stream};
use crate::merge::Offer;
use crate::turn::{Turn, with_turn};
use crate::{Error, Result, Store, TenantId};

/// How many records are replayed in one turn.
const RUN: usize = 256;
/// With less than this share of the memory to spare, segments must not wait for the end to be flushed.
const SPARE_SHARE: u64 = 4;

/// One thread's part of an arrival. Dropping it hands all that it has to the flusher.
pub struct SideLog {
    pub(super) store: Store,
    pub(super) arrival: Arc<Arrival>,
    lane: Lane,
}

impl SideLog {
    /// It has nothing yet.
    pub fn new(store: &Store, arrival: &Arc<Arrival>) -> Self {
        Self { store: store.clone(), arrival: arrival.clone(), lane: Lane::default() }
    }

    /// Grows a tenant's index ahead of `records` more. Pulls come in the order of their hashes, which
    /// would leave it lopsided.
    pub fn expect(&self, tenant: TenantId, records: u64) -> Result<()> {
        let Some(space) = self.store.core.space(tenant) else { return Ok(()) };
        let total = space.stock().usage().records + records;
        // In rounds, so that no page is much deeper than the others.
        for part in
            [25, 20, 15, 10, 5, 0].map(|bits| total >> bits).into_iter().filter(|it| *it > 0)
        {
            let mut next = Some(0);
            while let Some(hash) = next {
                next = with_turn(|turn| match self.arrival.is_closed() {
                    true => Ok(None),
                    false => space.index.grow_for(hash, part, turn),
                })?;
            }
        }
        Ok(())
    }

    /// Replays what a [`Departure`](super::Departure) has sent, and returns how many records that was.
    /// After an error `cargo` is what is left. If that was for lack of room, there may soon be some.
    pub fn replay(&mut self, cargo: &mut &[u8]) -> Result<u64> {
        let mut count = 0;
        while !cargo.is_empty() {
            let replayed = with_turn(|turn| self.replay_run(cargo, turn));
            if self.store.core.heap.log.is_none() {
                self.lane.settle(&self.store.core.heap, self.store.core.heap.epoch());
            }
            count += replayed?;
        }
        Ok(count)
    }

    /// Whether memory is so scarce that it should [`flush_one`](Self::flush_one) before it replays more.
    pub fn is_behind(&self) -> bool {
        self.lane.has_filled() && self.is_cramped()
    }

    /// Whether memory is so scarce that it should hold no segment while it waits.
    pub fn is_cramped(&self) -> bool {
        let core = &self.store.core;
        core.spare_bytes() < core.memory_bytes / SPARE_SHARE
    }

    /// Seals the segment that it is filling.
    pub fn seal(&mut self) {
        self.lane.close_heads();
    }

    /// Makes one sealed segment a part of the present epoch, and returns whether there was one.
    pub fn flush_one(&mut self) -> bool {
        with_turn(|turn| self.lane.pass_filled(&self.store.core.heap, turn))
    }

    fn replay_run(&mut self, cargo: &mut &[u8], turn: &Turn) -> Result<u64> {
        let core = &self.store.core;
        let tenant = cargo::unpack(&mut { *cargo })?.2.draft().tenant;
        let space = core.space(tenant).filter(|_| !self.arrival.is_closed());
        let (mut offers, mut rest, mut lacking) = (Vec::with_capacity(RUN), *cargo, Ok(()));
        while !rest.is_empty() && offers.len() < RUN {
            let mut after = rest;
            let Ok((hash, slot, record)) = cargo::unpack(&mut after) else { break };
            let draft = record.draft();
            if draft.tenant != tenant {
                break;
            } else if let Some(space) = &space {
                match self.lane.append(
                    &core.heap,
                    Stream::Survivors,
                    &draft,
                    || Some(core.spare_bytes()),
                    turn,
                ) {
                    Ok(entry) => {
                        let stored = Stored::Warm(core.heap.own_record(entry));
                        offers.push(Offer {
                            hash,
                            entry: entry.with_slot(slot),
                            stored,
                            version: record.version(),
                        });
                        space.note_expiry(draft.expires_at_ms);
                    }
                    Err(error) => {
                        lacking = Err(self.ask_for_room(error, draft.size() as u64));
                        break;
                    }
                }
            }
            rest = after;
        }
        match space.map(|space| core.merge(&space, &offers, turn)) {
            None | Some(Ok(()) | Err(Error::TenantRemoved)) => *cargo = rest,
            Some(Err(error)) => return Err(error),
        }
        lacking.map(|()| offers.len() as u64)
    }

    /// Passes `error` on.
    pub(super) fn ask_for_room(&self, error: Error, bytes: u64) -> Error {
        let core = &self.store.core;
        let bytes = bytes + bytes / 7 + core.heap.segment_bytes as u64;
        match &core.heap.log {
            Some(log) => drop(log.want(bytes)),
            None => with_turn(|turn| core.make_room(&mut core.heap.lane(turn), bytes, turn)),
        }
        error
    }
}

impl Drop for SideLog {
    fn drop(&mut self) {
        self.seal();
        while self.flush_one() {}
    }
}

impl Membership<'_> {
    /// Moves the epoch past a source's, and the clock up to it. Call it before replaying what came
    /// with `stamp`.
    pub fn catch_up(&self, stamp: Stamp) {
        self.store.core.heap.raise_epoch(stamp.epoch + 1);
        self.store.core.clock.raise_to(stamp.clock_ms);
    }
}
