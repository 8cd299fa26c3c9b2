//! The map: who is in the cluster, and who owns what. Each change replaces it whole, on the condition
//! that it has not changed since it was read.

mod members;
mod moves;
mod pages;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenon_slot::Slots;
use tenon_store::TenantId;
use tenon_store::engine::Parts;

/// Names a store for good. A node that has been taken over comes back with a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StoreId(pub u64);

impl fmt::Display for StoreId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Names a lease of the [`Registry`](crate::Registry). One that has ended never holds again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LeaseId(pub i64);

/// One state of a cluster. It holds secrets.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Map {
    /// Rises by one with each change.
    pub revision: u64,
    /// The key of every member's hashes.
    pub secret: [u8; 16],
    /// What the first node has left for the others, such as the key by which they know each other.
    pub charter: Vec<u8>,
    /// Whether the stores have disks, and so backups.
    pub is_durable: bool,
    /// The revision at which slots last changed their owner.
    pub moved_at: u64,
    /// No tenant has had this id, or a later one.
    pub next_tenant: u32,
    /// Every store, with those that have been taken over and are still needed.
    pub members: BTreeMap<StoreId, Member>,
    /// Who may change tenants, tokens and extensions.
    pub catalog: Catalog,
    /// Every tenant but the reserved one. They lie on [pages](Self::to_pages) of their own.
    #[serde(skip)]
    pub tenants: BTreeMap<TenantId, Arc<Placement>>,
}

/// A node's name and addresses, each as `HOST:PORT`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    /// No two running nodes have the same.
    pub name: String,
    /// For clients.
    pub address: String,
    /// For other nodes.
    pub peer_address: String,
    /// For Redis clients.
    pub door_address: Option<String>,
    /// The nodes with the same rack read each other's memory.
    pub rack: Option<String>,
}

/// One store, and the node that has or had it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// The node.
    pub card: Card,
    /// Its present lease.
    pub lease: LeaseId,
    /// How long its lease, and a promise of its backup's, lasts.
    pub lease_time: Duration,
    /// Whether that lease is known to have ended. It is not stored.
    #[serde(skip)]
    pub is_lapsed: bool,
    /// Changes whenever it gains or loses slots. Never 0, nor the highest.
    pub view: u32,
    /// Only the member itself changes this.
    pub backup: Option<Backup>,
    /// A node that is being prepared to be its next backup.
    pub next_backup: Option<String>,
    /// Whether it is to own nothing and be nobody's backup.
    pub is_draining: bool,
    /// Once it has been taken over: the node that serves its copy to those who own its slots now.
    pub host: Option<String>,
}

/// The node that has a copy of a store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backup {
    /// Its name.
    pub node: String,
    /// The revision at which it was chosen.
    pub since: u64,
    /// Whether the copy has all that was ever acknowledged, so that it may take over.
    pub is_whole: bool,
}

/// Every store has a copy of the reserved tenant, and one of them is the original.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Catalog {
    /// The store with the original.
    pub owner: StoreId,
    /// If the owner has yet to copy it from here, and may change nothing until it has cleared this.
    pub source: Option<StoreId>,
    /// The revision at which it became the owner.
    pub since: u64,
}

/// Where one tenant is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    /// Whether its slots may lie apart.
    pub is_spread: bool,
    /// Each slot is in one of them.
    pub holdings: Vec<Holding>,
}

/// Slots of one tenant that have the same owner and the same past.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holding {
    /// The slots.
    pub slots: Slots,
    /// The only store that serves them.
    pub owner: StoreId,
    /// While they move: the stores on whose logs the owner's depends. It is among them if it has
    /// records from an earlier time as their owner.
    pub sources: BTreeSet<StoreId>,
    /// While they move: the revision at which that began, and else 0.
    pub since: u64,
    /// While they move: to whom cancelling gives them back.
    pub origin: Option<StoreId>,
    /// The stores that have yet to drop their records, each since a revision. None of them serves
    /// the slots again before it has.
    pub leftovers: BTreeMap<StoreId, u64>,
}

/// Holdings that move together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    /// Their owner.
    pub target: StoreId,
    /// The revision at which they began to.
    pub since: u64,
    /// As in a [`Holding`].
    pub sources: BTreeSet<StoreId>,
    /// Their slots.
    pub parts: Parts,
}

impl Card {
    /// Whether the two are in one rack.
    pub fn is_in_rack_of(&self, other: &Self) -> bool {
        self.rack.is_some() && self.rack == other.rack
    }
}

impl Member {
    /// Whether its node is thought to run, with this store.
    pub fn is_live(&self) -> bool {
        self.host.is_none() && !self.is_lapsed
    }
}

impl Holding {
    /// Whether its owner still depends on other logs.
    pub fn is_moving(&self) -> bool {
        self.since != 0
    }

    /// Whether `store` serves the slots.
    pub fn is_served_by(&self, store: StoreId) -> bool {
        self.owner == store && !self.leftovers.contains_key(&store)
    }

    /// Whether `store` may have records of the slots that it does not serve.
    pub fn has_strays_in(&self, store: StoreId) -> bool {
        self.leftovers.contains_key(&store)
            || (self.owner != store && self.sources.contains(&store))
    }
}

impl Placement {
    /// The slots that `store` owns.
    pub fn slots_of(&self, store: StoreId) -> Slots {
        self.slots_where(|holding| holding.owner == store)
    }

    /// The slots of the holdings that pass.
    pub fn slots_where(&self, passes: impl Fn(&Holding) -> bool) -> Slots {
        self.holdings.iter().filter(|it| passes(it)).map(|holding| &holding.slots).collect()
    }
}

impl Map {
    /// Each holding, with its tenant.
    pub fn holdings(&self) -> impl Iterator<Item = (TenantId, &Holding)> {
        self.tenants
            .iter()
            .flat_map(|(id, placement)| placement.holdings.iter().map(|it| (*id, it)))
    }
}

impl fmt::Debug for Map {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Map").field("revision", &self.revision))
            .field("members", &self.members)
            .field("catalog", &self.catalog)
            .field("tenants", &self.tenants)
            .finish_non_exhaustive()
    }
}
