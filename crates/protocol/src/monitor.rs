//! What a server tells of its work: the calls under way, the slow ones, and its counters.

use serde::{Deserialize, Serialize};

use crate::cluster::ClusterUse;
use crate::control::WorkerInfo;

/// The upper bounds of the latency histogram's buckets, in microseconds. One more has no bound.
pub const LATENCY_BOUNDS_US: [u64; 19] = [
    10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000,
    500_000, 1_000_000, 2_500_000, 5_000_000, 10_000_000,
];

/// The calls that have outlasted their first time slice, and have not ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallList {
    /// At most 1,000: those that do not wait come first, and then the oldest.
    pub calls: Vec<CallInfo>,
    /// How many there are in all.
    pub total: u64,
}

/// A call that has not ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallInfo {
    /// Names it among the calls of its tenant, until the server stops.
    pub id: u64,
    /// Its tenant.
    pub tenant: String,
    /// As `extension.function`.
    pub function: String,
    /// The time since its request came, in microseconds.
    pub age_us: u64,
    /// The workers' time that it has used, in microseconds.
    pub cpu_time_us: u64,
    /// What it is doing.
    pub state: CallState,
}

/// What a call is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallState {
    /// It takes turns on a worker.
    Running,
    /// It needs a cold record, room to write, or a key that another transaction has reserved.
    Blocked,
    /// Its function has called `db.wait`.
    Waiting,
}

/// A call that has used more of the workers' time than the server's threshold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlowCall {
    /// When it ended, in milliseconds since the Unix epoch.
    pub at_ms: u64,
    /// Its tenant.
    pub tenant: String,
    /// As `extension.function`.
    pub function: String,
    /// The time from its request to its end, in microseconds.
    pub age_us: u64,
    /// The workers' time that it used, in microseconds.
    pub cpu_time_us: u64,
    /// `ok`, the [name](crate::ErrorKind::name) of its error's kind, or `dropped` if it was ended
    /// between two slices for another reason, such as a lost connection.
    pub outcome: String,
}

/// A server's counters and gauges at one time. Counters are since it started.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    /// When the server started, in milliseconds since the Unix epoch.
    pub started_ms: u64,
    /// The time since, in microseconds.
    pub uptime_us: u64,
    /// The requests that have been answered, in the buckets of [`LATENCY_BOUNDS_US`].
    pub latencies: Vec<u64>,
    /// The sum of their latencies, in microseconds.
    pub latency_sum_us: u64,
    /// The requests and sign-ins that failed, under the name of each kind.
    pub errors: Vec<(String, u64)>,
    /// What each worker has done.
    pub workers: Vec<WorkerInfo>,
    /// What memory holds.
    pub memory: MemoryUse,
    /// What the disk holds, unless durability is off.
    pub disk: Option<DiskUse>,
    /// The traffic of the shared tier, if there is one.
    pub shared_tier: Option<TierUse>,
    /// The pushes.
    pub builds: Builds,
    /// The calls that the slow-call log has taken.
    pub slow_calls: u64,
    /// Every tenant, by name.
    pub tenants: Vec<TenantUse>,
    /// The functions that have been called, of the tenants that were asked about.
    pub functions: Vec<FunctionUse>,
    /// Its part in a cluster, if it is in one.
    pub cluster: Option<ClusterUse>,
}

/// A server's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryUse {
    /// The most that the process may take.
    pub limit_bytes: u64,
    /// What it has in memory.
    pub resident_bytes: u64,
    /// The part that records and indexes take, garbage included.
    pub store_bytes: u64,
}

/// The disk of a server's data folder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskUse {
    /// What the store takes, with the room that it has reserved.
    pub used_bytes: u64,
    /// What the file system has left.
    pub free_bytes: u64,
}

/// What has gone to and come from a shared tier.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TierUse {
    /// The bytes that were uploaded.
    pub written_bytes: u64,
    /// The bytes that were downloaded.
    pub read_bytes: u64,
    /// The operations that failed.
    pub errors: u64,
}

/// The pushes that a server has taken up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Builds {
    /// Those under way.
    pub running: u64,
    /// Those that were put in force.
    pub accepted: u64,
    /// Those whose source was refused.
    pub refused: u64,
    /// Those that failed for another reason, such as a quota or no `rustc`.
    pub failed: u64,
    /// The time that those which have ended took, in microseconds.
    pub time_us: u64,
    /// The libraries that are loaded.
    pub loaded_libraries: u64,
}

/// The main things that a tenant uses. [`TenantInfo`](crate::control::TenantInfo) describes them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "they are the fields of `TenantInfo`")]
pub struct TenantUse {
    /// Tells it from an earlier tenant of the same name.
    pub id: u32,
    pub name: String,
    pub is_suspended: bool,
    pub requests: u64,
    pub throttled_requests: u64,
    pub cpu_time_us: u64,
    pub records: u64,
    pub stored_bytes: u64,
    pub connections: u64,
    pub calls: u64,
}

/// What a function's calls have come to, as in [`FunctionInfo`](crate::control::FunctionInfo).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "they are the fields of `FunctionInfo`")]
pub struct FunctionUse {
    /// Its tenant.
    pub tenant: String,
    /// As `extension.function`.
    pub function: String,
    pub calls: u64,
    pub errors: u64,
    pub cpu_time_us: u64,
}
