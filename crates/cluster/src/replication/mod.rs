//! Keeps a copy of each store on a second node, which takes over when the first is gone.
//!
//! One rule makes that safe: while the map may call a backup whole, no epoch is durable before the
//! backup has it. A primary goes on alone only after a change of the map has said otherwise, and that
//! fails once it has been taken over.

mod backup;
mod link;
mod primary;

pub use backup::Replicas;
