//! The client for programs without an async runtime.
//!
//! It runs the [async client](crate::Client) on the thread that calls it, so it starts no thread
//! to serve requests. Using or dropping it inside an async task panics.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

use crate::transaction::Attempts;
use crate::{
    Error, ErrorKind, Expiry, FromValue, Options, Page, Replies, Result, Routes, Table, Url,
};

/// A tenant, or the operator, signed in to a server. Clones share one connection, from any thread.
#[derive(Clone, Debug)]
pub struct Client {
    pub(crate) inner: crate::Client,
    runtime: Arc<Runtime>,
}

impl Client {
    /// Connects to `tenon://TENANT:TOKEN@HOST:PORT`, or with TLS to `tenons://`, and signs in.
    pub fn connect(url: &str) -> Result<Self> {
        Self::connect_with(&url.parse()?, Options::default())
    }

    /// Connects with other options than the default ones.
    pub fn connect_with(url: &Url, options: Options) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build().map_err(|cause| {
            Error::new(ErrorKind::Unavailable, format!("cannot start the client: {cause}"))
        })?;
        let inner = runtime.block_on(crate::Client::connect_with(url, options))?;
        Ok(Self { inner, runtime: Arc::new(runtime) })
    }

    /// Signs another tenant in on this connection. The address in `url` is not used.
    pub fn sign_in(&self, url: &Url) -> Result<Self> {
        Ok(self.wrap(self.wait(self.inner.sign_in(url))?))
    }

    /// A handle whose operations go to `table`.
    #[must_use]
    pub fn table(&self, table: Table) -> Self {
        self.wrap(self.inner.table(table))
    }

    /// A handle whose requests, pushes included, time out after `timeout`.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        self.wrap(self.inner.with_timeout(timeout))
    }

    /// Asks which node owns which of the tenant's slots. Requests find their node without this.
    pub fn routes(&self) -> Result<Routes> {
        self.wait(self.inner.routes())
    }

    /// Starts an empty pipeline on this handle's table.
    pub fn pipeline(&self) -> Pipeline {
        Pipeline { inner: self.inner.pipeline(), client: self.clone() }
    }

    /// Walks this handle's table, giving each key with its value. An error ends the walk.
    pub fn scan(&self) -> impl Iterator<Item = Result<(Vec<u8>, Vec<u8>)>> + use<> {
        self.clone().iterate(self.inner.scan())
    }

    /// Walks this handle's table, giving each key. An error ends the walk.
    pub fn scan_keys(&self) -> impl Iterator<Item = Result<Vec<u8>>> + use<> {
        self.clone().iterate(self.inner.scan_keys())
    }

    /// Walks all of the tenant's tables. An error ends the walk.
    pub fn scan_all(&self) -> impl Iterator<Item = Result<crate::Entry>> + use<> {
        self.clone().iterate(self.inner.scan_all())
    }

    /// Runs `body` as one serializable transaction, as [`crate::Client::transaction`] does.
    pub fn transaction<T, E: From<Error>>(
        &self,
        mut body: impl FnMut(&Transaction) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut attempts = Attempts::default();
        loop {
            let inner = crate::Transaction::new(&self.inner);
            let transaction = Transaction { inner, client: self.clone() };
            let result = body(&transaction);
            if self.wait(attempts.settle(&transaction.inner, result.is_ok()))? {
                return result;
            }
        }
    }

    pub(crate) fn wait<F: Future>(&self, future: F) -> F::Output {
        self.runtime.block_on(async {
            // Nobody watched the socket since the last call. If the server has closed it, find
            // out before writing, while the request is still known not to have run.
            tokio::task::yield_now().await;
            future.await
        })
    }

    fn wrap(&self, inner: crate::Client) -> Self {
        Self { inner, runtime: self.runtime.clone() }
    }

    fn iterate<T>(self, scan: crate::Scan<T>) -> impl Iterator<Item = Result<T>>
    where
        Page<T>: FromValue,
    {
        let mut unfinished = Some(scan);
        std::iter::from_fn(move || {
            let scan = unfinished.as_mut()?;
            let next = scan.next_at_hand().map(Ok).or_else(|| self.wait(scan.next()).transpose());
            unfinished.take_if(|_| matches!(next, Some(Err(_))));
            next
        })
    }
}

/// A [`crate::Pipeline`] whose `run` blocks.
#[derive(Debug)]
#[must_use = "a pipeline sends nothing until it is run"]
pub struct Pipeline {
    inner: crate::Pipeline,
    client: Client,
}

impl Pipeline {
    /// Sends the requests and waits for all their results, as [`crate::Pipeline::run`] does.
    pub fn run(self) -> Result<Replies> {
        self.client.wait(self.inner.run())
    }

    /// The same with no order between slots, as [`crate::Pipeline::run_by_node`] does.
    pub fn run_by_node(self) -> Result<Replies> {
        self.client.wait(self.inner.run_by_node())
    }
}

impl Deref for Pipeline {
    type Target = crate::Pipeline;

    fn deref(&self) -> &crate::Pipeline {
        &self.inner
    }
}

impl DerefMut for Pipeline {
    fn deref_mut(&mut self) -> &mut crate::Pipeline {
        &mut self.inner
    }
}

/// A [`crate::Transaction`] whose reads block.
#[derive(Debug)]
pub struct Transaction {
    inner: crate::Transaction,
    client: Client,
}

impl Transaction {
    /// The same transaction, with its operations going to `table`.
    #[must_use]
    pub fn table(&self, table: Table) -> Self {
        Self { inner: self.inner.table(table), client: self.client.clone() }
    }

    /// Reads a value.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        self.client.wait(self.inner.get(key))
    }

    /// Stores a value that never expires.
    pub fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.inner.put(key, value);
    }

    /// Stores a value with an expiry. A delay counts from the commit.
    pub fn put_expiring(
        &self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        expiry: impl Into<Expiry>,
    ) {
        self.inner.put_expiring(key, value, expiry);
    }

    /// Removes a record, if there is one.
    pub fn delete(&self, key: impl AsRef<[u8]>) {
        self.inner.delete(key);
    }
}
