//! Why a server did not start.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use super::plan::MOST_WORKERS;
use crate::JoinError;

/// Why a server did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The address is taken, or not this machine's.
    #[error("cannot listen on {0}: {1}; choose another address with --listen")]
    Listen(SocketAddr, io::Error),
    /// The same for the address of the Redis door.
    #[error("cannot open the Redis door on {0}: {1}; choose another address with --resp")]
    Door(SocketAddr, io::Error),
    /// The same for the address of metrics and health checks.
    #[error("cannot serve metrics on {0}: {1}; choose another address with --metrics")]
    Metrics(SocketAddr, io::Error),
    /// The same for the address of datagrams.
    #[error("cannot take datagrams on {0}: {1}; choose another address with --udp")]
    Udp(SocketAddr, io::Error),
    /// Datagrams would go to the first address, and connections to the second.
    #[error("the clients of {1} could not send datagrams to {0}; give --udp the host of --listen")]
    UdpUnreachable(SocketAddr, SocketAddr),
    /// There are both datagrams and TLS.
    #[error(
        "datagrams are not encrypted, so a server with TLS takes none; leave out --udp and --dpdk, or --tls-cert and --tls-key"
    )]
    UdpWithTls,
    /// There are two ways for datagrams.
    #[error("datagrams come through either the kernel or DPDK; leave out --udp or --dpdk")]
    UdpWithDpdk,
    /// DPDK's device cannot be opened.
    #[error(transparent)]
    Dpdk(#[from] crate::DpdkError),
    /// The first of these settings has an address that the second takes already.
    #[error("{0} and {1} cannot both listen on port {2}; give each a port of its own")]
    SameAddress(&'static str, &'static str, u16),
    /// The address can be reached from other machines, and there is no TLS.
    #[error(
        "without TLS, tokens and records would cross the network to {0} unencrypted; give --tls-cert and --tls-key, or --allow-plaintext on a network that you trust"
    )]
    Plaintext(SocketAddr),
    /// This file of the certificates or the key is of no use, for this reason.
    #[error("cannot use {0:?} for TLS: {1}")]
    Tls(PathBuf, String),
    /// The advertised address is malformed.
    #[error(
        "{0:?} cannot stand in a URL; give --advertise HOST or HOST:PORT, with an IPv6 address in brackets"
    )]
    Advertise(String),
    /// The data folder cannot be made or written.
    #[error("cannot use the data folder {0:?}: {1}; choose another with --data")]
    Folder(PathBuf, io::Error),
    /// Another server has the data folder.
    #[error(
        "another server is using the data folder {0:?}; stop it, or choose another with --data"
    )]
    FolderInUse(PathBuf),
    /// There are too many workers.
    #[error("a server has at most {MOST_WORKERS} workers; one for each core is best")]
    TooManyWorkers,
    /// The memory limit is below this many bytes, which the server needs.
    #[error("the memory limit is too low; give at least {} MiB, or run fewer workers", .0 >> 20)]
    TooLittleMemory(u64),
    /// Durability is off, and the data folder holds a store.
    #[error(
        "the data folder {0:?} holds a store, which --durability off would not serve; leave that flag out, or choose another folder with --data"
    )]
    OffWithStore(PathBuf),
    /// Durability is off, and there is a shared tier.
    #[error("with --durability off nothing reaches --shared-tier; leave one of them out")]
    OffWithTier,
    /// The shared tier cannot be opened.
    #[error(transparent)]
    Tier(#[from] tenon_tier::Error),
    /// The tenants or their extensions cannot be read from the store, or written to it.
    #[error("cannot bring back the tenants")]
    Tenants(#[from] tenon_protocol::Error),
    /// The store names this tenant, and lacks its records.
    #[error("the store names the tenant {0:?} but does not have it; restore a backup")]
    TenantMissing(String),
    /// The store cannot be opened.
    #[error(transparent)]
    Store(#[from] tenon_store::Error),
    /// The system refused a thread or a descriptor.
    #[error("cannot start the server's threads: {0}")]
    Threads(io::Error),
    /// It cannot be a node of the cluster.
    #[error(transparent)]
    Join(#[from] JoinError),
    /// A [`Stopper`](crate::Stopper) has ended its wait for the cluster.
    #[error("the server was stopped before it was ready")]
    Stopped,
}
