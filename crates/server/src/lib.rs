//! The Tenon server: the store, the runtime and the workers, wired together.
//!
//! The files beside this one are the request path, which `service.rs` begins. Each folder is something
//! that it draws on, or that runs on other threads.
//!
//! ```no_run
//! use tenon_server::{Config, Server};
//!
//! let server = Server::start(Config::new("tenon-data"))?;
//! println!("serving at {}", server.address());
//! # Ok::<(), tenon_server::StartError>(())
//! ```
#![forbid(unsafe_code)]

mod batch;
mod calls;
mod catalog;
mod cluster;
mod codec;
mod control;
mod door;
mod lifecycle;
mod meter;
mod monitor;
mod native;
mod operation;
mod peer;
mod pending;
mod prepare;
mod rack;
mod relay;
mod service;
mod sessions;
mod tenants;
mod transact;

pub use cluster::{ClusterConfig, JoinError};
pub use lifecycle::{
    Bound, Config, Durability, STORE_FOLDER, Server, StartError, Stopper, TOKEN_WISH_FILE,
    TlsFiles, is_served,
};
pub use rack::RackConfig;
pub use tenants::{SavedTenant, saved_tenants};
pub use tenon_dpdk::Error as DpdkError;
pub use tenon_runtime::SavedExtension;
