//! All that workers know of the device on which datagrams come and go.

use std::fmt::Debug;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;

/// The most datagrams that one [`Port::receive`] hands over.
pub const BURST_DATAGRAMS: usize = 32;

/// Datagrams to send. [`iter`](tenon_protocol::datagram::Burst::iter) gives each with its [`Path`].
pub type Burst = tenon_protocol::datagram::Burst<Path>;

/// The way that a datagram came, and so the way back. Workers only copy and compare it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path {
    /// Where it came from.
    pub peer: SocketAddr,
    /// Where it came to, which is where an answer must leave from.
    pub local: SocketAddr,
    /// The Ethernet address of the last hop, or zeros where the kernel finds that.
    pub link: [u8; 6],
}

/// A device with one receive queue and one transmit queue for each worker, under the worker's number.
///
/// Any queue may get any client's datagrams, and a datagram may be lost at any point. No method may block.
pub trait Port: Debug + Send + Sync + 'static {
    /// Where a client sends so that its datagrams reach `queue`. An unspecified IP address stands for
    /// the one that the client has connected to.
    fn address(&self, queue: usize) -> SocketAddr;

    /// The largest UDP payload that it carries in one piece.
    fn most_bytes(&self) -> usize;

    /// What becomes readable when `queue` gets a datagram. With none, its worker polls: without a break
    /// while datagrams come, and every millisecond otherwise.
    fn descriptor(&self, queue: usize) -> Option<BorrowedFd<'_>>;

    /// Shows `take` the UDP payloads of up to [`BURST_DATAGRAMS`] datagrams from `queue`, and returns
    /// whether more may be waiting. `take` does not call the port.
    ///
    /// An idle worker calls this for a busy neighbour's queue. If another thread is in it for the same
    /// queue, it returns true at once.
    fn receive(&self, queue: usize, take: &mut dyn FnMut(Path, &[u8])) -> bool;

    /// Sends a burst of any length, and drops what the device has no room for. Only the worker of
    /// `queue` calls it.
    fn send(&self, queue: usize, burst: &Burst);
}
