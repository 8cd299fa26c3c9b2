//! Deletes the expired records of tenants that are close to their quota, or count their records. The
//! cleaner goes by the garbage of whole segments, and may never reach those of a small tenant.

use std::collections::VecDeque;

use crate::embedded::park_on;
use crate::error::Abort;
use crate::marks::Marks;
use crate::turn::{Turn, with_turn};
use crate::txn::{Change, Txn};
use crate::{Cursor, Result, Store, Tenant};

/// Walks the indexes of such tenants in turn, a page at a time.
#[derive(Debug)]
pub struct Reaper {
    store: Store,
    walks: VecDeque<(Tenant, Cursor)>,
    /// Those that have met a reservation, until the next look around.
    resting: Vec<(Tenant, Cursor)>,
}

impl Reaper {
    /// It does nothing by itself.
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), walks: VecDeque::new(), resting: Vec::new() }
    }

    /// Begins a walk for each tenant that has come to need one.
    pub fn look_around(&mut self) {
        self.walks.extend(self.resting.drain(..));
        let now_ms = self.store.core.clock.now_ms();
        for space in &self.store.core.spaces {
            if space.stock().take_is_tight()
                && self.walks.iter().all(|(tenant, _)| tenant.id() != space.id)
                && space.take_first_expiry(now_ms)
            {
                self.walks.push_back((self.store.handle(space.clone()), Cursor::START));
            }
        }
    }

    /// Deals with one page, which may wait for the disk but for no transaction. Returns whether there are more.
    pub fn step(&mut self) -> bool {
        if let Some((tenant, cursor)) = self.walks.pop_front() {
            match tenant.reap_page(cursor) {
                Ok(next) => self.walks.extend(next.map(|next| (tenant, next))),
                Err(Abort::Retry) => self.resting.push((tenant, cursor)),
                Err(Abort::Failed(_)) => tenant.space.note_expiry(0),
            }
        }
        !self.walks.is_empty()
    }
}

impl Tenant {
    /// Has a [`Reaper`] look for its expired records.
    pub fn ask_for_reaping(&self) {
        self.space.stock().note_tight();
    }

    fn reap_page(&self, cursor: Cursor) -> Result<Option<Cursor>, Abort> {
        let page =
            self.unless_contended(|txn, turn| Ok(txn.scan(self, None, cursor, usize::MAX, turn)))?;
        let expiries = page.records.iter().filter_map(|record| record.expires_at());
        expiries.for_each(|at_ms| self.space.note_expiry(at_ms));
        self.unless_contended(|txn, turn| {
            page.expired.iter().try_for_each(|expired| {
                // Its key may have been written since.
                let key = self.key(expired.table(), expired.key())?;
                if !txn.contains(self, &key, turn)? {
                    txn.write(&Change::delete(key));
                }
                Ok(())
            })
        })?;
        Ok(page.next)
    }

    /// Runs a transaction, but gives up where it would queue behind another, which may take any time.
    fn unless_contended<T>(&self, work: impl Fn(&mut Txn, &Turn) -> Result<T>) -> Result<T, Abort> {
        let mut txn = Txn::default();
        loop {
            // It might have to wait for another node.
            if self.space.marks().has_any(Marks::MOVING) {
                return Err(Abort::Retry);
            }
            park_on(|waker| txn.begin(self, waker));
            txn.unconfine();
            let outcome = with_turn(|turn| {
                let value = work(&mut txn, turn)?;
                txn.commit(self, turn).map(|_| value)
            });
            if !matches!(outcome, Err(Abort::Retry)) || txn.is_queued() {
                return outcome;
            }
        }
    }
}
