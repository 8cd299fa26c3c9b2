//! The catalog in a cluster: tenants, their tokens' hashes and their extensions. Every node has a
//! durable copy in its own store, and the map names the owner of the original.
//!
//! ```text
//! command --> owner: commit, note the name --> every live node: fetch what was noted --> answer
//! ```
//!
//! A node also catches up by itself, before it lets any tenant in and then twice a second. One that
//! has become the owner first [inherits](Catalog::inherit) the latest copy.

mod entry;
mod follower;
mod journal;
mod owner;
mod requests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use tenon_protocol::Error;

pub use self::entry::{Edition, Entry};
use self::journal::Journal;
use crate::cluster::remote::{Failure, PROMPTLY};
use crate::cluster::{Cluster, Topic};
use crate::tenants::{Tenants, URL_NAMES};

/// How often a node asks for changes that nobody has told it of.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub struct Catalog {
    pub cluster: Arc<Cluster>,
    tenants: Arc<Tenants>,
    /// That of this store's copy. It is locked while the node catches up.
    edition: Mutex<Edition>,
    /// From when the node was last ready to be the owner.
    journal: Mutex<Option<Journal>>,
    /// Each change has it shared, from the check that the node is the owner until it is noted.
    changes: RwLock<()>,
    /// Since when catching up has failed, and whether that was logged.
    trouble: Mutex<Option<(Instant, bool)>>,
}

impl Catalog {
    /// Catches up. If the owner stays away for longer than a failover takes, the node starts without
    /// letting tenants in, so that the operator can see to that.
    pub fn join(cluster: &Arc<Cluster>, tenants: &Arc<Tenants>) -> Result<Arc<Self>, Error> {
        let catalog = Arc::new(Self {
            edition: Edition::of(cluster.node.store())?.into(),
            cluster: cluster.clone(),
            tenants: tenants.clone(),
            journal: Mutex::default(),
            changes: RwLock::default(),
            trouble: Mutex::default(),
        });
        // First, since the node that this one waits for may be waiting for this one.
        cluster.answer_with(Topic::Catalog, &catalog, Self::answer);
        if let Err(cause) = cluster.persist(|| catalog.catch_up().map_err(Failure::for_now)) {
            let cause = Error::from(cause);
            tracing::warn!(%cause, "no tenant is let in until the owner of the catalog answers");
        }
        Ok(catalog)
    }

    /// Waits until it is time or the owner has changed, and catches up.
    pub fn poll(&self) {
        let (node, seen) = (&self.cluster.node, self.cluster.node.map().catalog);
        self.cluster.wait(POLL_INTERVAL, node.map_where(|map| map.catalog != seen));
        if self.cluster.is_stopping() {
            return;
        }
        let outcome = self.catch_up().and_then(|()| self.sweep());
        let mut trouble = self.trouble.lock();
        let Err(cause) = outcome else { return *trouble = None };
        let (since, is_logged) = trouble.get_or_insert((Instant::now(), false));
        if since.elapsed() > self.cluster.patience() && !std::mem::replace(is_logged, true) {
            tracing::warn!(cause = %Error::from(cause), "cannot keep the catalog up to date");
        }
    }

    /// Afterwards the node has every change that was made before.
    fn catch_up(&self) -> Result<(), Failure> {
        let edition = self.edition.try_lock_for(self.cluster.lease().max(PROMPTLY));
        let mut edition = edition.ok_or_else(|| Failure::not_now("it is copying the catalog"))?;
        let map = self.cluster.map_at(1)?;
        match map.catalog.owner == self.cluster.node.id() {
            true => self.inherit(&map, &mut edition)?,
            false => self.follow(&map, &mut edition)?,
        }
        if self.tenants.note_caught_up() {
            URL_NAMES.into_iter().for_each(|(name, _)| self.mend_url(name));
        }
        Ok(())
    }
}
