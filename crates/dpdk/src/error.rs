//! Why a device did not open.

use std::io;
use std::net::SocketAddrV4;

/// Why a device did not open.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The crate was built without its feature.
    #[error(
        "this tenon was built without DPDK; install libdpdk-dev and pkg-config, and build it with `cargo build --release --features dpdk`"
    )]
    NotBuilt,
    /// No host can have this address, or it has too few ports above it.
    #[error(
        "DPDK cannot serve on {0}; give --dpdk an IPv4 address that no other host or interface has, and the first of one port for each worker"
    )]
    Address(SocketAddrV4),
    /// This argument of EAL's would undo one of ours.
    #[error("the server sets DPDK's threads and process by itself; leave {0} out of --dpdk-args")]
    Argument(String),
    /// A device was opened before.
    #[error("DPDK starts only once in a process; start a new process")]
    Again,
    /// There are no huge pages, or they are not for this user.
    #[error(
        "DPDK finds no huge pages that it may use; reserve some with `sysctl vm.nr_hugepages=512`, or for a virtual device add --no-huge to --dpdk-args"
    )]
    HugePages,
    /// EAL failed otherwise.
    #[error("DPDK cannot start: {0}; check --dpdk-args against what DPDK has logged")]
    Eal(io::Error),
    /// EAL found no device.
    #[error(
        "DPDK finds no network device; bind one to vfio-pci and name it with --dpdk-args \"-a PCI_ADDRESS\", or make one with --vdev"
    )]
    NoDevice,
    /// EAL found this many devices.
    #[error("DPDK finds {0} network devices; name one with --dpdk-args \"-a PCI_ADDRESS\"")]
    ManyDevices(u32),
    /// The device's queues do not match the workers.
    #[error(
        "each worker needs a pair of queues, and {driver} has {queues} for {workers}; give --workers {queues}, or a device with {workers}"
    )]
    Queues {
        /// The device's driver.
        driver: String,
        /// How many pairs it has.
        queues: u16,
        /// How many it should have.
        workers: usize,
    },
    /// There is no room for this many buffers.
    #[error(
        "DPDK has no room for {0} buffers of 2 KiB: {1}; reserve more huge pages, or with --no-huge raise -m in --dpdk-args"
    )]
    Buffers(u32, io::Error),
    /// The driver refused to set up the device.
    #[error("cannot start the network device: {0}; see what DPDK has logged")]
    Device(io::Error),
    /// The process's threads and descriptors cannot be listed or changed.
    #[error("cannot confine DPDK's threads and descriptors: {0}")]
    Process(io::Error),
}
