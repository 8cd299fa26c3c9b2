//! A store's part in moving slots between the members of a cluster. Nothing here touches the network.
//!
//! A tenant's [`Custody`] says which slots it serves. The source reads those that it has given up
//! through a [`Departure`]. The target serves them at once, through an [`Arrival`], while it replays
//! them into [`SideLog`]s. Members share their hash keys and their tenants' ids, so an index entry
//! means the same on all.

mod arrival;
mod cargo;
mod custody;
mod departure;
mod lending;
mod membership;
mod sample;
mod side_log;

pub use arrival::{Arrival, Stamp, Want};
pub(crate) use custody::{Access, Bar, Keeping};
pub use custody::{Custody, Parts};
pub use departure::{Departure, Span};
pub use lending::{Lent, Loan};
pub use membership::{Membership, open_replica};
pub use side_log::SideLog;
