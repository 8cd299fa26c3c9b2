//! Tenon's wire protocol: frames, requests and replies, with no I/O.
//!
//! A client sends [`frame`]s that hold a batch of [`Request`]s or one [`control`] request. The
//! server answers with frames of [`reply`]s, each a [`Value`] or an [`Error`] under its request's
//! id. `docs/protocol.md` gives the bytes.
//!
//! ```
//! use tenon_protocol::{Operation, Request, RequestId, Session, Table};
//!
//! let operation = Operation::Get { table: Table::DEFAULT, key: b"greeting" };
//! let request = Request { id: RequestId(1), session: Session(0), operation };
//! let mut batch = Vec::new();
//! request.encode(&mut batch);
//! assert_eq!(Request::decode(&mut &batch[..])?, request);
//! # Ok::<(), tenon_protocol::Error>(())
//! ```
#![forbid(unsafe_code)]

mod args;
pub mod cluster;
pub mod control;
pub mod datagram;
mod error;
pub mod frame;
pub mod limits;
pub mod monitor;
mod quota;
mod reader;
pub mod reply;
mod request;
mod routes;
pub mod shares;
mod typed;
mod url;
mod value;

pub use args::{Arg, IntoArgs};
pub use error::{Error, ErrorKind};
pub use quota::{Quota, QuotaChanges, Quotas};
pub use request::{Expiry, Manner, Operation, Request, RequestId, Session, Step, Steps};
pub use routes::{RackShare, Route, Routes};
pub use tenon_sdk::Table;
pub use tenon_sdk::wire::{List, Sink, tag};
pub use tenon_slot::{Slot, Slots};
pub use typed::Typed;
pub use url::Url;
pub use value::{FromValue, Piece, Value, ValueReader};
