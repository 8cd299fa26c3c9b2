//! The heap's life outside memory. `docs/storage.md` gives the formats and the reasons.
//!
//! [`Log`] is what writers and readers share with the threads in [`upkeep`](crate::upkeep). None of
//! the methods that they use waits for the disk.

pub mod directory;
pub mod floors;
pub mod growing;
mod home;
pub mod journal;
pub mod manifest;
mod room;
pub mod sanity;
mod signal;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use home::Copies;
pub use home::{Home, Sources, read_object};
use journal::Journal;
use manifest::{Event, Extent, Number, Object, Sum};
pub use room::{Asker, Room};
pub use signal::{Bell, Progress};

use crate::disk::Pool;
use crate::mirror::Mirror;
use crate::sync::{AtomicU64, Mutex, SeqCst};
use crate::{Durability, Error, Result};

/// Under [`Durability::Periodic`], replies wait once the last durable cut is this old.
const PERIODIC_LAG: Duration = Duration::from_millis(900);

/// An event that waits for the marker of its epoch, and the blocks that are free once it is durable.
pub struct Noted {
    pub epoch: u64,
    pub event: Event,
    pub frees: Vec<Range<u64>>,
}

pub struct Log {
    pub sources: Sources,
    pub room: Room,
    pub mirror: Mirror,
    pub durability: Durability,
    /// The most of the segments' bytes to keep in the file, once the shared tier has them.
    pub cache_bytes: u64,
    /// Every segment that recovery might find, and the next number.
    pub homes: Mutex<(BTreeMap<Number, Arc<Home>>, Number)>,
    pub noted: Mutex<Vec<Noted>>,
    /// The last epoch that is durable, and the time that is.
    pub durable: Progress,
    pub durable_clock_ms: AtomicU64,
    /// A reader has seen a record expire at this time.
    pub needed_clock_ms: AtomicU64,
    /// A tombstone of an earlier epoch hides nothing that recovery could find.
    pub horizon: AtomicU64,
    /// The most bytes that a waiting writer needs; the keeper's rounds; and why its last fell short.
    pub wanted_bytes: AtomicU64,
    /// How many writers have been promised room and have yet to use it, and the most bytes of any.
    promised: Mutex<(usize, u64)>,
    pub rounds_begun: AtomicU64,
    pub rounds: Progress,
    pub shortage: Mutex<Option<Error>>,
    pub flusher: Bell,
    pub keeper: Bell,
    pub uploader: Bell,
    /// Why nothing more is written: the store is closed, or a write or a sync has failed.
    refusal: OnceLock<Error>,
    /// Why no later epoch will be durable.
    failure: OnceLock<Error>,
    opened: Instant,
    /// When the last durable cut was made, in milliseconds since then.
    cut_ms: AtomicU64,
    /// With none, the shared tier is read on the caller's thread.
    tier_readers: Option<Pool>,
}

impl Log {
    pub fn new(sources: Sources, journal: &Journal, options: &crate::Options) -> Self {
        let manifest = &journal.manifest;

        let homes = manifest
            .segments
            .iter()
            .map(|(number, kept)| (*number, Arc::new(Home::recovered(*number, kept))));
        let log = Self {
            sources,
            room: Room::around(journal, options.segment_bytes as u64),
            mirror: Mirror::new(!options.is_member),
            durability: options.durability,
            cache_bytes: options.cache_bytes,
            homes: Mutex::new((homes.collect(), manifest.next_segment)),
            noted: Mutex::default(),
            durable: Progress::default(),
            durable_clock_ms: AtomicU64::new(manifest.clock_ms),
            needed_clock_ms: AtomicU64::new(0),
            horizon: AtomicU64::new(0),
            wanted_bytes: AtomicU64::new(0),
            promised: Mutex::default(),
            rounds_begun: AtomicU64::new(0),
            rounds: Progress::default(),
            shortage: Mutex::default(),
            flusher: Bell::default(),
            keeper: Bell::default(),
            uploader: Bell::default(),
            refusal: OnceLock::new(),
            failure: OnceLock::new(),
            opened: Instant::now(),
            cut_ms: AtomicU64::new(0),
            tier_readers: options.has_threads.then(|| Pool::new("tier-reader")),
        };
        log.durable.raise_to(manifest.epoch);
        log
    }

    /// Finds a new segment its place in the file. `epoch` reads the commit epoch.
    pub fn open_home(
        &self,
        len: usize,
        asker: Asker,
        epoch: impl FnOnce() -> u64,
    ) -> Option<Arc<Home>> {
        self.keeper.ring();
        self.flusher.ring();
        let copies =
            Copies { local: Some(self.room.take(len as u64, asker)?), ..Copies::default() };
        Some(self.add_home(None, copies, epoch))
    }

    /// Gives a number to a segment of another store's, whose directory is in this file.
    pub fn borrow_home(
        &self,
        object: Object,
        sum: Sum,
        directory: Extent,
        epoch: impl FnOnce() -> u64,
    ) -> Arc<Home> {
        let copies =
            Copies { local: None, sum: Some(sum), directory: Some(directory), is_uploaded: true };
        self.add_home(Some(object), copies, epoch)
    }

    fn add_home(
        &self,
        origin: Option<Object>,
        copies: Copies,
        epoch: impl FnOnce() -> u64,
    ) -> Arc<Home> {
        let (homes, next) = &mut *self.homes.lock();
        let home = Arc::new(Home::new(*next, epoch(), origin, copies));
        next.0 += 1;
        homes.insert(home.number, home.clone());
        home
    }

    /// Writes a directory into the file. Unlike the rest here, it waits for the disk.
    pub fn place_directory(&self, mut bytes: Vec<u8>) -> Result<Extent> {
        let blocks = self.room.take(bytes.len() as u64, Asker::Put).ok_or(Error::DiskFull)?;
        let extent = Extent { offset: blocks.start, sum: Sum::of(&bytes) };
        bytes.resize((blocks.end - blocks.start) as usize, 0);
        journal::write(&*self.sources.disk, blocks.start, &bytes)
            .inspect_err(|cause| self.fail(cause))?;
        Ok(extent)
    }

    /// Has the marker of the present epoch, which `epoch` reads, carry `event`.
    pub fn note(&self, event: Event, frees: Vec<Range<u64>>, epoch: impl FnOnce() -> u64) {
        let mut noted = self.noted.lock();
        noted.push(Noted { epoch: epoch(), event, frees });
    }

    /// Notes that the cleaner has emptied a segment.
    pub fn free_home(&self, home: &Home, epoch: impl FnOnce() -> u64) {
        let Copies { local, directory, .. } = {
            let mut copies = home.copies.lock();
            Copies {
                local: copies.local.take(),
                directory: copies.directory.take(),
                ..Copies::default()
            }
        };
        let event =
            Event::Freed { number: home.number, may_be_uploaded: self.sources.tier.is_some() };
        self.note(event, local.into_iter().chain(directory.map(|it| it.blocks())).collect(), epoch);
        // Only now may the horizon pass it: what follows from that is noted after it.
        self.homes.lock().0.remove(&home.number);
        self.flusher.ring();
    }

    /// Moves the horizon up to the oldest segment that may hold a superseded record.
    pub fn advance_horizon(&self, settled_epoch: u64, is_all_live: impl Fn(Number) -> bool) -> u64 {
        let oldest = self
            .homes
            .lock()
            .0
            .values()
            .find(|home| !is_all_live(home.number))
            .map(|home| home.born_epoch);
        let horizon = oldest.unwrap_or(u64::MAX).min(settled_epoch + 1);
        self.horizon.fetch_max(horizon, SeqCst).max(horizon)
    }

    /// Asks the keeper for room.
    pub fn want(self: &Arc<Self>, bytes: u64) -> Promise {
        let mut promised = self.promised.lock();
        *promised = (promised.0 + 1, promised.1.max(bytes));
        drop(promised);
        self.wanted_bytes.fetch_max(bytes, SeqCst);
        let round = self.rounds_begun.load(SeqCst) + 1;
        self.keeper.ring();
        Promise { log: self.clone(), round }
    }

    /// The room that the keeper must not take back yet.
    pub fn promised_bytes(&self) -> u64 {
        self.promised.lock().1
    }

    /// The last epoch that a reply may show.
    #[inline]
    pub fn released_epoch(&self) -> u64 {
        let is_recent = || {
            self.elapsed_ms() - self.cut_ms.load(SeqCst).min(self.elapsed_ms())
                < PERIODIC_LAG.as_millis() as u64
        };
        match self.durability {
            Durability::Periodic if self.failure.get().is_none() && is_recent() => u64::MAX,
            _ => self.durable.get(),
        }
    }

    /// Asks for `epoch` to be made durable. It fails if that can no longer happen.
    pub fn poll_durable(&self, epoch: u64, waker: &Waker) -> Poll<Result<()>> {
        if self.durable.poll(epoch, waker).is_ready() {
            return Poll::Ready(Ok(()));
        }
        self.flusher.ring();
        self.failure.get().map_or(Poll::Pending, |failure| Poll::Ready(Err(failure.clone())))
    }

    pub fn elapsed_ms(&self) -> u64 {
        self.opened.elapsed().as_millis() as u64
    }

    pub fn note_cut(&self, cut_ms: u64) {
        self.cut_ms.store(cut_ms, SeqCst);
    }

    #[inline]
    pub fn check_writable(&self) -> Result<()> {
        self.refusal.get().map_or(Ok(()), |refusal| Err(refusal.clone()))
    }

    pub fn check_not_failed(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    pub fn refuse_writes(&self, reason: Error) {
        _ = self.refusal.set(reason);
        self.rounds.raise_to(u64::MAX - 1);
        [&self.flusher, &self.keeper, &self.uploader].into_iter().for_each(Bell::ring);
    }

    /// After a failed write or sync, nothing is known of what the file holds, so none is tried again.
    pub fn fail(&self, cause: &Error) {
        if self.failure.get().is_none() {
            tracing::error!(%cause, "the store takes no more writes until it is opened again");
        }
        self.stop(cause);
    }

    /// Ends every wait for the disk, and takes no more writes.
    pub fn stop(&self, cause: &Error) {
        self.refuse_writes(Error::Stopped(cause.to_string().into()));
        _ = self.failure.set(Error::OutcomeUnknown(cause.to_string().into()));
        self.durable.raise_to(0);
        self.mirror.fail();
    }
}

/// Room that the keeper has been asked for, and keeps free until this is dropped.
pub struct Promise {
    log: Arc<Log>,
    round: u64,
}

impl Promise {
    /// Ready when the keeper has done what it can.
    pub fn poll(&self, waker: &Waker) -> Poll<()> {
        self.log.rounds.poll(self.round, waker)
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        let (count, bytes) = &mut *self.log.promised.lock();
        *count -= 1;
        *bytes = if *count == 0 { 0 } else { *bytes };
    }
}
