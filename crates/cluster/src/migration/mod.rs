//! Moves slots to the store that the map has made their owner. The target drives all of it, and a
//! source only answers.
//!
//! ```text
//! map: owner, sources --> Opening --> Pulling --> Saving --> map: no sources --> sources drop
//!                         wait for    serve, and  side logs  (the target)        their leftovers
//!                         the cuts    replay      to disk
//! ```
//!
//! Nothing of a move is stored but the map and the records. So after a crash of either side, a takeover
//! or a cancel, whoever the map names starts from the beginning, and what it has already is not hurt.

mod bulk;
mod janitor;
mod job;
mod priority;
mod source;
mod tap;

pub use job::{Jobs, Phase, Progress, Running};
pub use source::Departures;
