//! The operations of a [`Tenant`] for ordinary threads: they wait, retry and own their results.

mod batch;
mod iter;
mod transaction;
mod wait;
mod write_buf;

pub use batch::Batch;
pub use iter::{Iter, Page};
pub use transaction::Transaction;
pub use wait::block_on;
pub use write_buf::WriteBuf;

use crate::error::Abort;
use crate::turn::with_turn;
use crate::txn::Change;
use crate::{Expiry, ReadBuf, Result, Table, Tenant, Version};

impl Tenant {
    /// Reads a record, with no copy.
    #[inline]
    pub fn get(&self, table: Table, key: impl AsRef<[u8]>) -> Result<Option<ReadBuf>> {
        let key = self.key(table, key.as_ref())?;
        with_turn(|turn| Ok(self.read(&key, turn)?.map(|record| self.read_buf(record, turn))))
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
        let key = self.key(table, key.as_ref())?;
        let change = Change::put(key, value.as_ref(), self.expires_at_ms(expiry))?;
        self.write_waiting(&change, if_version)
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

    /// A lone write that waits its turn if the key is reserved.
    #[inline]
    fn write_waiting(&self, change: &Change, if_version: Option<Version>) -> Result<Version> {
        match with_turn(|turn| self.write(change, if_version, turn)) {
            Ok(version) => Ok(version),
            Err(Abort::Failed(error)) => Err(error),
            Err(Abort::Retry) => Ok(self.run(|tx| tx.write_if(change, if_version))?.1),
        }
    }
}
