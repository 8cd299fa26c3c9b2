//! Lists a tenant's keys as a transaction sees them, its own writes included.

use std::ops::RangeInclusive;
use std::task::{Poll, Waker, ready};

use super::Txn;
use crate::error::Abort;
use crate::names::NEVER;
use crate::turn::Turn;
use crate::{Cursor, Result, Table, Tenant};

/// Meets every key of some tables once, as they are at one instant, a page at a time. The tenant's
/// other writers wait from its first step until the attempt ends.
pub struct Walk {
    tables: RangeInclusive<Table>,
    next: Option<Cursor>,
    /// Reads each page, so that cold records are held for one page only.
    pager: Txn,
}

impl Walk {
    /// It is good for one attempt.
    pub fn new(tables: RangeInclusive<Table>) -> Self {
        Self { tables, next: Some(Cursor::START), pager: Txn::default() }
    }

    /// Shows `meet` the next keys that `txn` has, and returns whether there are more.
    pub fn step(
        &mut self,
        txn: &mut Txn,
        tenant: &Tenant,
        (turn, waker): (&Turn, &Waker),
        mut meet: impl FnMut(Table, &[u8]),
    ) -> Poll<Result<bool>> {
        if !txn.reserve_tenant(tenant) {
            return Poll::Ready(Ok(false));
        }
        let Some(cursor) = self.next else {
            txn.meet_written(tenant, |_, table| self.tables.contains(&table), meet);
            return Poll::Ready(Ok(false));
        };
        ready!(self.pager.begin(tenant, waker));
        let table = Some(*self.tables.start()).filter(|first| first == self.tables.end());
        let page = self.pager.scan(tenant, table, cursor, usize::MAX, turn);
        match self.pager.commit(tenant, turn) {
            Ok(_) => page.failures.into_iter().next().map_or(Ok(()), Err)?,
            Err(Abort::Failed(error)) => return Poll::Ready(Err(error)),
            Err(Abort::Retry) => return Poll::Ready(Ok(true)),
        }
        let records = page.records.iter().filter(|it| self.tables.contains(&it.table()));
        records
            .filter(|it| !txn.has_written(tenant, it.table(), it.key()))
            .for_each(|it| meet(it.table(), it.key()));
        self.next = page.next;
        Poll::Ready(Ok(true))
    }
}

impl Txn {
    /// As [`scan`](Self::scan) for the keys of one table, but with the attempt's own writes.
    /// Returns where to go on.
    pub fn scan_keys(
        &mut self,
        tenant: &Tenant,
        (table, cursor, limit): (Table, Cursor, usize),
        turn: &Turn,
        mut meet: impl FnMut(&[u8]),
    ) -> Result<Option<Cursor>> {
        let page = self.scan(tenant, Some(table), cursor, limit, turn);
        page.failures.into_iter().next().map_or(Ok(()), Err)?;
        let keys = page.records.iter().map(|record| record.key());
        keys.filter(|key| !self.has_written(tenant, table, key)).for_each(&mut meet);
        let is_in_page = |hash| hash >= cursor.0 && page.next.is_none_or(|next| hash < next.0);
        self.meet_written(tenant, |hash, own| own == table && is_in_page(hash), |_, key| meet(key));
        Ok(page.next)
    }

    fn has_written(&self, tenant: &Tenant, table: Table, key: &[u8]) -> bool {
        self.writes.len() != 0 && self.writes.position(&tenant.space.key(table, key)).is_some()
    }

    /// `is_wanted` is given a key's hash and table.
    fn meet_written(
        &mut self,
        tenant: &Tenant,
        is_wanted: impl Fn(u32, Table) -> bool,
        mut meet: impl FnMut(Table, &[u8]),
    ) {
        for position in 0..self.writes.len() {
            let expires_at_ms = self.writes.at(position).expires_at_ms;
            let has_expired = expires_at_ms != NEVER && expires_at_ms <= self.now_ms(tenant);
            let super::Change { key, value, .. } = self.writes.at(position);
            if value.is_some() && !has_expired && is_wanted(key.hash, key.table) {
                meet(key.table, key.bytes);
            }
        }
    }
}
