//! Pipelines: requests that travel together and take effect in the order given.

use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use tenon_protocol::limits::REQUEST_BYTES;
use tenon_protocol::{Operation, Request, RequestId, Session};

use crate::client::unreadable;
use crate::message::{Body, Message, requests_of, within};
use crate::{Client, Error, ErrorKind, FromValue, Result, Table};

/// Requests that take effect in the order in which they were added.
///
/// Each is a transaction of its own, and one that fails does not stop the rest.
///
/// ```no_run
/// # async fn example(client: tenon_client::Client) -> tenon_client::Result<()> {
/// let mut pipeline = client.pipeline();
/// pipeline.put("visits", "41");
/// let visits = pipeline.increment("visits", 1);
/// assert_eq!(pipeline.run().await?.get(visits)?, 42);
/// # Ok(()) }
/// ```
#[must_use = "a pipeline sends nothing until it is run"]
pub struct Pipeline {
    pub(crate) client: Client,
    /// Tells this pipeline's handles from another's.
    number: u64,
    encoded: Vec<u8>,
    requests: usize,
    repeatable: bool,
    /// The first limit that a request broke.
    refusal: Option<Error>,
}

impl Client {
    /// Starts an empty pipeline on this handle's table.
    pub fn pipeline(&self) -> Pipeline {
        static NUMBERS: AtomicU64 = AtomicU64::new(0);
        Pipeline {
            client: self.clone(),
            number: NUMBERS.fetch_add(1, Ordering::Relaxed),
            encoded: Vec::new(),
            requests: 0,
            repeatable: true,
            refusal: None,
        }
    }
}

impl Pipeline {
    /// Sends the requests that are added from now on to `table`.
    pub fn select(&mut self, table: Table) {
        self.client.table = table;
    }

    /// Sends the requests and waits for all their results.
    ///
    /// An error here means that none took effect. Each request's own error is in the [`Replies`].
    pub async fn run(self) -> Result<Replies> {
        let Self { client, number, encoded, requests, repeatable, refusal } = self;
        refusal.map_or(Ok(()), Err)?;
        let mut results = Vec::new();
        if requests > 0 {
            let body = Body::Pipeline(&encoded);
            let message = Message { body, requests, bytes: encoded.len(), repeatable };
            results = client.router.exchange_all(&message, client.timeout()).await?;
        }
        Ok(Replies { pipeline: number, results })
    }

    /// The same, but only requests for the same slot keep their order. For a spread tenant that takes
    /// one round trip a node, where [`run`](Self::run) takes one each time the node changes.
    pub async fn run_by_node(mut self) -> Result<Replies> {
        let mut requests: Vec<_> = requests_of(&self.encoded).enumerate().collect();
        let map = self.client.router.map();
        requests.sort_by_cached_key(|(_, request)| map.owner_number(request.operation).ok());
        let mut sorted = Vec::with_capacity(self.encoded.len());
        requests.iter().for_each(|(_, request)| request.encode(&mut sorted));
        let places: Vec<_> = requests.into_iter().map(|(place, _)| place).collect();
        self.encoded = sorted;

        let Replies { pipeline, results } = self.run().await?;
        let mut results: Vec<_> = places.into_iter().zip(results).collect();
        results.sort_by_key(|(place, _)| *place);
        Ok(Replies { pipeline, results: results.into_iter().map(|(_, result)| result).collect() })
    }

    pub(crate) fn add<T>(&mut self, operation: Operation) -> Handle<T> {
        if self.refusal.is_none() {
            self.refusal = self.encode(operation).err();
        }
        self.requests += 1;
        Handle { pipeline: self.number, index: self.requests - 1, result: PhantomData }
    }

    fn encode(&mut self, operation: Operation) -> Result<()> {
        let message = Message::operation(operation)?;
        within("a pipeline", self.encoded.len() + message.bytes, REQUEST_BYTES)?;
        self.repeatable &= message.repeatable;
        Request { id: RequestId(0), session: Session(0), operation }.encode(&mut self.encoded);
        Ok(())
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipeline").field("requests", &self.requests).finish_non_exhaustive()
    }
}

/// Names one request of a pipeline, and the type of its result.
#[derive(Debug)]
pub struct Handle<T> {
    pipeline: u64,
    index: usize,
    result: PhantomData<fn() -> T>,
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

/// The results of a pipeline.
#[derive(Debug)]
#[must_use = "a request may have failed; see `Replies::check`"]
pub struct Replies {
    pipeline: u64,
    results: Vec<Result<Bytes>>,
}

impl Replies {
    /// The result of one request.
    pub fn get<T: FromValue>(&self, handle: Handle<T>) -> Result<T> {
        if handle.pipeline != self.pipeline {
            return Err(Error::new(ErrorKind::Invalid, "the handle is from another pipeline"));
        }
        T::decode(self.results[handle.index].as_ref().map_err(Error::clone)?).map_err(unreadable)
    }

    /// The error of the first request that failed, if one did.
    pub fn check(&self) -> Result<()> {
        self.results.iter().find_map(|result| result.as_ref().err().cloned()).map_or(Ok(()), Err)
    }
}
