//! The operations of a [`Tenant`] for an executor: they await the disk in place of blocking on it.

use std::future::poll_fn;

use super::transaction::{Attempted, Waiting};
use super::{Batch, Page};
use crate::txn::Txn;
use crate::{Cursor, Error, Expiry, ReadBuf, Result, Table, Tenant, Transaction, Version};

/// A tenant's operations as futures, which any executor can run. Each means what it does on [`Tenant`].
///
/// A future that is dropped has committed wholly or not at all. If it has, the commit still
/// becomes durable within a second.
#[derive(Clone, Copy, Debug)]
pub struct Asynchronous<'a>(&'a Tenant);

impl Tenant {
    /// The same operations, as futures.
    pub fn asynchronous(&self) -> Asynchronous<'_> {
        Asynchronous(self)
    }
}

impl Asynchronous<'_> {
    /// See [`Tenant::transaction`]. Reading a cold record gives [`Error::NotLoaded`], and `body` is
    /// run again once it is there; [`get_many`](Transaction::get_many) loads many at once.
    pub async fn transaction<T, E: From<Error>>(
        self,
        body: impl FnMut(&mut Transaction) -> Result<T, E>,
    ) -> Result<T, E> {
        self.run(body).await.map(|(value, _)| value)
    }

    /// See [`Tenant::get`].
    pub async fn get(self, table: Table, key: impl AsRef<[u8]>) -> Result<Option<ReadBuf>> {
        self.transaction(move |tx| tx.get(table, &key)).await
    }

    /// See [`Tenant::get_many`].
    pub async fn get_many<K: AsRef<[u8]>>(
        self,
        table: Table,
        keys: &[K],
    ) -> Result<Vec<Option<ReadBuf>>> {
        self.transaction(|tx| tx.get_many(table, keys)).await
    }

    /// See [`Tenant::put`].
    pub async fn put(
        self,
        table: Table,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
    ) -> Result<Version> {
        self.put_with(table, key, value, Expiry::Never, None).await
    }

    /// See [`Tenant::put_with`].
    pub async fn put_with(
        self,
        table: Table,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        expiry: Expiry,
        if_version: Option<Version>,
    ) -> Result<Version> {
        let put = move |tx: &mut Transaction| {
            tx.write_if(
                &self.0.put_change(table, key.as_ref(), value.as_ref(), expiry)?,
                if_version,
            )
        };
        Ok(self.run(put).await?.1)
    }

    /// See [`Tenant::delete`].
    pub async fn delete(self, table: Table, key: impl AsRef<[u8]>) -> Result<bool> {
        self.transaction(move |tx| tx.delete(table, &key)).await
    }

    /// See [`Tenant::increment`].
    pub async fn increment(self, table: Table, key: impl AsRef<[u8]>, delta: i64) -> Result<i64> {
        self.transaction(move |tx| tx.increment(table, &key, delta)).await
    }

    /// See [`Tenant::expire`].
    pub async fn expire(self, table: Table, key: impl AsRef<[u8]>, expiry: Expiry) -> Result<bool> {
        self.transaction(move |tx| tx.expire(table, &key, expiry)).await
    }

    /// See [`Tenant::apply`].
    pub async fn apply(self, batch: &Batch) -> Result<()> {
        self.transaction(|tx| batch.write_to(self.0, tx)).await
    }

    /// See [`Tenant::scan`].
    pub async fn scan(self, table: Table, cursor: Cursor, limit: usize) -> Result<Page> {
        self.transaction(|tx| Page::new(tx.scan(Some(table), cursor, limit))).await
    }

    async fn run<T, E: From<Error>>(
        self,
        mut body: impl FnMut(&mut Transaction) -> Result<T, E>,
    ) -> Result<(T, Version), E> {
        let (tenant, mut txn) = (self.0, Txn::default());
        let attempted: Attempted<T, E> = loop {
            poll_fn(|context| txn.begin(tenant, context.waker())).await;
            if let Some(attempted) = tenant.attempt(&mut txn, Waiting::Never, &mut body) {
                break attempted;
            }
        };
        let seen_epoch = attempted.seen_epoch;
        poll_fn(|context| tenant.poll_released(seen_epoch, context.waker())).await?;
        attempted.finish()
    }
}
