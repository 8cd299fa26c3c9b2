//! Tenon's per-core workers: connections, steering, fair queues and stealing.
//!
//! Each pinned worker runs one loop: receive frames, run tasks, send replies. A [`Service`] gives the
//! frames their meaning. A connection is read by one worker, its tenant's home, but any worker may
//! run its tasks and write its replies.
#![forbid(unsafe_code)]

mod connection;
mod fair_queue;
mod held;
mod inbound;
mod pool;
mod replies;
mod service;
mod station;
mod worker;

pub use connection::Claim;
pub use pool::{Pool, Stats};
pub use service::{Account, Intake, Next, Service, Slice, Task};
pub use station::WorkerStats;
