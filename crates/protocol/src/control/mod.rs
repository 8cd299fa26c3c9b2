//! Control requests: signing in, tenants, extensions and backups. They travel as postcard.
//!
//! ```text
//! 0         2    6
//! | session | id | a Command ...
//! ```
//!
//! The reply is a bytes value that holds, as postcard, the type that each [`Command`] names.

mod answers;

use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::answers::{
    Backup, BackupBytes, BackupId, DatagramCounts, ExtensionInfo, FunctionInfo, LogLine, Party,
    Pushed, ServerInfo, Source, SourceInfo, Standing, Stillness, TenantInfo, WorkerInfo,
};
use crate::frame::{self, Kind, View};
use crate::reader::Reader;
use crate::{Error, QuotaChanges, Quotas, RequestId, Session, Sink, Slots, ValueReader, reply};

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
