//! The kernel's UDP sockets as a [`Port`]: one for each worker, all on one address.

#[allow(unsafe_code, reason = "no library gives `sendmmsg` a source address for each datagram")]
mod calls;

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, BorrowedFd};
use std::{fmt, io};

use parking_lot::Mutex;
use rustix::net::sockopt::{self, Ipv4PathMtuDiscovery, Ipv6PathMtuDiscovery};
use socket2::{Domain, Socket, Type};
use tenon_protocol::datagram::MOST_BYTES;

use self::calls::Inbox;
use crate::{BURST_DATAGRAMS, Burst, Path, Port};

/// What each socket asks for. The kernel grants at most `net.core.rmem_max` and `wmem_max`.
const BUFFER_BYTES: usize = 4 << 20;

/// UDP sockets that share an address. The kernel hands each datagram to the one that its first two
/// bytes name.
pub struct UdpPort {
    address: SocketAddr,
    queues: Vec<(Socket, Mutex<Inbox>)>,
}

impl UdpPort {
    /// Binds a socket for each of `workers`. Port 0 takes any that is free.
    pub fn bind(mut address: SocketAddr, workers: NonZeroUsize) -> io::Result<Self> {
        let mut queues = Vec::new();
        for _ in 0..workers.get() {
            let socket = new_socket(address)?;
            // The first shares its port only once it has it, so that it cannot join another server's.
            socket.set_reuse_port(!queues.is_empty())?;
            socket.bind(&address.into())?;
            socket.set_reuse_port(true)?;
            address = socket.local_addr()?.as_socket().expect("it is an IP socket");
            queues.push((socket, Mutex::new(Inbox::new())));
        }
        if let [(first, _), _, ..] = &queues[..] {
            calls::steer_by_first_bytes(first)?;
        }
        Ok(Self { address, queues })
    }
}

fn new_socket(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM.nonblocking(), None)?;
    socket.set_recv_buffer_size(BUFFER_BYTES)?;
    socket.set_send_buffer_size(BUFFER_BYTES)?;
    // A datagram that is too large for its path is lost, not fragmented.
    sockopt::set_ip_mtu_discover(&socket, Ipv4PathMtuDiscovery::DO)?;
    if address.is_ipv6() {
        sockopt::set_ipv6_mtu_discover(&socket, Ipv6PathMtuDiscovery::DO)?;
    }
    if address.ip().is_unspecified() {
        calls::report_destinations(&socket, address)?;
    }
    Ok(socket)
}

impl Port for UdpPort {
    fn address(&self, _: usize) -> SocketAddr {
        self.address
    }

    fn most_bytes(&self) -> usize {
        MOST_BYTES
    }

    fn descriptor(&self, queue: usize) -> Option<BorrowedFd<'_>> {
        Some(self.queues[queue].0.as_fd())
    }

    fn receive(&self, queue: usize, take: &mut dyn FnMut(Path, &[u8])) -> bool {
        let (socket, inbox) = &self.queues[queue];
        let Some(mut inbox) = inbox.try_lock() else { return true };
        match inbox.receive((socket, self.address), take) {
            Ok(count) => count == BURST_DATAGRAMS,
            Err(cause) => cause.kind() == io::ErrorKind::Interrupted,
        }
    }

    fn send(&self, queue: usize, burst: &Burst) {
        let mut datagrams = burst.iter();
        while datagrams.len() > 0 {
            calls::send((&self.queues[queue].0, self.address), &mut datagrams);
        }
    }
}

impl fmt::Debug for UdpPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} UDP sockets on {}", self.queues.len(), self.address)
    }
}
