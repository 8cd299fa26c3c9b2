//! The shared-memory back end: the host hands out read-only descriptors, and peers map them.
//!
//! The socket stays open afterwards, and silent, so that its end tells a peer that the host is gone.

mod listener;
mod reader;

use std::fs::File;
use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags,
    SocketAddrUnix, SocketFlags, SocketType,
};

pub(crate) use self::listener::listen;
pub(crate) use self::reader::Reader;
use crate::error::{Error, cannot};
use crate::host::{Host, wait};
use crate::memory::Mapping;
use crate::ticket::{PROOF_BYTES, Secret};

/// Room for the descriptors in a message.
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(Host::MAX_REGIONS));

/// What the queues of one attach share.
#[derive(Clone)]
pub(crate) struct Owner {
    regions: Arc<[Mapping]>,
    socket: Arc<OwnedFd>,
}

pub(crate) fn connect(name: &str, secret: &Secret, deadline: Instant) -> Result<Owner, Error> {
    let (socket, regions) = ask(name, secret, deadline)?;
    let regions = regions.iter().map(Mapping::new).collect::<Result<_, _>>()?;
    Ok(Owner { regions, socket: Arc::new(socket) })
}

fn ask(name: &str, secret: &Secret, deadline: Instant) -> Result<(OwnedFd, Vec<File>), Error> {
    let left = || deadline.saturating_duration_since(Instant::now());
    let failed = |cause| match cause {
        Errno::CONNREFUSED => Error::Unreachable(
            "it has ended, or is on another machine or in another network namespace, which shared \
             memory does not cross",
        ),
        Errno::AGAIN => Error::TimedOut,
        Errno::PIPE | Errno::CONNRESET => Error::Refused,
        _ => Error::System("ask the owner for its regions", cause.into()),
    };
    let (socket, address) = socket(name, SocketFlags::empty())?;
    let connect = || {
        set_socket_timeout(&socket, Timeout::Send, Some(left().max(Duration::from_millis(1))))?;
        net::connect(&socket, &address)
    };
    retry_on_intr(connect).map_err(failed)?;
    let request = secret.request();
    retry_on_intr(|| net::send(&socket, &request, SendFlags::NOSIGNAL)).map_err(failed)?;
    while !wait([socket.as_fd()], left())[0] && !left().is_zero() {}

    let (mut answer, mut space) = ([0; PROOF_BYTES], [MaybeUninit::uninit(); CONTROL_BYTES]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
    let got = net::recvmsg(&socket, &mut [IoSliceMut::new(&mut answer)], &mut control, flags);
    let got = got.map_err(failed)?;
    if got.bytes == 0 {
        return Err(Error::Refused);
    }
    if !secret.is_answered(&request, &answer) {
        return Err(Error::Impostor);
    }
    match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(regions))
            if !got.flags.contains(net::ReturnFlags::CTRUNC) =>
        {
            Ok((socket, regions.map(File::from).collect()))
        }
        _ => Err(failed(Errno::MFILE)),
    }
}

fn socket(name: &str, flags: SocketFlags) -> Result<(OwnedFd, SocketAddrUnix), Error> {
    let address = SocketAddrUnix::new_abstract_name(name.as_bytes());
    let flags = flags | SocketFlags::CLOEXEC;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None);
    Ok((socket.map_err(cannot("make a socket"))?, address.map_err(cannot("name a socket"))?))
}

#[cfg(test)]
mod tests;
