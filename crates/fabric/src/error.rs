//! Why a host did not open, or a peer did not attach.

use std::io;
use std::net::IpAddr;

/// Why a host did not open, or a peer did not attach.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Verbs were asked of a build without them.
    #[error(
        "this build has no RDMA; install libibverbs-dev, librdmacm-dev and libclang-dev, and build \
         with `--features rdma`"
    )]
    NoVerbs,
    /// The address is not that of an RDMA device.
    #[error("no RDMA device has the address {0}; give that of an interface in `rdma link`")]
    NoDevice(IpAddr),
    /// The system would not pin more memory.
    #[error(
        "cannot pin memory for RDMA under the locked-memory limit of {limit_bytes} bytes; raise it \
         with `ulimit -l unlimited`, or LimitMEMLOCK=infinity in a systemd unit"
    )]
    LockedMemory {
        /// `RLIMIT_MEMLOCK`.
        limit_bytes: u64,
    },
    /// The caller asked for something that the fabric cannot do.
    #[error("the fabric needs {0}")]
    Needs(&'static str),
    /// No host is where the ticket says.
    #[error("cannot reach the owner of the memory: {0}")]
    Unreachable(&'static str),
    /// The host did not admit this peer.
    #[error("the owner of the memory refused the ticket, or has too many peers; get a new ticket")]
    Refused,
    /// What answered is not the ticket's host.
    #[error("what answered does not know the ticket's secret; get a new ticket")]
    Impostor,
    /// The host did not answer in time.
    #[error("the owner of the memory did not answer in time; attach again")]
    TimedOut,
    /// A system call failed.
    #[error("cannot {0}: {1}")]
    System(&'static str, io::Error),
}

/// For `map_err`: says what could not be done.
pub(crate) fn cannot<E: Into<io::Error>>(what: &'static str) -> impl FnOnce(E) -> Error {
    move |cause| Error::System(what, cause.into())
}
