//! The seams to all that lies outside a node.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use tenon_store::engine::Disk;

use crate::{LeaseId, Map, StoreId};

/// A future of a seam's. It may block the thread that polls it, for as long as its timeout.
pub type Soon<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Who gets a core first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Priority {
    /// Requests wait for it.
    Urgent,
    /// It gives way to requests, but gets a share.
    Bulk,
}

/// What one node sends another, or answers.
#[derive(Clone, Debug, Default)]
pub struct Message {
    /// What it is.
    pub head: Vec<u8>,
    /// Records or segments, up to 80 MiB. They must start at a multiple of 8 in memory, as an
    /// allocation of their own does.
    pub body: Vec<u8>,
}

/// Time, threads and the network.
pub trait World: Send + Sync + 'static {
    /// The time since any fixed instant, with that for which the process or the machine was stopped.
    /// Two nodes' clocks may differ in rate by up to a tenth.
    fn now(&self) -> Duration;

    /// Ready after `time`.
    fn sleep(&self, time: Duration) -> Soon<'_, ()>;

    /// A number that no earlier process of this node has had.
    fn random(&self) -> u64;

    /// Runs `task` until it ends or the node stops. It may wait for a disk, so it needs a thread of
    /// its own.
    fn spawn(&self, name: &'static str, priority: Priority, task: Soon<'static, ()>);

    /// Has the node at `address` [answer](crate::Node::answer). That may happen any number of times,
    /// also after this has failed, and `address` may be this node's.
    fn call<'a>(
        &'a self,
        address: &'a str,
        priority: Priority,
        message: Message,
        timeout: Duration,
    ) -> Soon<'a, io::Result<Message>>;
}

/// What holds the map and the leases, linearizably: etcd. Each method fails within a second or two
/// when it is unreachable, and may take effect after it has failed.
pub trait Registry: Send + Sync + 'static {
    /// The map, with [`is_lapsed`](crate::Member::is_lapsed) set for each lease that had ended by then.
    fn read(&self) -> Soon<'_, io::Result<Option<Map>>>;

    /// Stores `new` if the map still has the revision of `old`, and returns whether it had.
    fn replace<'a>(&'a self, old: Option<&'a Map>, new: &'a Map) -> Soon<'a, io::Result<bool>>;

    /// Ready if the map may have changed, or a lease ended, since this was last ready.
    fn changed(&self) -> Soon<'_, ()>;

    /// A lease that lasts for at least `time`, from now and from each renewal.
    fn grant(&self, time: Duration) -> Soon<'_, io::Result<LeaseId>>;

    /// Returns false if the lease has ended.
    fn renew(&self, lease: LeaseId) -> Soon<'_, io::Result<bool>>;
}

/// Where a node keeps its copies of other stores.
pub trait Shelf: Send + Sync + 'static {
    /// The stores of which it has a file.
    fn list(&self) -> Vec<StoreId>;

    /// A store's file, which is made if need be. It is asked for again only after the last was dropped.
    fn open(&self, store: StoreId) -> tenon_store::Result<Arc<dyn Disk>>;

    /// Deletes one.
    fn remove(&self, store: StoreId) -> io::Result<()>;
}
