//! Removes all the records of some tables as one transaction, a page of the index at a time.
//!
//! It reserves the whole tenant, lets the commits under way end, and puts a floor in the journal,
//! which is all that recovery needs. While it then empties the index, a read that finds a record
//! comes before it, and one that finds none waits until it has ended.

use std::ops::RangeInclusive;
use std::task::{Poll, Waker, ready};

use crate::log::floors::Floor;
use crate::log::manifest::Event;
use crate::turn::{Turn, with_turn};
use crate::txn::Txn;
use crate::{Error, Result, Table, Tenant, Version};

/// Clears tables, in time that goes by the tenant's records. It reads no cold one, and needs no room.
///
/// Once it [has begun](Self::has_begun) it cannot be undone, and dropping it does the rest at once.
pub struct Clearing {
    tenant: Tenant,
    tables: RangeInclusive<Table>,
    /// It only holds the reservation.
    txn: Txn,
    phase: Phase,
}

#[derive(Clone, Copy)]
enum Phase {
    Reserving,
    /// Each has reached this hash.
    Settling(u32),
    Emptying(u32),
    Ended,
}

impl Clearing {
    /// It does nothing by itself.
    pub fn new(tenant: &Tenant, tables: RangeInclusive<Table>) -> Self {
        Self { tenant: tenant.clone(), tables, txn: Txn::default(), phase: Phase::Reserving }
    }

    /// Whether it is removing records.
    pub fn has_begun(&self) -> bool {
        matches!(self.phase, Phase::Emptying(_))
    }

    /// Does some microseconds of the work, and returns whether there is more.
    pub fn step(&mut self, turn: &Turn, waker: &Waker) -> Poll<Result<bool>> {
        let tenant = &self.tenant;
        // A floor does not travel, so none is laid while slots move; and they wait for one that is.
        if matches!(self.phase, Phase::Reserving | Phase::Settling(_)) {
            let settled = tenant.poll_settled(turn, waker);
            if settled.is_pending() {
                (self.txn, self.phase) = (Txn::default(), Phase::Reserving);
            }
            ready!(settled)?;
        }
        self.phase = match self.phase {
            Phase::Reserving
                if tenant.count(&self.tables, turn) == 0
                    && !tenant.space.floors.lock().would_merge(&self.tables) =>
            {
                Phase::Ended
            }
            Phase::Reserving => {
                ready!(self.txn.begin(tenant, waker));
                if self.txn.reserve_tenant(tenant) {
                    Phase::Settling(0)
                } else {
                    _ = self.txn.abort(tenant, turn);
                    Phase::Reserving
                }
            }
            Phase::Settling(hash) => match tenant.latch_settled(hash, turn).1 {
                Some(next) => Phase::Settling(next),
                None => self.lay_floor().map(|()| Phase::Emptying(0))?,
            },
            Phase::Emptying(hash) => match tenant.empty_page(hash, &self.tables, turn) {
                Some(next) => Phase::Emptying(next),
                None => {
                    tenant.space.census().forget(&self.tables);
                    tenant.space.end_clearing();
                    turn.see(tenant.space.cleared_version());
                    Phase::Ended
                }
            },
            Phase::Ended => Phase::Ended,
        };
        let has_ended = matches!(self.phase, Phase::Ended);
        if has_ended {
            self.txn = Txn::default();
        }
        Poll::Ready(Ok(!has_ended))
    }

    fn lay_floor(&self) -> Result<()> {
        let Tenant { core, space, .. } = &self.tenant;
        core.check_writable()?;
        space.check_not_removed()?;
        let (floor, mut floors) =
            (Floor::new(&self.tables, core.heap.advance_epoch() + 1), space.floors.lock());
        if core.heap.log.is_some() {
            floors.has_room_for(&floor).then_some(()).ok_or(Error::TooManyFloors)?;
            floors.raise(floor);
            core.note(Event::Cleared(space.id.0, floor));
        }
        // Transactions that begin from now on can tell that nothing removed here is news to them.
        space.begin_clearing(Version::first_of(core.heap.advance_epoch()));
        Ok(())
    }
}

impl Drop for Clearing {
    fn drop(&mut self) {
        while self.has_begun() {
            _ = with_turn(|turn| self.step(turn, Waker::noop()));
        }
    }
}
