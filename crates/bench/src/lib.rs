//! Tenon's load generator: YCSB and other workloads, with every reply checked.
//!
//! A `workload` says what to ask and what the answer must be, a `codec` puts that in one server's
//! protocol, a `target` makes and removes the tenants, and the `driver` keeps the sockets full.
//! [`Bench`] puts them together.
//!
//! ```no_run
//! use clap::Parser;
//!
//! let options = tenon_bench::Options::parse_from(["bench", "--workload", "a", "--via", "call"]);
//! let operator = std::fs::read_to_string("tenon-data/admin.url")?.parse()?;
//! println!("{}", tenon_bench::run(&options, Some(&operator))?);
//! # anyhow::Ok(())
//! ```
#![forbid(unsafe_code)]

mod bench;
mod codec;
mod datagrams;
mod driver;
mod exchange;
mod interrupt;
mod options;
mod progress;
mod records;
mod report;
mod sampler;
mod socket;
mod stream;
mod target;
mod workload;

pub use bench::{Bench, run};
pub use driver::TIMELINE_STEP;
pub use interrupt::Interrupt;
pub use options::{Distribution, Options, Password, Via, WorkloadName, parse_duration};
pub use report::{Latency, Report};
