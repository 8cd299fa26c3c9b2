//! The async and [blocking] clients for Tenon.
//!
//! ```no_run
//! # async fn example() -> tenon_client::Result<()> {
//! let client = tenon_client::Client::connect("tenon://shop:TOKEN@127.0.0.1:7411").await?;
//! client.put("greeting", "hello").await?;
//! let left = client.call::<u64>("bank.transfer", ("alice", "bob", 25)).await?;
//! # Ok(()) }
//! ```
//!
//! In a cluster the URL may name any node: the client finds the others, and follows records that move.
//! A `tenons://` URL connects with TLS; see [`Options::tls_ca`].
//!
//! Clone a [`Client`] into as many tasks as you like: requests that are made together travel in
//! one batch. A lost connection is made again, and a request is resent only if it is known not to
//! have run or is safe to repeat. Otherwise it fails with [`ErrorKind::OutcomeUnknown`].
#![forbid(unsafe_code)]

mod admin;
mod backoff;
pub mod blocking;
mod client;
mod commands;
mod connection;
mod message;
mod operations;
mod options;
mod pages;
mod pipeline;
mod routing;
mod scan;
mod tls;
mod transaction;

pub use client::Client;
pub use operations::{PutOptions, Record};
pub use options::Options;
pub use pages::Page;
pub use pipeline::{Handle, Pipeline, Replies};
pub use scan::{Entry, Scan};
pub use tenon_protocol::control::{
    Backup, BackupId, ExtensionInfo, FunctionInfo, LogLine, OPERATOR, Party, Pushed, ServerInfo,
    Source, SourceInfo, Standing, TenantInfo, Token, WorkerInfo,
};
pub use tenon_protocol::{
    Arg, Error, ErrorKind, Expiry, FromValue, IntoArgs, Quota, QuotaChanges, Quotas, Route, Routes,
    Slot, Slots, Table, Typed, Url, Value, ValueReader, cluster, limits, monitor,
};
#[doc(hidden)]
pub use tls::Tls;
pub use transaction::Transaction;

/// The outcome of a request.
pub type Result<T, E = Error> = std::result::Result<T, E>;
