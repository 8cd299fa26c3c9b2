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

mod batch;
mod control;
mod data_folder;
mod operation;
mod prepare;
mod server;
mod service;
mod sessions;
mod tenants;
mod transact;

pub use server::{Config, Server, StartError};
