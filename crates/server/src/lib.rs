//! The Tenon server: the store, the runtime and the workers, wired together.
//!
//! ```no_run
//! use tenon_server::{Config, Server};
//!
//! let server = Server::start(Config::new("tenon-data"))?;
//! println!("serving at {}", server.address());
//! # Ok::<(), tenon_server::StartError>(())
//! ```
#![forbid(unsafe_code)]

mod account;
mod backup;
mod batch;
mod calls;
mod cancels;
mod catalog;
mod cluster;
mod codec;
mod commands;
mod config;
mod control;
mod control_threads;
mod data_folder;
mod deeds;
mod door;
mod grant;
mod meter;
mod monitor;
mod native;
mod operation;
mod peer;
mod pending;
mod prepare;
mod queue;
mod rack;
mod remote;
mod roster;
mod running;
mod saved;
mod server;
mod service;
mod sessions;
mod slow;
mod start_error;
mod supervisor;
mod tenants;
mod tls;
mod transact;

pub use cluster::{ClusterConfig, JoinError};
pub use config::{Config, Durability};
pub use data_folder::{STORE_FOLDER, TOKEN_WISH_FILE, is_served};
pub use rack::RackConfig;
pub use saved::{SavedTenant, saved_tenants};
pub use server::{Bound, Server, Stopper};
pub use start_error::StartError;
pub use tenon_dpdk::Error as DpdkError;
pub use tenon_runtime::SavedExtension;
pub use tls::TlsFiles;
