//! The client against a peer that each test plays by hand: what goes on the wire, and what happens
//! when replies are late, lost or wrong.

mod bounds;
mod cluster;
mod failover;
mod peer;
mod racks;
mod reconnects;
mod routing;
mod scans;
mod sessions;
mod timeouts;
mod tls;
mod wire;
