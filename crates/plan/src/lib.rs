//! How much load a cluster sustains under skew: RackOut's queuing model, with no I/O.
//!
//! For each seed, `placement` hashes the records to nodes, `replication` may move and copy the
//! hottest shards, `spreading` turns what each node holds into what it serves, and `queue` finds the
//! highest load that meets the target. [`Plan`] sums up the seeds. `docs/planning.md` has the
//! assumptions.
//!
//! ```
//! use tenon_plan::{Plan, Scenario, Spreading};
//!
//! let plan = Plan::new(&Scenario { nodes: 64, rack_size: 8, seeds: 3, ..Scenario::THESIS })?;
//! let rate = |spreading| plan.outcome(spreading, false).requests_per_sec.mean;
//! assert!(rate(Spreading::Adaptive) > rate(Spreading::None));
//! # Ok::<(), tenon_plan::Refusal>(())
//! ```
#![forbid(unsafe_code)]

mod placement;
mod plan;
mod plot;
mod queue;
mod replication;
mod scenario;
mod spreading;

pub use plan::{Figure, Outcome, Plan};
pub use scenario::{Refusal, Scenario, ServiceTimes};
pub use spreading::Spreading;
