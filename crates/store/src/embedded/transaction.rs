//! A transaction as a closure, run again until it commits.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};

use super::batch::with_prefetched;
use super::wait::{Queued, block_on, park_on};
use crate::error::Abort;
use crate::scan::Scanned;
use crate::space::Key;
use crate::turn::{Turn, with_turn};
use crate::txn::{Change, Miss, Txn};
use crate::{Cursor, Error, Expiry, ReadBuf, Result, Table, Tenant, Version, WriteBuf};

thread_local! {
    /// The buffers of this thread's last transaction, for its next.
    static SPARE: Cell<Option<Box<Txn>>> = const { Cell::new(None) };
}

/// One attempt of a [transaction](Tenant::transaction). It reads its own writes.
pub struct Transaction<'a> {
    tenant: &'a Tenant,
    txn: &'a mut Txn,
    waiting: Waiting,
    /// What its scans have seen.
    seen_epoch: u64,
}

/// Whether a read of a cold record may park the thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Waiting {
    InPlace,
    Never,
}

/// A transaction that is over, and whose outcome may be shown once `seen_epoch` is released.
pub(super) struct Attempted<T, E> {
    pub seen_epoch: u64,
    outcome: std::thread::Result<Result<T, E>>,
    ended: Result<Version>,
}

impl<T, E: From<Error>> Attempted<T, E> {
    pub fn finish(self) -> Result<(T, Version), E> {
        let version = self.ended?;
        Ok((self.outcome.unwrap_or_else(|cause| panic::resume_unwind(cause))?, version))
    }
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
        let attempted = loop {
            block_on(|waker| txn.begin(self, waker))?;
            if let Some(attempted) = self.attempt(&mut txn, Waiting::InPlace, &mut body) {
                break attempted;
            }
        };
        _ = SPARE.try_with(|spare| spare.set(Some(txn)));
        self.wait_for_release(attempted.seen_epoch)?;
        attempted.finish()
    }

    /// Runs and ends an attempt that has begun. With `None`, begin another.
    pub(super) fn attempt<T, E>(
        &self,
        txn: &mut Txn,
        waiting: Waiting,
        body: &mut impl FnMut(&mut Transaction) -> Result<T, E>,
    ) -> Option<Attempted<T, E>> {
        let _queued = txn.is_queued().then(Queued::enter);
        let mut tx = Transaction { tenant: self, txn, waiting, seen_epoch: 0 };
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| body(&mut tx)));
        with_turn(|turn| {
            let ended = match outcome {
                Ok(Ok(_)) => tx.txn.commit(self, turn),
                _ => tx.txn.abort(self, turn).map(|()| Version::ABSENT),
            };
            let ended = match ended {
                Ok(version) => Ok(version),
                Err(Abort::Failed(error)) => Err(error),
                Err(Abort::Retry) => return None,
            };
            Some(Attempted {
                seen_epoch: turn.take_seen_epoch().max(tx.seen_epoch),
                outcome,
                ended,
            })
        })
    }
}

impl Transaction<'_> {
    /// Reads a record, with no copy if it is in memory.
    pub fn get(&mut self, table: Table, key: impl AsRef<[u8]>) -> Result<Option<ReadBuf>> {
        let key = self.tenant.key(table, key.as_ref())?;
        loop {
            match with_turn(|turn| self.try_get(&key, turn))? {
                Some(record) => return Ok(record),
                None => self.wait_for_fetches()?,
            }
        }
    }

    /// Reads many records, in the order of `keys`, with their cache misses and disk reads overlapped.
    pub fn get_many<K: AsRef<[u8]>>(
        &mut self,
        table: Table,
        keys: &[K],
    ) -> Result<Vec<Option<ReadBuf>>> {
        let (mut records, mut cold) = (Vec::with_capacity(keys.len()), Vec::new());
        with_prefetched(self.tenant, table, keys, |key, turn| {
            let found = self.try_get(key, turn)?;
            cold.extend(found.is_none().then_some(records.len()));
            records.push(found.flatten());
            Ok(())
        })?;
        for position in cold {
            records[position] = self.get(table, &keys[position])?;
        }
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
        with_turn(|turn| self.txn.take(self.tenant, &key, turn))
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
        with_turn(|turn| self.txn.expire(self.tenant, &key, expires_at_ms, turn))
    }

    /// Milliseconds since the Unix epoch, by a clock that stands still during the attempt.
    pub fn now_ms(&mut self) -> u64 {
        self.txn.now_ms(self.tenant)
    }

    pub(super) fn write_if(&mut self, change: &Change, if_version: Option<Version>) -> Result<()> {
        with_turn(|turn| self.txn.write_if(self.tenant, change, if_version, turn))
    }

    pub(crate) fn scan(&mut self, table: Option<Table>, cursor: Cursor, limit: usize) -> Scanned {
        with_turn(|turn| {
            let page = self.txn.scan(self.tenant, table, cursor, limit, turn);
            self.seen_epoch = self.seen_epoch.max(turn.take_seen_epoch());
            page
        })
    }

    /// `None` for a cold record, which is then being read.
    #[inline]
    fn try_get(&mut self, key: &Key, turn: &Turn) -> Result<Option<Option<ReadBuf>>> {
        match self.txn.try_get(self.tenant, key, turn) {
            Ok(seen) => Ok(Some(seen.map(|seen| seen.to_read_buf(self.tenant, turn)))),
            Err(Miss::Cold) => Ok(None),
            Err(Miss::Failed(error)) => Err(error),
        }
    }

    fn wait_for_fetches(&mut self) -> Result<()> {
        if self.waiting == Waiting::Never {
            self.txn.doom();
            return Err(Error::NotLoaded);
        }
        park_on(|waker| self.txn.poll_fetches(waker));
        Ok(())
    }
}
