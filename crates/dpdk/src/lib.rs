//! Carries datagrams on a network device that DPDK drives, past the kernel. Each worker has a UDP
//! port, a receive queue and a transmit queue, and the device steers each port to its queue.
//!
//! Only the feature `dpdk` links DPDK and brings `Nic`. The [`packet`] code needs neither:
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

pub use self::config::Config;
pub use self::error::Error;
#[cfg(feature = "dpdk")]
pub use self::nic::Nic;
pub use self::stats::{QueueStats, Stats, Steering};

/// The most frames that go to or from a device at once.
pub const BURST: usize = 32;
