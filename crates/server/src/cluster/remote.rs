//! What the control threads need of a cluster: typed questions to other nodes, and bounded waits.

use std::future::{pending, poll_fn};
use std::io;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tenon_cluster::{Map, Member, Message, StoreId};
use tenon_protocol::{Error, ErrorKind};
use tenon_runtime::store_error;
use tenon_store::Store;

use crate::cluster::{Cluster, Topic};

/// How long a node may take to answer what needs no disk and no other node.
pub const PROMPTLY: Duration = Duration::from_secs(1);

/// The pause before a node that was not ready is asked again.
const RETRY_PAUSE: Duration = Duration::from_millis(25);

/// A failover takes a little more than one lease. What may wait for one is given this many.
const PATIENT_LEASES: u32 = 3;

/// Why a node has not done what it was asked to.
#[derive(Debug, Serialize, Deserialize)]
pub enum Failure {
    /// Nothing was done, and it may be asked again.
    NotNow(String),
    /// No answer came.
    Silence(String),
    /// The code of an [`ErrorKind`], and the message.
    Refusal(u8, String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refusal(error.kind() as u8, error.message().to_owned())
    }
}

/// Silence is taken to be harmless, so see to that first after asking for a change.
impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::NotNow(cause) | Failure::Silence(cause) => {
                Self::new(ErrorKind::Unavailable, cause)
            }
            Failure::Refusal(code, message) => {
                let kind = ErrorKind::SENT.into_iter().find(|kind| *kind as u8 == code);
                Self::new(kind.unwrap_or(ErrorKind::Unavailable), message)
            }
        }
    }
}

impl Failure {
    pub fn not_now(cause: impl ToString) -> Self {
        Self::NotNow(cause.to_string())
    }

    /// For the failure of a step that may be repeated.
    pub fn for_now(self) -> Self {
        Self::not_now(Error::from(self))
    }
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("a message has known lengths")
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Failure> {
    postcard::from_bytes(bytes).map_err(|cause| {
        Failure::Silence(format!("a message between nodes is malformed ({cause})"))
    })
}

impl Cluster {
    /// Has `answer` take the requests of `topic`, for as long as `owner` is there. It returns what
    /// the asker expects, [encoded](encode).
    pub fn answer_with<O: Send + Sync + 'static, R: DeserializeOwned>(
        &self,
        topic: Topic,
        owner: &Arc<O>,
        answer: impl Fn(&O, R) -> Result<Vec<u8>, Failure> + Send + Sync + 'static,
    ) {
        let owner = Arc::downgrade(owner);
        let handler = move |Message { body, .. }| {
            let owner = owner.upgrade().ok_or_else(stopping);
            match owner.and_then(|owner| answer(&owner, decode(&body)?)) {
                Ok(body) => Message { head: Vec::new(), body },
                Err(failure) => Message { head: encode(&failure), body: Vec::new() },
            }
        };
        self.serve(topic, Box::new(handler));
    }

    pub fn ask<T: DeserializeOwned>(
        &self,
        (node, topic): (&Member, Topic),
        request: &impl Serialize,
        timeout: Duration,
    ) -> Result<T, Failure> {
        let message = Message { head: Vec::new(), body: encode(request) };
        let named = |cause: &dyn std::fmt::Display| format!("node {:?}: {cause}", node.card.name);
        match self.call(&node.card.peer_address, topic, message, timeout) {
            Ok(Message { head, body }) if head.is_empty() => decode(&body),
            Ok(Message { head, .. }) => Err(match decode(&head)? {
                Failure::NotNow(cause) => Failure::NotNow(named(&cause)),
                other => other,
            }),
            Err(cause) if cause.kind() == io::ErrorKind::NotConnected => {
                Err(Failure::NotNow(named(&cause)))
            }
            Err(cause) => Err(Failure::Silence(named(&cause))),
        }
    }

    /// The other nodes that are thought to run.
    pub fn others<'m>(&self, map: &'m Map) -> impl Iterator<Item = (StoreId, &'m Member)> {
        map.nodes().filter(|(id, member)| *id != self.node.id() && member.is_live())
    }

    /// For how long any node may be silent before it is taken over.
    pub fn lease(&self) -> Duration {
        self.node.map().members.values().map(|it| it.lease_time).max().unwrap_or(PROMPTLY)
    }

    /// Long enough for a failover.
    pub fn patience(&self) -> Duration {
        self.lease().max(PROMPTLY) * PATIENT_LEASES
    }

    /// Repeats `attempt` while it says that it may be, until a failover would be over.
    pub fn persist<T>(&self, attempt: impl FnMut() -> Result<T, Failure>) -> Result<T, Failure> {
        self.persist_for(|| self.patience(), attempt)
    }

    /// The same for `time` from its first failure.
    pub fn persist_for<T>(
        &self,
        time: impl Fn() -> Duration,
        mut attempt: impl FnMut() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut deadline = None;
        loop {
            match attempt() {
                Err(Failure::NotNow(_))
                    if !self.is_stopping()
                        && Instant::now()
                            < *deadline.get_or_insert_with(|| Instant::now() + time()) =>
                {
                    self.pause(RETRY_PAUSE);
                }
                outcome => return outcome,
            }
        }
    }

    pub fn pause(&self, time: Duration) {
        self.wait(time, pending::<()>());
    }

    /// The map by which the node serves, once that is at least at `revision`.
    pub fn map_at(&self, revision: u64) -> Result<Arc<Map>, Failure> {
        let map = self.wait(self.patience(), self.node.catch_up(revision));
        map.ok_or_else(stopping)?.map_err(Failure::not_now)
    }

    /// Changes the map. Returns the new revision too, by which the node then serves.
    pub fn change<T>(
        &self,
        edit: impl Fn(&mut Map) -> Result<T, tenon_cluster::Error>,
    ) -> Result<(T, u64), Error> {
        let change = self.node.change(|map| Ok((edit(map)?, map.revision)));
        let unknown = |cause: &dyn std::fmt::Display| {
            let message =
                format!("{cause}; `tenon cluster status` shows whether the map has changed");
            Error::new(ErrorKind::OutcomeUnknown, message)
        };
        let outcome = self.wait(self.patience(), change).ok_or_else(|| unknown(&"etcd is slow"))?;
        let (value, revision) = outcome.map_err(|cause| match cause {
            tenon_cluster::Error::Registry(_) => unknown(&cause),
            cause => map_error(cause),
        })?;
        self.map_at(revision).map_err(|cause| unknown(&Error::from(cause)))?;
        Ok((value, revision))
    }

    /// Returns when all that `store` has committed is on its disk and its backup's, whatever its
    /// durability.
    pub fn await_durable(&self, store: &Store) -> Result<(), Error> {
        let epoch = store.membership().epoch();
        let durable = poll_fn(|context| store.membership().poll_durable(epoch, context.waker()));
        let slow = || Error::new(ErrorKind::Unavailable, "the node's disk or its backup is slow");
        self.wait(self.patience(), durable).ok_or_else(slow)?.map_err(store_error)
    }
}

/// The operator's view of a refusal of the map's.
pub fn map_error(error: tenon_cluster::Error) -> Error {
    let kind = match error {
        tenon_cluster::Error::Refused(_) => ErrorKind::Invalid,
        tenon_cluster::Error::NotFound(_) => ErrorKind::NotFound,
        _ => ErrorKind::Unavailable,
    };
    Error::new(kind, error.to_string())
}

/// Runs `work` for each node at the same time, so that silent ones cost one timeout and not many.
pub fn for_each_node<'m, T: Send>(
    nodes: impl IntoIterator<Item = (StoreId, &'m Member)>,
    work: impl Fn(StoreId, &Member) -> Result<T, Failure> + Sync,
) -> Vec<(StoreId, Result<T, Failure>)> {
    thread::scope(|scope| {
        let work = &work;
        let begin = |(id, member)| {
            let thread = thread::Builder::new().name("asker".into());
            (id, thread.spawn_scoped(scope, move || work(id, member)))
        };
        let threads: Vec<_> = nodes.into_iter().map(begin).collect();
        let join =
            |thread: thread::ScopedJoinHandle<_>| thread.join().expect("asking does not panic");
        threads
            .into_iter()
            .map(|(id, it)| (id, it.map_err(Failure::not_now).and_then(join)))
            .collect()
    })
}

pub fn stopping() -> Failure {
    Failure::not_now("the node is stopping")
}
