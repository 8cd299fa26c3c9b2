//! A copy of a store's file on another machine, epoch by epoch. Nothing here touches the network.
//!
//! A [`Resync`] brings a [`Replica`] to the store's present state. From then on the [`Mirror`] has a
//! [`Shipment`] for each sync. Both come as [`Parcel`]s, and a replica takes the last of each whole or
//! not at all.

mod gate;
mod parcel;
mod replica;
mod resync;

pub use gate::Mirror;
pub use parcel::{Inventory, Parcel, Shipment, Waybill};
pub use replica::Replica;
pub use resync::Resync;
