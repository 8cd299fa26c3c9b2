//! Why a node did not start, or the map was not changed.

/// A failure of the cluster's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The registry has not answered. A change may take effect all the same.
    #[error("etcd does not answer: {0}")]
    Registry(String),
    /// Another node has not answered, or has refused.
    #[error("{0}")]
    Peer(String),
    /// The change cannot be made, for this reason.
    #[error("{0}")]
    Refused(String),
    /// There is no such node or tenant.
    #[error("{0}")]
    NotFound(String),
    /// The cluster has gone on without this store. The node may join again with a new one.
    #[error("another node has taken over what this one had")]
    Retired,
    /// The store has another key for its hashes than the cluster's. If it is blank, open it with that.
    #[error(
        "the data folder is not of this cluster; only the first node can bring data, so choose a new folder"
    )]
    Foreign,
    /// The store has been a member, and the registry has no map.
    #[error(
        "the data folder is of a cluster that etcd does not know; give the same --etcd as before"
    )]
    NoCluster,
    /// The store has failed.
    #[error(transparent)]
    Store(#[from] tenon_store::Error),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn registry(cause: std::io::Error) -> Self {
        Self::Registry(cause.to_string())
    }

    pub(crate) fn peer(message: &str) -> Self {
        Self::Peer(message.to_owned())
    }
}
