//! What a cluster tells its operator: its nodes, where tenants are, what moves, and the load.

use serde::{Deserialize, Serialize};
use tenon_slot::Slots;

/// A cluster, as one of its nodes sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// That of the map.
    pub revision: u64,
    /// The node that carries out changes of tenants, tokens and extensions.
    pub catalog_owner: String,
    /// By name. A node that came back after it was taken over is there twice for a while.
    pub nodes: Vec<NodeStatus>,
    /// The moves under way.
    pub moves: Vec<MoveStatus>,
    /// Where the tenants are that were asked about.
    pub holdings: Vec<HoldingStatus>,
}

/// One node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeStatus {
    /// Its name.
    pub name: String,
    /// Where clients find it.
    pub address: String,
    /// Its rack, if it is in one.
    pub rack: Option<String>,
    /// Whether it runs.
    pub state: NodeState,
    /// The node that has taken it over, if any has.
    pub taken_over_by: Option<String>,
    /// Whether it is to own nothing and be nobody's backup.
    pub is_draining: bool,
    /// Whether anything would be lost with its store.
    pub is_needed: bool,
    /// Changes whenever it gains or loses slots.
    pub view: u32,
    /// The node that has a copy of its store.
    pub backup: Option<String>,
    /// Whether that copy has all that was acknowledged, so that the backup can take over.
    pub is_backup_whole: bool,
    /// How many tenants it owns slots of.
    pub tenants: u64,
    /// What it has and does, if it has answered.
    pub usage: Option<NodeUse>,
}

/// Whether a node runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeState {
    /// It serves.
    Up,
    /// It answers other nodes, but serves nothing until it reaches etcd or its backup.
    Waiting,
    /// It has its lease, and has not answered.
    Silent,
    /// Its lease has ended.
    Down,
    /// Its backup has taken over what it had.
    TakenOver,
}

/// What a node has and does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeUse {
    /// Its records, with those that have moved away and are yet to be dropped.
    pub records: u64,
    /// The bytes that they take.
    pub stored_bytes: u64,
    /// At most how many more bytes it can hold, unless a shared tier takes any number.
    pub free_bytes: Option<u64>,
    /// At most how many more records its memory can index.
    pub free_records: u64,
    /// Its workers.
    pub workers: u64,
    /// The part of their time that went into requests, in about the last second.
    pub busy_percent: u64,
    /// The requests in that time.
    pub requests_per_sec: u64,
    /// Its part in a rack, if it is in one.
    pub rack: Option<RackUse>,
}

/// Slots that move to one node together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MoveStatus {
    /// Each tenant, and its slots.
    pub parts: Vec<(String, Slots)>,
    /// The nodes that the records come from.
    pub from: Vec<String>,
    /// The node that owns the slots already.
    pub to: String,
    /// How far it has come.
    pub phase: MovePhase,
    /// About how many records there are.
    pub all_records: u64,
    /// How many of them have come.
    pub records: u64,
    /// The bytes that they took on the way.
    pub bytes: u64,
    /// The keys that requests have had to wait for.
    pub priority_keys: u64,
    /// Why it is held up, if it is.
    pub trouble: Option<String>,
}

/// How far a move has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MovePhase {
    /// The target waits for its sources to stop serving.
    Opening,
    /// It serves, and records are on their way.
    Pulling,
    /// It has them all, and makes them durable.
    Saving,
}

/// Some slots of a tenant, and their owner.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HoldingStatus {
    /// The tenant.
    pub tenant: String,
    /// The slots.
    pub slots: Slots,
    /// The node that owns them.
    pub node: String,
    /// Whether their records are on their way, or a running node has yet to drop its old ones.
    pub is_moving: bool,
}

/// The work that one node was seen to do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeLoad {
    /// Its name.
    pub name: String,
    /// Its workers.
    pub workers: u64,
    /// For how long it was watched, in microseconds.
    pub time_us: u64,
    /// The tenants that it owns slots of.
    pub tenants: Vec<TenantLoad>,
}

/// The work that one node was seen to do for one tenant.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TenantLoad {
    /// Its name.
    pub name: String,
    /// Whether its slots may lie apart.
    pub is_spread: bool,
    /// Those that the node owns.
    pub slots: Slots,
    /// The workers' time that it used, in microseconds.
    pub cpu_time_us: u64,
    /// The bytes of its records there.
    pub stored_bytes: u64,
    /// If it is spread: the numbers of the slots that a sample of its requests used, rising, and
    /// how often each.
    pub uses: Vec<(u16, u32)>,
}

/// What a node's metrics say of its part in a cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterUse {
    /// That of the map by which it serves.
    pub revision: u64,
    /// Its view, unless it may not serve.
    pub view: Option<u32>,
    /// Whether its backup can take over.
    pub is_backup_whole: bool,
    /// The nodes that have not been taken over.
    pub nodes: u64,
    /// Those of them whose lease has ended.
    pub down_nodes: u64,
    /// The moves to this node.
    pub moves: u64,
    /// Those of them whose last attempt has failed.
    pub held_up_moves: u64,
    /// About how many records they have yet to bring.
    pub awaited_records: u64,
    /// The keys that requests have had to wait for in them.
    pub priority_keys: u64,
    /// Its part in a rack, if it is in one.
    pub rack: Option<RackUse>,
}

/// What a node does for its rack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RackUse {
    /// The other nodes whose memory it can read.
    pub peers: u64,
    /// How many of a thousand of the rack's gets it should be sent.
    pub share_per_mille: u32,
    /// The gets that it has answered from their memory.
    pub peer_gets: u64,
    /// The gets that it has had to leave to their owners.
    pub declined_gets: u64,
}
