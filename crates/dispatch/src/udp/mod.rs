//! The kernel's UDP sockets as a [`Port`]: one for each worker, all on one address.

#[allow(unsafe_code, reason = "no library gives `sendmmsg` a source address for each datagram")]
mod calls;

use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, BorrowedFd};
use std::{fmt, io};

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use rustix::net::sockopt::{self, Ipv4PathMtuDiscovery, Ipv6PathMtuDiscovery};
use rustix::net::{RecvFlags, recvfrom};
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
    queues: Vec<Queue>,
}

struct Queue {
    socket: Socket,
    reading: CachePadded<Mutex<Reading>>,
}

struct Reading {
    inbox: Inbox,
    was_empty: bool,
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
            let reading = Mutex::new(Reading { inbox: Inbox::new(), was_empty: true }).into();
            queues.push(Queue { socket, reading });
        }
        if let [first, _, ..] = &queues[..] {
            calls::steer_by_first_bytes(&first.socket)?;
        }
        Ok(Self { address, queues })
    }

    /// Whether each datagram's local address must be asked for and given, which the plain calls cannot do.
    fn is_wildcard(&self) -> bool {
        self.address.ip().is_unspecified()
    }

    fn receive_one(&self, socket: &Socket, take: &mut dyn FnMut(Path, &[u8])) -> io::Result<()> {
        let mut room = [MaybeUninit::uninit(); MOST_BYTES];
        let ((bytes, _), _, from) = recvfrom(socket, &mut room, RecvFlags::empty())?;
        let peer = from.ok_or(io::ErrorKind::InvalidData)?.try_into()?;
        take(Path { peer, local: self.address, link: [0; 6] }, bytes);
        Ok(())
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
        Some(self.queues[queue].socket.as_fd())
    }

    fn receive(&self, queue: usize, take: &mut dyn FnMut(Path, &[u8])) -> bool {
        let Queue { socket, reading } = &self.queues[queue];
        let Some(mut reading) = reading.try_lock() else { return true };
        let Reading { inbox, was_empty } = &mut *reading;
        // What comes to an empty queue is most likely alone, and looking for more would only delay it.
        let room = if *was_empty { 1 } else { BURST_DATAGRAMS };
        let outcome = match room == 1 && !self.is_wildcard() {
            true => self.receive_one(socket, take).map(|()| 1),
            false => inbox.receive((socket, self.address), room, take),
        };
        *was_empty = outcome.is_err();
        outcome
            .map_or_else(|cause| cause.kind() != io::ErrorKind::WouldBlock, |count| count == room)
    }

    fn send(&self, queue: usize, burst: &Burst) {
        let (socket, mut datagrams) = (&self.queues[queue].socket, burst.iter());
        if datagrams.len() == 1 && !self.is_wildcard() {
            return datagrams
                .for_each(|(path, bytes)| _ = socket.send_to(bytes, &path.peer.into()));
        }
        while datagrams.len() > 0 {
            calls::send((socket, self.address), &mut datagrams);
        }
    }
}

impl fmt::Debug for UdpPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} UDP sockets on {}", self.queues.len(), self.address)
    }
}
