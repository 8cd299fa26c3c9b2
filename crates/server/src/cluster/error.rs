//! Why a server did not become a node of a cluster.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

/// Why a server did not become a node of a cluster.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JoinError {
    /// The URL of etcd has this fault.
    #[error(
        "etcd's URL {0}; write http://HOST:PORT or https://HOST:PORT, several with commas between, and a path to choose the keys' prefix"
    )]
    EtcdUrl(&'static str),
    /// This endpoint of etcd is on another machine, and has no TLS.
    #[error(
        "without TLS, the cluster's key would cross the network to {0} unencrypted; use https://, or give --allow-plaintext on a network that you trust"
    )]
    EtcdPlaintext(String),
    /// There are certificates for etcd, and this endpoint has no TLS.
    #[error("{0} would not use the certificates for etcd; use https://, or leave them out")]
    EtcdNotTls(String),
    /// The client for etcd cannot be made.
    #[error("cannot set up TLS for etcd: {0}; check --etcd-ca")]
    EtcdClient(String),
    /// The name of the `node`, or of its `rack`, is malformed.
    #[error("{1:?} cannot name a {0}; use 1 to 64 letters, digits, '-', '_' and '.'")]
    Name(&'static str, String),
    /// The rack would use RDMA, and the network is not said to be trusted.
    #[error(
        "RDMA has no encryption, so its network would see records; give --allow-plaintext if you trust it"
    )]
    RdmaPlaintext,
    /// The node cannot offer its memory to its rack.
    #[error("cannot offer the node's memory to its rack: {0}")]
    Rack(String),
    /// The lease is too short or too long.
    #[error("a lease lasts from 1s to 5m")]
    Lease,
    /// The node listens on every address of its machine, and has no name for it.
    #[error(
        "{0} does not tell clients and other nodes where this one is; give --advertise HOST, or listen on one address"
    )]
    Unspecified(SocketAddr),
    /// The address for other nodes is taken, or not this machine's.
    #[error("cannot listen for other nodes on {0}: {1}; choose another address with --peer-listen")]
    Listen(SocketAddr, io::Error),
    /// The data folder is that of a node, and the server would run alone.
    #[error(
        "the data folder {0:?} is that of a cluster's node, so its records may be stale or elsewhere; give --etcd and --node as before"
    )]
    NeedsEtcd(PathBuf),
    /// The map is there, and cannot be read.
    #[error("{0}; run the release that the other nodes do, or choose another path in --etcd")]
    Map(io::Error),
    /// The key in the map cannot be used.
    #[error("the cluster's key in etcd is malformed ({0}); restore etcd from its backup")]
    Charter(String),
    /// The cluster has a shared tier, and this node has none.
    #[error("the cluster has a shared tier; give this node the same with --shared-tier")]
    TierMissing,
    /// The other way round.
    #[error("the cluster has no shared tier, so no node may; leave --shared-tier out")]
    TierUnwanted,
    /// This node's tier lacks this object, which the cluster's has.
    #[error("the shared tier is not the cluster's, since it lacks {0}; give all nodes the same")]
    OtherTier(String),
    /// The tier cannot be checked.
    #[error("cannot check that the shared tier is the cluster's: {0}")]
    TierFails(io::Error),
    /// The cluster has refused the node or its store.
    #[error(transparent)]
    Cluster(#[from] tenon_cluster::Error),
}
