//! A server as a node of a cluster: etcd, the other nodes, and the threads of the protocols.

use std::io;
use std::time::Duration;

use tenon_cluster::{Message, Node};

/// What a message between nodes is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    /// Migration and replication, which the [`Node`] answers.
    Records,
    /// Copies of tenants, tokens' hashes and extensions.
    Catalog,
    /// Control commands that another node has passed on.
    Commands,
}

/// Answers a message, on a thread that may wait.
pub type Handler = Box<dyn Fn(Message) -> Message + Send + Sync>;

pub struct Cluster {
    pub node: Node,
}

impl Cluster {
    /// Has `handler` answer `topic` until the node stops. Until then, those who ask get an error.
    pub fn serve(&self, topic: Topic, handler: Handler) {
        todo!()
    }

    /// Sends `message` once to the node with this peer address. After [`io::ErrorKind::NotConnected`] it has not arrived.
    pub fn call(
        &self,
        address: &str,
        topic: Topic,
        message: Message,
        timeout: Duration,
    ) -> io::Result<Message> {
        todo!()
    }

    /// Runs `work` on this thread. Gives nothing if that takes longer than `timeout`, or the node stops.
    pub fn wait<T>(&self, timeout: Duration, work: impl Future<Output = T>) -> Option<T> {
        todo!()
    }

    /// Whether the node is stopping, so that nothing should be tried again.
    pub fn is_stopping(&self) -> bool {
        todo!()
    }
}
