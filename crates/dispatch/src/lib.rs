//! Tenon's per-core workers: connections, steering, fair queues and stealing.
//!
//! Each pinned worker runs one loop: receive frames, run tasks, send replies. A [`Service`] gives the
//! frames their meaning. A connection is read by one worker, its tenant's home, but any worker may
//! run its tasks and write its replies.
//!
//! ```
//! use std::{io, net::TcpListener, thread};
//! use tenon_dispatch::{Pool, Service, Settings, Stats, Wire};
//!
//! /// Serves with one worker a core, until the pool is dropped.
//! fn serve<S: Service>(service: S, listener: TcpListener) -> io::Result<Pool<S>> {
//!     let settings = Settings { tls: None, steals: true, steers: true };
//!     let stats = Stats::new(thread::available_parallelism()?);
//!     Pool::start(service, vec![(listener, Wire::Frames)], settings, &stats)
//! }
//! ```
#![forbid(unsafe_code)]

mod account;
mod claim;
mod connection;
mod fair_queue;
mod frames;
mod held;
mod inbound;
mod linger;
mod lookout;
mod order;
mod patience;
mod pool;
mod reader;
mod replies;
mod service;
mod sleepers;
mod socket;
mod station;
mod worker;

pub use account::{Account, Buffer};
pub use claim::Claim;
pub use lookout::Lookout;
pub use pool::{Pool, Settings, Stats};
pub use service::{Intake, Next, Service, Slice, Task, Wire};
pub use station::WorkerStats;
