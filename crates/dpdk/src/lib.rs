//! Carries datagrams on a network device that DPDK drives, past the kernel. Each worker has a UDP
//! port, a receive queue and a transmit queue, and the device steers each port to its queue.
//!
//! Only the feature `dpdk` links DPDK, and without it [`open`] fails. The [`packet`] code needs neither:
//!
//! ```
//! use tenon_dpdk::packet::{Arrival, Checksums, HEADER_BYTES, Host, Peer};
//!
//! let client = Host { mac: [2, 0, 0, 0, 0, 1], ip: [10, 0, 0, 1].into(), ports: 9000..=9000 };
//! let server = Host { mac: [2, 0, 0, 0, 0, 2], ip: [10, 0, 0, 2].into(), ports: 7411..=7412 };
//!
//! let to_server = Peer { mac: server.mac, address: "10.0.0.2:7412".parse()?, local_port: 9000 };
//! let mut frame = [0; HEADER_BYTES + 5];
//! client.write(&mut frame, &to_server, b"hello", Checksums::Software);
//!
//! let back = Peer { mac: client.mac, address: "10.0.0.1:9000".parse()?, local_port: 7412 };
//! assert_eq!(server.read(&frame, Checksums::Software), Ok(Arrival::Datagram(back, b"hello")));
//! # Ok::<(), std::net::AddrParseError>(())
//! ```

mod config;
mod error;
#[cfg(feature = "dpdk")]
mod nic;
pub mod packet;
mod stats;
#[cfg(feature = "dpdk")]
mod sys;

use std::sync::Arc;

use tenon_dispatch::Port;

pub use self::config::Config;
pub use self::error::Error;
pub use self::stats::{QueueStats, Stats, Steering};

/// An open device, which all workers share. Dropping it closes the device.
pub trait Device: Port {
    /// Its addresses.
    fn host(&self) -> &packet::Host;

    /// The figures so far.
    fn stats(&self) -> Stats;
}

/// Starts DPDK and its device. That works once in a process, and takes privileges that nothing later
/// does. Threads that start meanwhile are taken for DPDK's, and lose their capabilities.
pub fn open(config: &Config) -> Result<Arc<dyn Device>, Error> {
    config.check()?;
    #[cfg(feature = "dpdk")]
    return Ok(Arc::new(nic::Nic::open(config)?));
    #[cfg(not(feature = "dpdk"))]
    Err(Error::NotBuilt)
}
