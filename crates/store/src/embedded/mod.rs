//! The operations of a [`Tenant`] for ordinary threads: they wait, retry and own their results.

#[cfg(feature = "tokio")]
mod asynchronous;
mod batch;
mod iter;
mod transaction;
mod wait;
mod write_buf;

use std::ops::RangeInclusive;
use std::task::Waker;

#[cfg(feature = "tokio")]
pub use asynchronous::Asynchronous;
pub use batch::Batch;
pub use iter::{Iter, Page};
pub use transaction::Transaction;
pub use wait::{block_on, block_on_for, park_on};
pub use write_buf::WriteBuf;

use crate::clearing::Clearing;
use crate::error::Abort;
use crate::turn::{Turn, with_turn};
use crate::txn::Change;
use crate::{Expiry, ReadBuf, Result, Table, Tenant, Version};

impl Tenant {
    /// Reads a record, with no copy.
    #[inline]
    pub fn get(&self, table: Table, key: impl AsRef<[u8]>) -> Result<Option<ReadBuf>> {
        let hashed = self.key(table, key.as_ref())?;
        let found = with_turn(|turn| match self.read(&hashed, turn) {
            Ok(record) if turn.take_seen_epoch() <= self.released_epoch() => {
                Some(record.map(|record| self.read_buf(record, turn)))
            }
            _ => None,
        });
        // A transaction waits for a record that is cold, or not durable yet.
        found.map_or_else(|| self.transaction(|tx| tx.get(table, &key)), Ok)
    }

    /// Reads many records at one instant, in the order of `keys`, their cache misses overlapped.
    pub fn get_many<K: AsRef<[u8]>>(
        &self,
        table: Table,
        keys: &[K],
    ) -> Result<Vec<Option<ReadBuf>>> {
        self.transaction(|tx| tx.get_many(table, keys))
    }

    /// Stores a record with no expiry, and returns its version.
    #[inline]
    pub fn put(
        &self,
        table: Table,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> Result<Version> {
        self.put_with(table, key, value, Expiry::Never, None)
    }

    /// Stores a record that is absent from `expiry` on, and returns its version.
    pub fn put_expiring(
        &self,
        table: Table,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        expiry: Expiry,
    ) -> Result<Version> {
        self.put_with(table, key, value, expiry, None)
    }

    /// Stores a record if the present one has `version`, or if there is none and `version` is
    /// [`Version::ABSENT`]. Otherwise it fails with
    /// [`Error::VersionMismatch`](crate::Error::VersionMismatch).
    pub fn put_if_version(
        &self,
        table: Table,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        version: Version,
    ) -> Result<Version> {
        self.put_with(table, key, value, Expiry::Never, Some(version))
    }

    /// The general put: with an expiry, and with the condition of
    /// [`put_if_version`](Self::put_if_version) if one is given.
    #[inline]
    pub fn put_with(
        &self,
        table: Table,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        expiry: Expiry,
        if_version: Option<Version>,
    ) -> Result<Version> {
        let change = self.put_change(table, key.as_ref(), value.as_ref(), expiry)?;
        let outcome = self.alone(|turn| self.write(&change, if_version, turn));
        outcome.unwrap_or_else(|| Ok(self.run(|tx| tx.write_if(&change, if_version))?.1))
    }

    /// Removes a record, and returns whether there was one.
    pub fn delete(&self, table: Table, key: impl AsRef<[u8]>) -> Result<bool> {
        self.transaction(|tx| tx.delete(table, &key))
    }

    /// Adds to a value that is a decimal `i64`, or 0 if absent, and returns the sum. The record
    /// keeps its expiry.
    pub fn increment(&self, table: Table, key: impl AsRef<[u8]>, delta: i64) -> Result<i64> {
        self.transaction(|tx| tx.increment(table, &key, delta))
    }

    /// Sets or clears a record's expiry, and returns whether there was a record.
    pub fn expire(&self, table: Table, key: impl AsRef<[u8]>, expiry: Expiry) -> Result<bool> {
        self.transaction(|tx| tx.expire(table, &key, expiry))
    }

    /// Removes all the records of some tables, and reads none of them. The tenant's other writers
    /// wait meanwhile, for a time that goes by all its records.
    pub fn clear(&self, tables: RangeInclusive<Table>) -> Result<()> {
        let (mut clearing, mut seen_epoch) = (Clearing::new(self, tables), 0);
        let mut step = |waker: &Waker| {
            with_turn(|turn| {
                let has_more = clearing.step(turn, waker);
                seen_epoch = seen_epoch.max(turn.take_seen_epoch());
                has_more
            })
        };
        while block_on(&mut step)?? {}
        self.wait_for_release(seen_epoch)
    }

    #[inline]
    fn put_change<'a>(
        &self,
        table: Table,
        key: &'a [u8],
        value: &'a [u8],
        expiry: Expiry,
    ) -> Result<Change<'a>> {
        Change::put(self.key(table, key)?, value, self.expires_at_ms(expiry))
    }

    /// Runs a lone operation and waits until its outcome is durable, unless it needs a transaction.
    #[inline]
    fn alone<T>(&self, operation: impl FnOnce(&Turn) -> Result<T, Abort>) -> Option<Result<T>> {
        let (outcome, seen_epoch) = with_turn(|turn| (operation(turn), turn.take_seen_epoch()));
        let outcome = match outcome {
            Ok(value) => Ok(value),
            Err(Abort::Failed(error)) => Err(error),
            Err(Abort::Retry) => return None,
        };
        Some(self.wait_for_release(seen_epoch).and(outcome))
    }

    /// Parks this thread until a result that has seen `epoch` may be shown.
    #[doc(hidden)]
    #[inline]
    pub fn wait_for_release(&self, epoch: u64) -> Result<()> {
        if epoch <= self.released_epoch() {
            Ok(())
        } else {
            park_on(|waker| self.poll_released(epoch, waker))
        }
    }
}
