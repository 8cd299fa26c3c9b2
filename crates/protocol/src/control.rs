//! Control requests: signing in, tenants, extensions and backups. They travel as postcard.
//!
//! ```text
//! 0         2    6
//! | session | id | a Command ...
//! ```
//!
//! The reply is a bytes value that holds, as postcard, the type that each [`Command`] names.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::frame::{self, Kind, View};
use crate::reader::Reader;
use crate::{
    Error, ErrorKind, QuotaChanges, Quotas, RequestId, Session, Sink, Slots, ValueReader, reply,
};

/// The name under which the operator signs in. No tenant can have it.
pub const OPERATOR: &str = "admin";

/// A secret that signs its holder in. `Debug` does not show it.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Token(pub String);

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// What a control request asks for. New commands go at the end: the position is the opcode.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Command {
    /// Binds the request's session to a tenant, or to the [`OPERATOR`], before any later frame
    /// runs. A failure leaves the session unbound and the connection open. Answers `()`.
    SignIn { name: String, token: Token },
    /// For the operator. A tenant that `is_spread` may lie on several nodes, so each of its requests
    /// may touch one slot only. Answers the new tenant's [`Token`].
    CreateTenant { name: String, quotas: Quotas, is_spread: bool },
    /// For the operator. Answers `Vec<TenantInfo>`, by name.
    ListTenants,
    /// For the operator, or the tenant itself. Answers [`TenantInfo`].
    ShowTenant { name: String },
    /// For the operator. The old token and its sessions stop working after `grace_ms`, and one
    /// before it at once. Answers the new [`Token`].
    RotateToken { name: String, grace_ms: u64 },
    /// For the operator. Removes the tenant with its records and extensions. Answers `()`.
    DeleteTenant { name: String },
    /// Builds `source` and makes it the extension `name`. Diagnostics and panics cite
    /// `file_name`. Answers [`Pushed`].
    Push { name: String, file_name: String, source: String },
    /// Answers `Vec<ExtensionInfo>`, by name. The operator names the tenant.
    ListExtensions { tenant: Option<String> },
    /// Answers the lines that an extension's log has from the one numbered `from` on, as
    /// `Vec<LogLine>`, oldest first.
    ExtensionLogs { name: String, from: u64 },
    /// Answers `()`.
    RemoveExtension { name: String },
    /// For the operator. Answers [`ServerInfo`].
    ShowServer,
    /// For the operator. Takes a snapshot of the store, which the server keeps until it is ended
    /// or has gone unused for a minute. Answers [`Backup`].
    BeginBackup,
    /// For the operator. Answers [`BackupBytes`].
    ReadBackup { backup: BackupId, object: String },
    /// For the operator. Releases the snapshot, if the server still has it. Answers `()`.
    EndBackup { backup: BackupId },
    /// For the operator. Makes the token with this SHA-256 hash the tenant's, in place of the one
    /// that it has. Answers `()`.
    SetTokenHash { name: String, hash: [u8; 32] },
    /// For the operator. Changes quotas, all or none, with effect at once. Answers [`TenantInfo`].
    UpdateTenant { name: String, changes: QuotaChanges },
    /// Puts a kept version of an extension back: this one, or else the one before the present.
    /// Answers [`ExtensionInfo`].
    RollBackExtension { name: String, version: Option<u64> },
    /// Ends the call of an earlier request on this connection, if it has waited or when it does.
    /// That request is then answered with an error. This one is never answered.
    Cancel { request: u32 },
    /// For the operator. Suspends a tenant, or resumes it. Answers `()`.
    SetSuspended { name: String, is_suspended: bool },
    /// Disables an extension, or enables it. The operator names the tenant. Answers `()`.
    SetDisabled { tenant: Option<String>, name: String, is_disabled: bool },
    /// For the operator. Replaces a tenant's standing whole, as a restore does. Answers `()`.
    SetStanding { name: String, standing: Standing },
    /// Answers the [`CallList`](crate::monitor::CallList) of the tenant that asks. The operator
    /// gets that of `tenant`, or of all.
    ListCalls { tenant: Option<String> },
    /// Ends a call of the tenant that asks, or of any for the operator. After success it is sure to
    /// change nothing. Answers its [`CallInfo`](crate::monitor::CallInfo).
    KillCall { id: u64 },
    /// Answers a `Vec` of [`SlowCall`](crate::monitor::SlowCall)s, oldest first, of the same tenants
    /// as `ListCalls`.
    SlowCalls { tenant: Option<String> },
    /// For the operator. Its old token and sessions stop working. Answers the new [`Token`].
    RotateOperatorToken,
    /// For the operator. Reads the TLS certificate and key again. Answers `()`.
    ReloadCertificates,
    /// For the operator. Answers a [`Sample`](crate::monitor::Sample), with the functions of the
    /// first 64 tenants in `functions_of`.
    TakeSample { functions_of: Vec<String> },
    /// For the operator. Answers `Vec<SourceInfo>` for some of the tenants whose names come after
    /// `after`, in order. An empty answer is the last.
    ListSources { after: String },
    /// For the operator. Answers the [`Source`] with this digest, if the tenant has it in force.
    ReadSource { tenant: String, digest: [u8; 32] },
    /// Answers the [`Routes`](crate::Routes) of the tenant that asks. The operator gets the nodes, with no slots.
    ShowRoutes,
    /// For the operator. Answers the cluster's [`Status`](crate::cluster::Status), with where the
    /// tenants in `holdings_of` are.
    ShowCluster { holdings_of: Vec<String> },
    /// For the operator. Makes the node `to` the owner of a tenant, or of some slots of a spread one.
    /// The records follow. Answers the map's revision, as `u64`.
    Migrate { tenant: String, slots: Option<Slots>, to: String },
    /// For the operator. Gives the moving slots of one tenant, or of all, back. Answers each tenant
    /// and its slots, as `Vec<(String, Slots)>`.
    CancelMoves { tenant: Option<String> },
    /// For the operator. Gives all that a node owns to the others and nothing more to it, or lets it
    /// be given slots again. Answers the map's revision, as `u64`.
    SetDraining { node: String, is_draining: bool },
    /// For the operator. Takes a node that no longer runs out of the cluster. Answers `()`.
    ForgetNode { node: String, may_lose_data: bool },
    /// For the operator. Watches every running node for up to 5 s. Answers a `Vec` of
    /// [`NodeLoad`](crate::cluster::NodeLoad)s.
    MeasureLoad { time_ms: u64 },
    /// Gives a connection that has signed in its one datagram channel. Answers an
    /// [`Offer`](crate::datagram::Offer).
    OpenChannel,
    /// Answers a `Vec` of the [`RackShare`](crate::RackShare)s in the rack of the node that is asked. It
    /// is empty if the asker's gets should go to their owners.
    ShowRack,
}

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

/// One command, for one session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// The id that the reply will carry.
    pub id: RequestId,
    /// Who asks.
    pub session: Session,
    /// What is asked for.
    pub command: Command,
}

impl Request {
    /// Appends the request to `out` as a whole frame.
    pub fn encode_frame(&self, out: &mut Vec<u8>) {
        let frame = frame::begin(out, Kind::Control, View::ANY);
        out.write(&self.session.0.to_le_bytes());
        out.write(&self.id.0.to_le_bytes());
        out.write(&to_postcard(&self.command));
        frame.finish(out);
    }

    /// Reads the body of a control frame.
    pub fn decode(body: &[u8]) -> Result<Self, Error> {
        let read = |mut input: Reader| {
            let session = Session(u16::from_le_bytes(input.array()?));
            let id = RequestId(input.u32()?);
            Some(Self { id, session, command: postcard::from_bytes(input.0).ok()? })
        };
        read(Reader(body)).ok_or_else(|| Error::malformed("control request"))
    }
}

/// Appends a whole reply that carries a command's answer.
pub fn encode_answer(out: &mut Vec<u8>, id: RequestId, answer: &impl Serialize) {
    reply::encode_bytes(out, id, Some(&to_postcard(answer)));
}

/// Reads a command's answer from the encoded value of its reply.
pub fn decode_answer<T: DeserializeOwned>(encoded: &[u8]) -> Result<T, Error> {
    let bytes = ValueReader::new(encoded).bytes()?;
    postcard::from_bytes(bytes).map_err(|_| Error::malformed("control answer"))
}

fn to_postcard(message: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(message).expect("control messages have known lengths")
}
