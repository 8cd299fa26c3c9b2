//! What commands answer with.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Quotas};

/// Who has done something to a tenant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Party {
    /// The tenant itself.
    Tenant,
    /// The operator.
    Operator,
}

impl Party {
    /// What a caller of an extension that this party has disabled is told.
    pub fn refusal(self, extension: &str) -> Error {
        let message =
            format!("extension {extension:?} is disabled until {self} runs `tenon ext enable`");
        Error::new(ErrorKind::Unavailable, message)
    }
}

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Tenant { "the tenant" } else { "the operator" })
    }
}

/// What a tenant is kept from doing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    /// Whether all its requests are refused.
    pub is_suspended: bool,
    /// The names under which no extension can be called, and who has disabled each.
    pub disabled: BTreeMap<String, Party>,
}

/// The present version of one tenant's extension.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceInfo {
    /// The tenant.
    pub tenant: String,
    /// The extension.
    pub name: String,
    /// Its version.
    pub version: u64,
    /// It is the same for all that have the same [`Source`].
    pub digest: [u8; 32],
}

/// An extension as it was pushed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    /// The name that diagnostics and panics cite.
    pub file_name: String,
    /// Its Rust source.
    pub text: String,
}

/// Names a snapshot. It is random, so that a server that has restarted takes it for no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BackupId(pub u64);

/// A snapshot that the server holds for a backup.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backup {
    /// Its name in later commands.
    pub id: BackupId,
    /// The names and sizes in bytes of its objects. The last is the manifest, which must be stored
    /// after all the others.
    pub objects: Vec<(String, u64)>,
    /// In a cluster, the node that has taken it.
    pub node: Option<String>,
    /// What the snapshots of all its nodes must have in common.
    pub cluster: Option<Stillness>,
}

/// A time in which no slot moves.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stillness {
    /// The map's revision when it began.
    pub since: u64,
    /// The name and the address of each node that has any records, first the one with the catalog.
    pub nodes: Vec<(String, String)>,
}

/// The contents of one object of a [`Backup`].
pub type BackupBytes = Bytes;

/// A tenant, what it uses and what it may use. Counts are since the server started. In a
/// cluster they are sums over the nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TenantInfo {
    /// Its name.
    pub name: String,
    /// Its records, with expired ones that the cleaner has not reached.
    pub records: u64,
    /// The bytes that those records take in the heap, with those of its extensions.
    pub stored_bytes: u64,
    /// How many extensions it has.
    pub extensions: u64,
    /// The connections on which it signed in first.
    pub connections: u64,
    /// Its calls that have begun and not ended.
    pub calls: u64,
    /// The memory of its requests that have begun and not ended.
    pub memory_bytes: u64,
    /// The requests that it has made.
    pub requests: u64,
    /// How many of those were refused for its rate.
    pub throttled_requests: u64,
    /// Its calls that were ended at a limit on time, memory or stack.
    pub killed_calls: u64,
    /// Whether such a call has cut its weight to a tenth, for now.
    pub is_penalized: bool,
    /// The workers' time that it has used, in microseconds.
    pub cpu_time_us: u64,
    /// The quotas that the operator has set.
    pub quotas: Quotas,
    /// The limits in force now, defaults included. What is missing has none.
    pub limits: Quotas,
    /// Whether it is suspended, and which of its extensions are disabled.
    pub standing: Standing,
    /// When the token before its present one stops working, in milliseconds since the Unix epoch.
    pub old_token_until_ms: Option<u64>,
    /// Whether it may lie on several nodes, so that each request may touch one slot only.
    pub is_spread: bool,
    /// Whether the counts may be too low, since its records are moving or a node that has some has
    /// not answered.
    pub is_partial: bool,
}

/// An extension that can be called.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExtensionInfo {
    /// Its name.
    pub name: String,
    /// The one that is called. Each push makes a higher one, from 1 on.
    pub version: u64,
    /// All that are kept, and so can be put back.
    pub kept_versions: Vec<u64>,
    /// Its functions, in the order of the source.
    pub functions: Vec<FunctionInfo>,
    /// Who has disabled it, if anyone has.
    pub disabled_by: Option<Party>,
}

/// A function that can be called. Its counts are since its version was put in force, or the server
/// started.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FunctionInfo {
    /// Its name.
    pub name: String,
    /// Its parameters after `db`, and its result: `(key: &[u8]) -> Option<ReadBuf>`.
    pub signature: String,
    /// The first line of its doc comment.
    pub doc: String,
    /// The calls that have begun.
    pub calls: u64,
    /// Those that ended with an error of any kind.
    pub errors: u64,
    /// The time that they have run, in microseconds. After the first few, a sample stands for the rest.
    pub cpu_time_us: u64,
}

/// The outcome of a push.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pushed {
    /// The extension as it now is.
    pub extension: ExtensionInfo,
    /// The compiler's warnings, rendered; empty if there are none.
    pub warnings: String,
}

/// A line of an extension's log: what it passed to `db.log`, or a panic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogLine {
    /// One more than that of the line before.
    pub number: u64,
    /// When the call ended, in milliseconds since the Unix epoch.
    pub at_ms: u64,
    /// The function that was called.
    pub function: String,
    /// The tenant's text, which may hold control characters.
    pub text: String,
}

/// The server's workers and memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServerInfo {
    /// The memory that the heap and the indexes hold.
    pub store_bytes: u64,
    /// What each worker has done since the start.
    pub workers: Vec<WorkerInfo>,
}

/// What one worker has done.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkerInfo {
    /// The time slices that it has run, stolen ones included.
    pub slices: u64,
    /// The tasks that it took from other workers.
    pub stolen: u64,
    /// The time that it has spent on requests, in microseconds.
    pub busy_us: u64,
    /// What it has done with datagrams.
    pub datagrams: DatagramCounts,
}

/// One worker's datagrams.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DatagramCounts {
    /// All that it has read.
    pub received: u64,
    /// Those of them that were malformed, forged, replayed or for no open channel.
    pub rejected: u64,
    /// Those of them that it took from another worker's queue.
    pub stolen: u64,
    /// All that it has sent.
    pub sent: u64,
    /// Those of them that repeated replies.
    pub resent: u64,
}
