//! Tenon's per-core workers: connections, steering, fair queues and stealing.
//!
//! Each pinned worker runs one loop: receive frames, run tasks, send replies. A [`Service`] gives the
//! frames their meaning. A connection is read by one worker, its tenant's home, but any worker may
//! run its tasks and write its replies, and take the datagrams that its client sends to a [`Port`].
//!
//! ```
//! use std::{io, net::TcpListener, thread};
//! use tenon_dispatch::{Pool, Service, Settings, Stats, Wire};
//!
//! /// Serves with one worker a core, until the pool is dropped.
//! fn serve<S: Service>(service: S, listener: TcpListener) -> io::Result<Pool<S>> {
//!     let settings = Settings { tls: None, steals: true, steers: true, port: None };
//!     let stats = Stats::new(thread::available_parallelism()?);
//!     Pool::start(service, vec![(listener, Wire::Frames)], settings, &stats)
//! }
//! ```

mod account;
mod channels;
mod claim;
mod connection;
mod datagrams;
mod fair_queue;
mod frames;
mod held;
mod inbound;
mod linger;
mod lookout;
mod order;
mod patience;
mod pool;
mod port;
mod reader;
mod replies;
mod service;
mod sleepers;
mod socket;
mod station;
mod udp;
mod worker;

pub use account::{Account, Buffer};
pub use claim::Claim;
pub use lookout::Lookout;
pub use pool::{Pool, Settings, Stats};
pub use port::{BURST_DATAGRAMS, Burst, Path, Port};
pub use service::{Intake, Next, Service, Slice, Task, Wire};
pub use station::WorkerStats;
pub use udp::UdpPort;
