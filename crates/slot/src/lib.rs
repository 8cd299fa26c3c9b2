//! The slots into which Tenon divides a tenant's keys. They are Redis Cluster's.
//!
//! ```
//! use tenon_slot::{Slot, Slots};
//!
//! assert_eq!(Slot::of(b"{alice}.cart"), Slot::of(b"alice"));
//! let lower: Slots = "0-8191".parse()?;
//! assert!(lower.contains(Slot::of(b"alice")));
//! # Ok::<(), tenon_slot::BadSlots>(())
//! ```
#![forbid(unsafe_code)]

mod set;
mod slot;

pub use set::{BadSlots, Mask, Slots};
pub use slot::Slot;
