//! The client against a peer that each test plays by hand: what goes on the wire, and what happens
//! when replies are late, lost or wrong.

mod bounds;
mod peer;
mod reconnects;
mod sessions;
mod timeouts;
mod wire;
