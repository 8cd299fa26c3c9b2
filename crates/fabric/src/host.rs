//! The owner's side: offers regions to peers, on a thread of its own.

use std::fs::File;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use crate::error::{Error, cannot};
use crate::ticket::{Place, Secret, Ticket};
use crate::{shared, verbs};

/// What carries the reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// Peers on the same machine, and in the same network namespace, map the regions.
    SharedMemory,
    /// Peers read over the RDMA device that has this address, which is RoCE or InfiniBand.
    ///
    /// Drop privileges before the first use: a device may serve only threads that still have the
    /// credentials that it was opened with.
    Verbs(IpAddr),
}

impl Backend {
    /// Whether a device holds on to the regions' pages. The owner must then never punch holes in a
    /// region, or peers would go on reading the old pages.
    pub fn pins_memory(&self) -> bool {
        matches!(self, Self::Verbs(_))
    }
}

/// Makes a file in memory that can be a region. It takes memory only where it is written.
pub fn new_region(name: &str, bytes: u64) -> Result<File, Error> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let file = File::from(memfd_create(name, flags).map_err(cannot("make a region"))?);
    file.set_len(bytes).map_err(cannot("size a region"))?;
    Ok(file)
}

/// Admits the holders of its ticket until it is dropped.
///
/// From then on their queues say that they are lost. Over verbs their reads fail too; a mapping
/// cannot be taken back.
#[derive(Debug)]
pub struct Host {
    ticket: Ticket,
    stop: Arc<OwnedFd>,
    thread: Option<JoinHandle<()>>,
}

/// A back end's work on the host's thread. It returns once the descriptor is readable.
pub(crate) type Serve = Box<dyn FnOnce(BorrowedFd) + Send>;

impl Host {
    /// The most regions that a host offers.
    pub(crate) const MAX_REGIONS: usize = 16;

    /// Offers `regions`, numbered by position, and seals their sizes.
    ///
    /// Each is a memfd that allows sealing, as [`new_region`] makes. Over verbs the host moves the
    /// files' positions, and pins each 16 MiB chunk about 100 ms after it is first written, for good.
    pub fn open(backend: &Backend, regions: Vec<File>) -> Result<Self, Error> {
        if !(1..=Self::MAX_REGIONS).contains(&regions.len()) {
            return Err(Error::Needs("1 to 16 regions"));
        }
        for region in &regions {
            // Whether it is sealed counts, and `Mapping` checks that: it may have been before.
            _ = fcntl_add_seals(region, SealFlags::SHRINK | SealFlags::GROW);
        }
        let secret = Secret::new();
        let (place, serve): (Place, Serve) = match *backend {
            Backend::SharedMemory => shared::listen(&regions, secret.clone())?,
            Backend::Verbs(address) => verbs::listen(address, regions, secret.clone())?,
        };
        let stop = Arc::new(eventfd(0, EventfdFlags::CLOEXEC).map_err(cannot("make an eventfd"))?);
        let stopped = Arc::clone(&stop);
        let thread = thread::Builder::new().name("fabric".into());
        let thread = thread.spawn(move || serve(stopped.as_fd()));
        let thread = Some(thread.map_err(cannot("start the fabric's thread"))?);
        Ok(Self { ticket: Ticket { place, secret }, stop, thread })
    }

    /// All that a peer needs to attach.
    pub fn ticket(&self) -> Ticket {
        self.ticket.clone()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        _ = rustix::io::write(&self.stop, &1u64.to_ne_bytes());
        _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Waits until a descriptor is readable or closed, and says which are. A signal ends it early.
pub(crate) fn wait<'a>(
    descriptors: impl IntoIterator<Item = BorrowedFd<'a>>,
    at_most: Duration,
) -> Vec<bool> {
    let watch = |descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN);
    let mut watched: Vec<_> = descriptors.into_iter().map(watch).collect();
    _ = poll(&mut watched, Timespec::try_from(at_most).ok().as_ref());
    watched.iter().map(|one| !one.revents().is_empty()).collect()
}
