//! A transaction as a closure, run again until it commits.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};

use super::batch::with_prefetched;
use super::wait::{Queued, block_on};
use crate::error::Abort;
use crate::space::Key;
use crate::turn::{Turn, with_turn};
use crate::txn::{Change, Seen, Txn};
use crate::{Error, Expiry, ReadBuf, Result, Table, Tenant, Version, WriteBuf};

thread_local! {
    /// The buffers of this thread's last transaction, for its next.
    static SPARE: Cell<Option<Box<Txn>>> = const { Cell::new(None) };
}

/// One attempt of a [transaction](Tenant::transaction). It reads its own writes.
pub struct Transaction<'a> {
    tenant: &'a Tenant,
    txn: &'a mut Txn,
}

impl Tenant {
    /// Runs `body` as one strictly serializable transaction. Keys need no declaring.
    ///
    /// If `body` returns an error or panics, none of its writes take effect. After a conflict it is
    /// run again, so it should have no other effects. An attempt that will be run again may see
    /// records from different times, but its result, error or panic never reaches the caller.
    ///
    /// No transaction starves. After a few conflicts, the keys that `body` reads are closed to other
    /// writers and the tenant's records do not expire until it returns, so do not let it wait long.
    pub fn transaction<T, E: From<Error>>(
        &self,
        body: impl FnMut(&mut Transaction) -> Result<T, E>,
    ) -> Result<T, E> {
        self.run(body).map(|(value, _)| value)
    }

    /// A transaction that also returns the version of its writes.
    pub(super) fn run<T, E: From<Error>>(
        &self,
        mut body: impl FnMut(&mut Transaction) -> Result<T, E>,
    ) -> Result<(T, Version), E> {
        let mut txn = SPARE.try_with(Cell::take).ok().flatten().unwrap_or_default();
        let (outcome, ended) = loop {
            block_on(|waker| txn.begin(self, waker))?;
            let _queued = txn.is_queued().then(Queued::enter);
            let attempt = || body(&mut Transaction { tenant: self, txn: &mut txn });
            let outcome = panic::catch_unwind(AssertUnwindSafe(attempt));
            let ended = with_turn(|turn| match outcome {
                Ok(Ok(_)) => txn.commit(self, turn),
                _ => txn.abort(self, turn).map(|()| Version::ABSENT),
            });
            match ended {
                Ok(version) => break (outcome, Ok(version)),
                Err(Abort::Failed(error)) => break (outcome, Err(error)),
                Err(Abort::Retry) => {}
            }
        };
        _ = SPARE.try_with(|spare| spare.set(Some(txn)));
        let version = ended?;
        Ok((outcome.unwrap_or_else(|cause| panic::resume_unwind(cause))?, version))
    }
}

impl Transaction<'_> {
    /// Reads a record, with no copy.
    pub fn get(&mut self, table: Table, key: impl AsRef<[u8]>) -> Result<Option<ReadBuf>> {
        let key = self.tenant.key(table, key.as_ref())?;
        Ok(with_turn(|turn| self.read_buf(&key, turn)))
    }

    /// Reads many records, in the order of `keys`, with their cache misses overlapped.
    pub fn get_many<K: AsRef<[u8]>>(
        &mut self,
        table: Table,
        keys: &[K],
    ) -> Result<Vec<Option<ReadBuf>>> {
        let mut records = Vec::with_capacity(keys.len());
        with_prefetched(self.tenant, table, keys, |key, turn| {
            records.push(self.read_buf(key, turn));
            Ok(())
        })?;
        Ok(records)
    }

    /// Stores a record with no expiry.
    pub fn put(
        &mut self,
        table: Table,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> Result<()> {
        self.put_expiring(table, key, value, Expiry::Never)
    }

    /// Stores a record that is absent from `expiry` on.
    pub fn put_expiring(
        &mut self,
        table: Table,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        expiry: Expiry,
    ) -> Result<()> {
        let key = self.tenant.key(table, key.as_ref())?;
        let expires_at_ms = self.tenant.expires_at_ms(expiry);
        self.txn.write(&Change::put(key, value.as_ref(), expires_at_ms)?);
        Ok(())
    }

    /// Stores a value that was filled in place.
    pub fn put_buf(&mut self, buf: &WriteBuf) -> Result<()> {
        self.put_expiring(buf.table, &buf.key, &buf[..], buf.expiry)
    }

    /// Removes a record, and returns whether there was one.
    pub fn delete(&mut self, table: Table, key: impl AsRef<[u8]>) -> Result<bool> {
        let key = self.tenant.key(table, key.as_ref())?;
        Ok(with_turn(|turn| self.txn.take(self.tenant, &key, turn)))
    }

    /// Adds to a value that is a decimal `i64`, or 0 if absent, and returns the sum. The record
    /// keeps its expiry.
    pub fn increment(&mut self, table: Table, key: impl AsRef<[u8]>, delta: i64) -> Result<i64> {
        let key = self.tenant.key(table, key.as_ref())?;
        with_turn(|turn| self.txn.increment(self.tenant, &key, delta, turn))
    }

    /// Sets or clears a record's expiry, and returns whether there was a record.
    pub fn expire(&mut self, table: Table, key: impl AsRef<[u8]>, expiry: Expiry) -> Result<bool> {
        let key = self.tenant.key(table, key.as_ref())?;
        let expires_at_ms = self.tenant.expires_at_ms(expiry);
        Ok(with_turn(|turn| self.txn.expire(self.tenant, &key, expires_at_ms, turn)))
    }

    /// Milliseconds since the Unix epoch, by a clock that stands still during the attempt.
    pub fn now_ms(&mut self) -> u64 {
        self.txn.now_ms(self.tenant)
    }

    pub(super) fn write_if(&mut self, change: &Change, if_version: Option<Version>) -> Result<()> {
        with_turn(|turn| self.txn.write_if(self.tenant, change, if_version, turn))
    }

    #[inline]
    fn read_buf(&mut self, key: &Key, turn: &Turn) -> Option<ReadBuf> {
        Some(match self.txn.get(self.tenant, key, turn)? {
            Seen::Stored(record) => self.tenant.read_buf(record, turn),
            Seen::Written { value, expires_at_ms } => ReadBuf::written(value, expires_at_ms),
        })
    }
}
