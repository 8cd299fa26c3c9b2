//! Deletes the expired records of tenants that are close to their quota, or count their records. The
//! cleaner goes by the garbage of whole segments, and may never reach those of a small tenant.

use std::collections::VecDeque;

use crate::{Cursor, Error, Result, Store, Tenant};

/// Walks the indexes of such tenants in turn, a page at a time.
#[derive(Debug)]
pub struct Reaper {
    store: Store,
    walks: VecDeque<(Tenant, Cursor)>,
}

impl Reaper {
    /// It does nothing by itself.
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), walks: VecDeque::new() }
    }

    /// Begins a walk for each tenant that has come to need one.
    pub fn look_around(&mut self) {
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

    /// Deals with one page, which may wait for the disk. Returns whether there are more.
    pub fn step(&mut self) -> bool {
        if let Some((tenant, cursor)) = self.walks.pop_front() {
            match tenant.reap_page(cursor) {
                Ok(next) => self.walks.extend(next.map(|next| (tenant, next))),
                Err(_) => tenant.space.note_expiry(0),
            }
        }
        !self.walks.is_empty()
    }
}

impl Tenant {
    fn reap_page(&self, cursor: Cursor) -> Result<Option<Cursor>> {
        let page = self.transaction(|tx| Ok::<_, Error>(tx.scan(None, cursor, usize::MAX)))?;
        let expiries = page.records.iter().filter_map(|record| record.expires_at());
        expiries.for_each(|at_ms| self.space.note_expiry(at_ms));
        if !page.expired.is_empty() {
            self.transaction(|tx| page.expired.iter().try_for_each(|record| tx.reap(record)))?;
        }
        Ok(page.next)
    }
}
