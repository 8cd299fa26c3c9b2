//! A server as a node of a cluster: etcd, the other nodes, and the threads of the protocols.

mod charter;
mod config;
mod error;
mod etcd;
mod executor;
mod join;
mod latch;
mod link;
pub mod remote;
mod shelf;
mod world;

use std::collections::HashMap;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use futures_lite::future::or;
use parking_lot::RwLock;
use tenon_cluster::{Message, Node, Priority, World};

pub use self::config::ClusterConfig;
pub use self::error::JoinError;
pub use self::etcd::Gateway;
pub use self::executor::{block_on, now};
use self::executor::{sleep, unless};
pub use self::join::Seat;
pub use self::latch::Latch;
pub use self::link::Encryption;
use self::link::{Acceptor, Dialer, Terms};
use self::world::Machine;

/// How often a node that starts looks whether it may serve.
const VIEW_AGAIN: Duration = Duration::from_millis(2);

/// What a message between nodes is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    /// Migration and replication, which the [`Node`] answers.
    Records,
    /// Copies of tenants, tokens' hashes and extensions.
    Catalog,
    /// Control commands that another node has passed on.
    Commands,
    /// The way to a rack peer's memory, and its load.
    Rack,
}

impl Topic {
    const ALL: [Self; 4] = [Self::Records, Self::Catalog, Self::Commands, Self::Rack];
}

/// Answers a message, on a thread that may wait.
pub type Handler = Box<dyn Fn(Message) -> Message + Send + Sync>;

/// A node with one store. It stops in two steps, since its store needs the node's tasks to close.
pub struct Cluster {
    pub id: String,
    pub node: Node,
    lease: Duration,
    machine: Arc<Machine>,
    acceptor: Arc<Acceptor>,
    /// These three are for all but the node's tasks, and end at the first step.
    dialer: Dialer,
    handlers: RwLock<HashMap<Topic, Arc<Handler>>>,
    stopping: Latch,
}

impl Cluster {
    /// Has `handler` answer `topic` until the node stops. Until then, those who ask get an error.
    pub fn serve(&self, topic: Topic, handler: Handler) {
        let mut handlers = self.handlers.write();
        if !self.is_stopping() {
            handlers.insert(topic, Arc::new(handler));
        }
    }

    /// Sends `message` once to the node with this peer address. After [`io::ErrorKind::NotConnected`] it has not arrived.
    pub fn call(
        &self,
        address: &str,
        topic: Topic,
        message: Message,
        timeout: Duration,
    ) -> io::Result<Message> {
        self.dialer.call((address, Priority::Urgent), topic, &message, timeout)
    }

    /// Runs `work` on this thread. Gives nothing if that takes longer than `timeout`, or the node stops.
    pub fn wait<T>(&self, timeout: Duration, work: impl Future<Output = T>) -> Option<T> {
        let in_time = or(async { Some(work.await) }, async {
            sleep(timeout).await;
            None
        });
        block_on(self.stopping.unless_set(in_time)).flatten()
    }

    pub fn own_lease(&self) -> Duration {
        self.lease
    }

    /// Whether the node is stopping, so that nothing should be tried again.
    pub fn is_stopping(&self) -> bool {
        self.stopping.is_set()
    }
}

/// Its start and its end.
impl Cluster {
    fn new(
        id: String,
        node: Node,
        machine: Arc<Machine>,
        terms: Terms,
        lease: Duration,
    ) -> Arc<Self> {
        let (acceptor, dialer) = (Acceptor::new(terms.clone()), Dialer::new(terms));
        let (handlers, stopping) = Default::default();
        let cluster =
            Arc::new(Self { id, node, lease, machine, acceptor, dialer, handlers, stopping });
        let own = cluster.clone();
        let usher = async move {
            own.node.retired().await;
            own.begin_stop();
        };
        cluster.machine.spawn("usher", Priority::Urgent, Box::pin(usher));
        cluster
    }

    fn answer_on(self: &Arc<Self>, listener: &TcpListener) -> io::Result<()> {
        let own = self.clone();
        let answer = move |topic, message| match topic {
            Topic::Records => block_on(own.machine.stopped.unless_set(own.node.answer(message))),
            _ => {
                let handler = own.handlers.read().get(&topic).cloned();
                handler.map(|handler| handler(message))
            }
        };
        self.acceptor.start(listener.try_clone()?, &self.machine, Arc::new(answer))
    }

    /// Returns once the node may serve, and false if it stops first.
    pub fn await_view(&self) -> bool {
        let has_view = || async {
            while self.node.view().is_none() {
                sleep(VIEW_AGAIN).await;
            }
        };
        self.wait(self.lease, has_view()).is_some() || {
            tracing::info!("waiting for the node's backup, or for etcd to let it choose another");
            self.wait(Duration::MAX, has_view()).is_some()
        }
    }

    /// Whether the cluster has gone on without the node's store. It may be about to say so.
    pub fn is_retired(&self) -> bool {
        block_on(unless(sleep(self.lease / 16), self.node.retired())).is_some()
    }

    /// Runs `work`. If `event` comes first, all that waits for the store or for other nodes fails.
    pub fn interruptibly<T>(
        &self,
        event: impl Future<Output = ()> + Send,
        work: impl FnOnce() -> T,
    ) -> T {
        let (done, is_done) = tokio::sync::oneshot::channel::<()>();
        thread::scope(|scope| {
            scope.spawn(|| {
                if block_on(unless(async { _ = is_done.await }, event)).is_some() {
                    self.begin_stop();
                    self.node.store().membership().abandon(UNCONFIRMED);
                }
            });
            let _done = done;
            work()
        })
    }

    /// The same after a lease, by when a backup that is silent will hardly answer.
    pub fn in_time<T>(&self, work: impl FnOnce() -> T) -> T {
        self.interruptibly(sleep(self.lease), work)
    }

    /// The first step: no handler is asked any more, and no wait or call goes on.
    pub fn begin_stop(&self) {
        self.stopping.set();
        self.dialer.close();
        let handlers = std::mem::take(&mut *self.handlers.write());
        drop(handlers);
    }

    /// The second: closes the store, and then ends the tasks. The lease is left to run out, so a
    /// node that is back within it goes on where it was.
    pub fn close(&self) -> Result<(), tenon_store::Error> {
        self.begin_stop();
        let closed = self.in_time(|| self.node.store().close());
        self.acceptor.close();
        self.machine.stop();
        match closed {
            // No reply has waited for what it lacks. So it goes when all nodes stop at once.
            Err(cause) if cause.to_string().contains(UNCONFIRMED) => Ok(()),
            closed => closed,
        }
    }

    /// Both steps, with no wait for the backup.
    pub fn abort(&self) {
        self.node.store().membership().abandon(UNCONFIRMED);
        _ = self.close();
    }
}

const UNCONFIRMED: &str = "the node has stopped before its backup confirmed the last writes";
