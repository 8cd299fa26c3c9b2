//! From a config to a running server, and its stop.
//!
//! `plan.rs` checks the config, `bound.rs` takes the addresses and the folder, and `running.rs` starts
//! the threads. On a node, `supervisor.rs` starts them again after a takeover.

mod bound;
mod config;
mod data_folder;
mod error;
mod plan;
mod running;
mod server;
mod supervisor;
pub mod tls;

pub use self::bound::Bound;
pub use self::config::{Config, Durability};
pub use self::data_folder::{DataFolder, Note, STORE_FOLDER, TOKEN_WISH_FILE, is_served};
pub use self::error::StartError;
pub use self::server::{Server, Stopper};
pub use self::tls::{Certificates, TlsFiles};
