//! Brings a data folder into a cluster: as its first node, as a new one, or back to its place.

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use tenon_cluster::{Card, Error, Map, Node, Registry, Settings, StoreId};
use tenon_store::engine::{open_disk, open_replica};
use tenon_store::{Options, Store, Tier};

use super::charter::Charter;
use super::etcd::{Etcd, Gateway};
use super::executor::{self, block_on, sleep};
use super::link::{Dialer, Encryption, Terms};
use super::shelf::Replicas;
use super::world::Machine;
use super::{Cluster, JoinError, Latch};
use crate::lifecycle::DataFolder;
use crate::{STORE_FOLDER, StartError};

const ETCD_AGAIN: Duration = Duration::from_millis(250);
/// How often a wait for etcd is logged.
const REMINDER: Duration = Duration::from_secs(30);

/// What a node keeps from one store to the next.
pub struct Seat {
    pub gateway: Arc<Gateway>,
    pub listener: TcpListener,
    pub card: Card,
    pub lease: Duration,
    pub pulls: usize,
    /// Until when rack peers may still read the memory of the last server on this folder.
    pub last_run_ends: Duration,
    pub encryption: Encryption,
    pub folder: DataFolder,
    /// Ends every wait.
    pub stop: Latch,
}

/// What one try needs besides.
struct Entry<'a> {
    seat: &'a Seat,
    etcd: Arc<Etcd>,
    options: &'a Options,
    tier: Option<&'a dyn Tier>,
    /// It becomes the cluster's if there is none yet.
    proposal: Charter,
    /// It stays open from one try to the next.
    store: Option<Store>,
}

impl Seat {
    /// Opens the store and makes it a member, for as long as etcd takes to answer. The node then
    /// answers others, but may not serve yet.
    pub fn join(
        &self,
        options: &Options,
        tier: Option<&dyn Tier>,
    ) -> Result<Arc<Cluster>, StartError> {
        let etcd = Arc::new(Etcd::start(self.gateway.clone()).map_err(StartError::Threads)?);
        let proposal = Charter::new(tier.is_some());
        let mut entry = Entry { seat: self, etcd, options, tier, proposal, store: None };
        let mut said_at = None;
        loop {
            match entry.try_once() {
                Ok(Some(cluster)) => return Ok(cluster),
                Ok(None) => {}
                Err(StartError::Join(JoinError::Cluster(Error::Registry(cause)))) => {
                    if said_at.is_none_or(|at| executor::now() > at + REMINDER) {
                        tracing::warn!(cause, "waiting for etcd");
                        said_at = Some(executor::now());
                    }
                    self.wait(sleep(ETCD_AGAIN))?;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Makes way for a new store, once the one that has been taken over is closed.
    pub fn retire(&self, store: StoreId) -> Result<(), StartError> {
        tracing::warn!(%store, "the node's store has been taken over, so it joins with a new one");
        let moved = Replicas::in_folder(&self.folder.path).take_in_own(store);
        moved.map_err(|cause| StartError::Folder(self.folder.path.clone(), cause))
    }

    fn wait<T>(&self, work: impl Future<Output = T>) -> Result<T, StartError> {
        block_on(self.stop.unless_set(work)).ok_or(StartError::Stopped)
    }
}

impl Entry<'_> {
    /// Gives nothing if the next try may succeed at once.
    fn try_once(&mut self) -> Result<Option<Arc<Cluster>>, StartError> {
        let seat = self.seat;
        let map = seat.wait(self.etcd.read())?.map_err(|cause| match cause.kind() {
            io::ErrorKind::InvalidData => JoinError::Map(cause),
            _ => Error::Registry(cause.to_string()).into(),
        })?;
        let joined = seat.folder.cluster_id()?;
        let charter = self.charter_of(map.as_ref(), joined.as_deref())?;
        let options = self.options.clone().member(map.as_ref().map(|map| map.secret));
        let store = self.store.take().map_or_else(|| Store::open(options.clone()), Ok)?;
        self.store = Some(store.clone());

        let terms = Terms { keys: charter.keys()?, encryption: seat.encryption };
        let machine = Arc::new(Machine::new(Dialer::new(terms.clone())));
        let settings = Settings {
            card: seat.card.clone(),
            lease: seat.lease,
            pulls: seat.pulls,
            options,
            has_joined: joined.is_some(),
            charter: charter.to_bytes(),
            last_run_ends: seat.last_run_ends,
        };
        let shelf = Arc::new(Replicas::in_folder(&seat.folder.path));
        let seams = (machine.clone() as _, self.etcd.clone() as _, shelf as _);
        let node = match seat.wait(Node::start(store.clone(), settings, seams))? {
            Ok(node) => node,
            Err(Error::Retired) => {
                self.discard_store();
                return seat.retire(StoreId(store.membership().store_id())).map(|()| None);
            }
            // Another node has founded the cluster meanwhile.
            Err(Error::Foreign) if store.membership().is_blank() => {
                self.discard_store();
                return Ok(None);
            }
            Err(error) => return Err(JoinError::from(error).into()),
        };

        self.store = None;
        let cluster = Cluster::new(charter.cluster_id(), node, machine, terms, seat.lease);
        // A first try of an earlier process may have taken effect late.
        if cluster.node.map().charter != charter.to_bytes() {
            cluster.abort();
            return Ok(None);
        }
        let is_new = joined.is_none() && store.membership().mirror().is_some();
        let noted = if is_new { seat.folder.note_cluster(&charter.cluster_id()) } else { Ok(()) };
        let opened =
            noted.and_then(|()| cluster.answer_on(&seat.listener).map_err(StartError::Threads));
        opened.inspect_err(|_| cluster.abort())?;
        let Card { name, peer_address, .. } = &seat.card;
        tracing::info!(node = name, store = %cluster.node.id(), peer_address, "is in the cluster");
        Ok(Some(cluster))
    }

    /// Refuses a folder or a tier that is not the cluster's, before anything is written to either.
    fn charter_of(&self, map: Option<&Map>, joined: Option<&str>) -> Result<Charter, StartError> {
        let Some(map) = map else {
            joined.map_or(Ok(()), |_| Err(JoinError::from(Error::NoCluster)))?;
            self.tier.map_or(Ok(()), |tier| self.proposal.mark_tier(tier))?;
            return Ok(self.proposal.clone());
        };
        let charter = Charter::from_bytes(&map.charter)?;
        let is_foreign = match joined {
            Some(cluster_id) => cluster_id != charter.cluster_id(),
            None => self.store.is_none() && self.has_foreign_records(map)?,
        };
        if is_foreign {
            return Err(JoinError::from(Error::Foreign).into());
        }
        match charter.check_tier(self.tier) {
            // An outage of the tier keeps no node from coming back.
            Err(cause @ JoinError::TierFails(_)) if joined.is_some() => tracing::warn!("{cause}"),
            checked => checked?,
        }
        Ok(charter)
    }

    fn has_foreign_records(&self, map: &Map) -> Result<bool, StartError> {
        let folder = self.seat.folder.path.join(STORE_FOLDER);
        if !tenon_store::exists(&folder) {
            return Ok(false);
        }
        let store = open_replica(open_disk(&folder)?, self.options)?;
        Ok(!store.membership().is_blank() && store.membership().secret() != map.secret)
    }

    /// Closing would wait for a backup, which a store that is no member never gets.
    fn discard_store(&mut self) {
        if let Some(store) = self.store.take() {
            match store.membership().mirror().filter(|_| store.membership().is_blank()) {
                Some(mirror) => mirror.go_alone(),
                None => store.membership().abandon("the node has not joined its cluster"),
            }
            _ = store.close();
        }
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        self.discard_store();
    }
}
