//! Linux's calls that move many datagrams at once, each with both its addresses, and steer them.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::fd::AsRawFd;
use std::{mem, ptr};

use arrayvec::ArrayVec;
use libc::{c_int, cmsghdr, in_pktinfo, in6_pktinfo, iovec, mmsghdr, sockaddr_in, sockaddr_in6};
use socket2::{SockAddr, Socket};
use tenon_protocol::datagram::MOST_BYTES;

use crate::{BURST_DATAGRAMS, Path};

/// A socket address of either family. Any bytes are a value of each field.
#[repr(C)]
union Name {
    v4: sockaddr_in,
    v6: sockaddr_in6,
}

/// The one control message that is asked for or given: the datagram's local address.
#[repr(C)]
struct Control {
    header: cmsghdr,
    info: Info,
}

#[repr(C)]
union Info {
    v4: in_pktinfo,
    v6: in6_pktinfo,
}

// SAFETY: the macro only does arithmetic.
const _: () = assert!(mem::offset_of!(Control, info) == unsafe { libc::CMSG_LEN(0) } as usize);

struct Slot {
    name: Name,
    control: Control,
    part: iovec,
    bytes: [u8; MOST_BYTES],
}

/// Room for one burst. Each header points into the slot with its index.
pub struct Inbox {
    headers: Vec<mmsghdr>,
    slots: Vec<Slot>,
}

// SAFETY: its pointers lead only into its own vectors.
unsafe impl Send for Inbox {}

impl Inbox {
    pub fn new() -> Self {
        // SAFETY: both are made of integers and raw pointers, for which zero is a value.
        let zeros = |_| unsafe { mem::zeroed::<(mmsghdr, Slot)>() };
        let (headers, slots) = (0..BURST_DATAGRAMS).map(zeros).unzip();
        let mut inbox = Self { headers, slots };
        (0..BURST_DATAGRAMS).for_each(|at| inbox.prepare(at));
        inbox
    }

    fn prepare(&mut self, at: usize) {
        // SAFETY: `at` is an index of `slots`. No reference to the other slots is made, so the
        // pointers into them stay good.
        let slot = unsafe { &mut *self.slots.as_mut_ptr().add(at) };
        let header = &mut self.headers[at].msg_hdr;
        slot.part = iovec { iov_base: slot.bytes.as_mut_ptr().cast(), iov_len: MOST_BYTES };
        (header.msg_iov, header.msg_iovlen) = (&raw mut slot.part, 1);
        (header.msg_name, header.msg_namelen) =
            ((&raw mut slot.name).cast(), size_of::<Name>() as _);
        header.msg_control = (&raw mut slot.control).cast();
        header.msg_controllen = size_of::<Control>() as _;
    }

    /// Shows `take` up to `most` datagrams from a socket that is `bound` there, and returns how many.
    /// A datagram that is too long comes cut short, and so fails its check.
    pub fn receive(
        &mut self,
        (socket, bound): (&Socket, SocketAddr),
        most: usize,
        take: &mut dyn FnMut(Path, &[u8]),
    ) -> io::Result<usize> {
        let (headers, room) = (self.headers.as_mut_ptr(), most.min(BURST_DATAGRAMS) as _);
        // SAFETY: there are that many headers, and each points at buffers of the sizes that it states.
        let count = checked(unsafe {
            libc::recvmmsg(socket.as_raw_fd(), headers, room, 0, ptr::null_mut())
        })?;
        for at in 0..count {
            // SAFETY: as in `prepare`, since the kernel fills no more headers than it is given.
            let (slot, header) = (unsafe { &*self.slots.as_ptr().add(at) }, &self.headers[at]);
            let mut local = bound;
            if header.msg_hdr.msg_controllen > 0 {
                local.set_ip(slot.control.address());
            }
            let path = Path { peer: slot.name.address(), local, link: [0; 6] };
            take(path, &slot.bytes[..header.msg_len as usize]);
            self.prepare(at);
        }
        Ok(count)
    }
}

impl Name {
    fn address(&self) -> SocketAddr {
        // SAFETY: all its bytes were zeroed at first, and any are a value of either field.
        let (v4, v6) = unsafe { (self.v4, self.v6) };
        let port = u16::from_be(v4.sin_port);
        match c_int::from(v4.sin_family) {
            libc::AF_INET => (Ipv4Addr::from(v4.sin_addr.s_addr.to_ne_bytes()), port).into(),
            _ => SocketAddrV6::new(v6.sin6_addr.s6_addr.into(), port, 0, v6.sin6_scope_id).into(),
        }
    }
}

impl Control {
    fn new(source: IpAddr) -> Self {
        // SAFETY: it is made of integers.
        let mut control: Self = unsafe { mem::zeroed() };
        let (level, kind, bytes) = match source {
            IpAddr::V4(source) => {
                control.info.v4.ipi_spec_dst.s_addr = u32::from_ne_bytes(source.octets());
                (libc::IPPROTO_IP, libc::IP_PKTINFO, size_of::<in_pktinfo>())
            }
            IpAddr::V6(source) => {
                control.info.v6.ipi6_addr.s6_addr = source.octets();
                (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO, size_of::<in6_pktinfo>())
            }
        };
        (control.header.cmsg_level, control.header.cmsg_type) = (level, kind);
        control.header.cmsg_len = (size_of::<cmsghdr>() + bytes) as _;
        control
    }

    fn address(&self) -> IpAddr {
        // SAFETY: all its bytes were zeroed at first, and any are a value of either field.
        let (v4, v6) = unsafe { (self.info.v4, self.info.v6) };
        match self.header.cmsg_level {
            libc::IPPROTO_IP => Ipv4Addr::from(v4.ipi_spec_dst.s_addr.to_ne_bytes()).into(),
            _ => Ipv6Addr::from(v6.ipi6_addr.s6_addr).into(),
        }
    }
}

/// Sends up to a burst of `datagrams` from a socket that is `bound` there, and drops those that fail.
pub fn send<'a>(
    (socket, bound): (&Socket, SocketAddr),
    datagrams: &mut impl Iterator<Item = (Path, &'a [u8])>,
) {
    let mut parts = ArrayVec::<_, BURST_DATAGRAMS>::new();
    parts.extend(datagrams.take(BURST_DATAGRAMS).map(|(path, bytes)| {
        let part = iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        (SockAddr::from(path.peer), Control::new(path.local.ip()), part)
    }));
    let mut headers = ArrayVec::<_, BURST_DATAGRAMS>::new();
    headers.extend(parts.iter_mut().map(|(name, control, part)| {
        // SAFETY: it is made of integers and raw pointers, for which zero is a value.
        let mut header: mmsghdr = unsafe { mem::zeroed() };
        let message = &mut header.msg_hdr;
        (message.msg_name, message.msg_namelen) = (name.as_ptr().cast_mut().cast(), name.len());
        (message.msg_iov, message.msg_iovlen) = (part, 1);
        if bound.ip().is_unspecified() {
            message.msg_controllen = control.header.cmsg_len;
            message.msg_control = ptr::from_mut(control).cast();
        }
        header
    }));
    let mut rest = &mut headers[..];
    while !rest.is_empty() {
        // SAFETY: the headers point into `parts` and at the datagrams, which outlive the call, and
        // which the kernel only reads.
        let sent =
            unsafe { libc::sendmmsg(socket.as_raw_fd(), rest.as_mut_ptr(), rest.len() as _, 0) };
        let done = match checked(sent) {
            Ok(count) => count,
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => return,
            // The first has no route, or is too large. The others are for other clients.
            Err(_) => 1,
        };
        rest = &mut rest[done..];
    }
}

/// Has the kernel say to which of the host's addresses each datagram came.
pub fn report_destinations(socket: &Socket, bound: SocketAddr) -> io::Result<()> {
    let option = match bound {
        SocketAddr::V4(_) => (libc::IPPROTO_IP, libc::IP_PKTINFO),
        SocketAddr::V6(_) => (libc::IPPROTO_IPV6, libc::IPV6_RECVPKTINFO),
    };
    // SAFETY: both options take an `int`.
    unsafe { set_option::<c_int>(socket, option, &1) }
}

/// Has the sockets that share this one's port chosen by a datagram's first two bytes, which count them
/// in the order of binding. The kernel picks one by hash for a number that is too high.
pub fn steer_by_first_bytes(socket: &Socket) -> io::Result<()> {
    let step = |code: u32| libc::sock_filter { code: code as u16, jt: 0, jf: 0, k: 0 };
    let mut steps =
        [step(libc::BPF_LD | libc::BPF_H | libc::BPF_ABS), step(libc::BPF_RET | libc::BPF_A)];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the option takes a `sock_fprog`, and this one points at as many steps as it states.
    unsafe { set_option(socket, (libc::SOL_SOCKET, libc::SO_ATTACH_REUSEPORT_CBPF), &program) }
}

/// # Safety
/// `value` must be what the option takes.
unsafe fn set_option<T>(
    socket: &Socket,
    (level, name): (c_int, c_int),
    value: &T,
) -> io::Result<()> {
    let (value, bytes) = (ptr::from_ref(value).cast(), size_of::<T>() as _);
    // SAFETY: the kernel reads that many bytes, and the caller vouches for their meaning.
    checked(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, value, bytes) }).map(drop)
}

fn checked(result: c_int) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}
