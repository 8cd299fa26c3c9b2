//! A node in a rack: it lets the rack's other nodes read its memory, and answers gets from theirs.
//!
//! [`roll`] finds them and works out the shares, [`neighbour`] reads one's memory, and [`pooled`] runs
//! a batch of such gets. `docs/rack.md` says why their answers are right.

mod early;
mod neighbour;
mod pooled;
mod roll;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tenon_cluster::StoreId;
use tenon_fabric::{Backend, Host, new_region};
use tenon_protocol::RackShare;
use tenon_protocol::cluster::RackUse;
use tenon_store::engine::rack::Sharing;

use self::neighbour::Neighbour;
pub use self::pooled::Pooled;
use self::roll::Roll;
use crate::cluster::{Cluster, now};
use crate::lifecycle::{DataFolder, Note};
use crate::tenants::{Grant, Identity};
use crate::{Config, JoinError, StartError};

/// It is there for as long as peers may trust the node's memory, and has its lease in milliseconds.
const OFFERED: Note = Note { name: "rack", format: "tenon-rack 1 " };

/// Each is a connection to a neighbour, with a landing buffer.
const MOST_READERS: usize = 32;

/// Which nodes answer each other's gets, and how they reach each other's memory.
#[derive(Clone, Debug)]
pub struct RackConfig {
    /// The nodes with the same name are one rack.
    pub name: String,
    /// The address of the node's RDMA device. With none, the rack is on one machine and shares memory.
    pub rdma: Option<IpAddr>,
}

impl RackConfig {
    fn backend(&self) -> Backend {
        self.rdma.map_or(Backend::SharedMemory, Backend::Verbs)
    }

    fn offer(&self, regions: io::Result<Vec<File>>) -> Result<Host, JoinError> {
        let regions = regions.map_err(|cause| JoinError::Rack(cause.to_string()))?;
        Host::open(&self.backend(), regions).map_err(|cause| JoinError::Rack(cause.to_string()))
    }

    /// Finds out that a device is missing before the node has joined its cluster. A device serves only
    /// the credentials that opened it, so give privileges up first.
    pub(crate) fn try_out(&self) -> Result<(), JoinError> {
        let region = new_region("trial", 4096).map_err(io::Error::other);
        self.offer(region.map(|region| vec![region])).map(drop)
    }

    pub(crate) fn sharing(&self) -> Sharing {
        if self.backend().pins_memory() { Sharing::Pinned } else { Sharing::Mapped }
    }
}

/// A server that was killed leaves its memory to its peers, with a lease that still holds. Returns
/// when that has ended at the latest. Call it with the folder locked.
pub fn last_run_ends(folder: &DataFolder) -> Result<Duration, StartError> {
    let Some(lease_ms) = folder.read_note::<u32>(OFFERED)? else { return Ok(Duration::ZERO) };
    tracing::info!(
        lease_ms,
        "the last server did not stop cleanly, so this one waits out its lease"
    );
    Ok(now() + Duration::from_millis(lease_ms.into()))
}

pub struct Rack {
    cluster: Arc<Cluster>,
    folder: DataFolder,
    host: Host,
    /// How many lookups may be under way in each neighbour's memory.
    readers: usize,
    neighbours: RwLock<BTreeMap<StoreId, Arc<Neighbour>>>,
    /// Those whose memory cannot be read, which has been logged.
    troubled: Mutex<BTreeSet<StoreId>>,
    roll: Mutex<Roll>,
    /// The gets that any node of the rack might have been sent, and of those the ones for other
    /// nodes that were answered, or were not.
    pooled_gets: AtomicU64,
    peer_gets: AtomicU64,
    declined_gets: AtomicU64,
}

impl Rack {
    /// Offers the node's memory, if it is in a rack. Call it once the node has a view, and so has
    /// waited out the last server on its folder.
    pub fn open(
        config: &Config,
        cluster: Option<&Arc<Cluster>>,
        (folder, workers): (&DataFolder, NonZeroUsize),
    ) -> Result<Option<Self>, StartError> {
        let (Some(rack), Some(cluster)) = (config.rack(), cluster) else {
            folder.remove_note(OFFERED);
            return Ok(None);
        };
        let host = rack.offer(cluster.node.store().membership().regions())?;
        folder.write_note(OFFERED, cluster.own_lease().as_millis())?;
        let (neighbours, troubled, roll, pooled_gets, peer_gets, declined_gets) =
            Default::default();
        Ok(Some(Self {
            cluster: cluster.clone(),
            folder: folder.clone(),
            host,
            readers: (workers.get() + 1).min(MOST_READERS),
            neighbours,
            troubled,
            roll,
            pooled_gets,
            peer_gets,
            declined_gets,
        }))
    }

    /// From then on no peer answers from the node's memory, so the next server need not wait.
    pub fn shut(&self) {
        self.cluster.node.store().membership().shut_out_peers();
        self.folder.remove_note(OFFERED);
    }

    /// How `asker` should spread its gets.
    pub fn shares_for(&self, asker: &Identity) -> Vec<RackShare> {
        match asker {
            Identity::Tenant(grant) if !may_pool(grant) => Vec::new(),
            _ => self.roll.lock().shares().map(|(_, share)| share).collect(),
        }
    }

    pub fn usage(&self) -> RackUse {
        let own = self.roll.lock().shares().find(|(id, _)| *id == self.cluster.node.id());
        RackUse {
            peers: self.neighbours.read().len() as u64,
            share_per_mille: own.map_or(0, |(_, share)| share.per_mille),
            peer_gets: self.peer_gets.load(Relaxed),
            declined_gets: self.declined_gets.load(Relaxed),
        }
    }
}

/// A quota on requests is divided among the nodes that own the tenant's slots, and no others.
fn may_pool(grant: &Grant) -> bool {
    grant.account.rate_quota().is_none()
}
