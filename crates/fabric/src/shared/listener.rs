//! Gives read-only descriptors of the regions to whoever proves the secret.

use std::collections::VecDeque;
use std::fs::{File, Permissions};
use std::io::IoSlice;
use std::mem::{self, MaybeUninit};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{
    self, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags,
};

use super::{CONTROL_BYTES, socket};
use crate::error::{Error, cannot};
use crate::host::{Serve, wait};
use crate::memory::Mapping;
use crate::ticket::{Place, REQUEST_BYTES, Secret, random};

/// Connections that have said nothing yet. A new one pushes the oldest out.
pub(super) const MAX_STRANGERS: usize = 64;
const MAX_PEERS: usize = 512;
/// The rest after a failure to accept, which is for want of descriptors or memory.
const PAUSE: Duration = Duration::from_millis(100);

struct Listener {
    socket: OwnedFd,
    secret: Secret,
    regions: Vec<File>,
    strangers: VecDeque<OwnedFd>,
    peers: Vec<OwnedFd>,
}

pub(crate) fn listen(regions: &[File], secret: Secret) -> Result<(Place, Serve), Error> {
    let regions = regions.iter().map(read_only).collect::<Result<_, _>>()?;
    let name = format!("tenon-fabric-{:032x}", u128::from_ne_bytes(random()));
    let (socket, address) = socket(&name, SocketFlags::NONBLOCK)?;
    net::bind(&socket, &address).map_err(cannot("bind the fabric's socket"))?;
    net::listen(&socket, 128).map_err(cannot("listen on the fabric's socket"))?;
    let listener = Listener { socket, secret, regions, strangers: [].into(), peers: Vec::new() };
    Ok((Place::SharedMemory(name), Box::new(|stop| listener.serve(stop))))
}

/// The mode keeps a peer from opening its descriptor again, through /proc, for writing.
fn read_only(region: &File) -> Result<File, Error> {
    Mapping::check(region)?;
    region.set_permissions(Permissions::from_mode(0o400)).map_err(cannot("protect a region"))?;
    let path = format!("/proc/self/fd/{}", region.as_raw_fd());
    File::open(path).map_err(cannot("open a region read-only through /proc"))
}

impl Listener {
    fn serve(mut self, stop: BorrowedFd) {
        loop {
            let connections = self.peers.iter().chain(&self.strangers).map(AsFd::as_fd);
            let all = [stop, self.socket.as_fd()].into_iter().chain(connections);
            let mut ready = wait(all, Duration::MAX).into_iter();
            let mut is_ready = || ready.next().expect("there is an answer for each descriptor");
            let (is_stopped, has_caller) = (is_ready(), is_ready());
            if is_stopped {
                return;
            }
            // A peer has nothing more to say, so this is its end.
            self.peers.retain(|_| !is_ready());
            for stranger in mem::take(&mut self.strangers) {
                if is_ready() {
                    self.answer(stranger);
                } else {
                    self.strangers.push_back(stranger);
                }
            }
            if has_caller {
                self.accept(stop);
            }
        }
    }

    fn accept(&mut self, stop: BorrowedFd) {
        match net::accept_with(&self.socket, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK) {
            Ok(stranger) => {
                if self.strangers.len() == MAX_STRANGERS {
                    self.strangers.pop_front();
                }
                self.strangers.push_back(stranger);
            }
            Err(Errno::AGAIN | Errno::CONNABORTED) => {}
            Err(_) => _ = wait([stop], PAUSE),
        }
    }

    /// Makes the stranger a peer, or hangs up.
    fn answer(&mut self, stranger: OwnedFd) {
        let mut request = [0; REQUEST_BYTES];
        let Ok((len, _)) = net::recv(&stranger, &mut request, RecvFlags::empty()) else { return };
        let Some(proof) = self.secret.admit(&request[..len]) else { return };
        if self.peers.len() == MAX_PEERS {
            return;
        }
        let regions: Vec<_> = self.regions.iter().map(AsFd::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(control.push(SendAncillaryMessage::ScmRights(&regions)));
        let answer = [IoSlice::new(proof.as_ref())];
        if net::sendmsg(&stranger, &answer, &mut control, SendFlags::NOSIGNAL).is_ok() {
            self.peers.push(stranger);
        }
    }
}
