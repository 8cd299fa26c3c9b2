//! One-sided reads of another process's memory, over shared memory or RDMA verbs.
//!
//! An owner offers its regions through a [`Host`], and gives its peers the [`Ticket`]. A peer
//! [`attach`]es, posts reads to a [`Queue`] and polls it for completions. Reads take none of the
//! owner's CPU time, and every failure is a completion.
//!
//! ```
//! use std::os::unix::fs::FileExt;
//! use std::time::Duration;
//! use tenon_fabric::{Backend, Host, Read, attach, new_region};
//!
//! let region = new_region("example", 1 << 30)?;
//! region.write_all_at(b"one word", 4096)?;
//! let host = Host::open(&Backend::SharedMemory, vec![region])?;
//!
//! let mut queue = attach(&host.ticket(), 1, 64, Duration::from_secs(60))?.remove(0);
//! queue.post(Read { region: 0, offset: 4096, len: 8, into: 0, tag: 7 });
//! while queue.in_flight() > 0 {
//!     queue.poll(|done| assert_eq!((done.tag, done.outcome), (7, Ok(()))));
//! }
//! assert_eq!(&queue.landed()[..8], b"one word");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # What a read sees
//!
//! - Each aligned 8-byte word is read atomically.
//! - There is no order within a read, or between reads in flight.
//! - A read posted after another's completion sees memory no older than that one did.

mod error;
mod host;
mod memory;
mod queue;
mod read;
mod shared;
mod ticket;
#[cfg_attr(not(feature = "rdma"), path = "no_verbs.rs")]
mod verbs;

pub use crate::error::Error;
pub use crate::host::{Backend, Host, new_region};
pub use crate::queue::{Queue, attach};
pub use crate::read::{Completion, Failure, Read};
pub use crate::ticket::Ticket;
