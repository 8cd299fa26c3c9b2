//! The table heap: a log of segments that holds every record of every tenant.
//!
//! A segment is the head of a [`Lane`] while it fills, then sealed, then a victim of the cleaner,
//! then retired until no turn and no pin can see it. In a durable store a sealed segment may also be
//! cold: on disk or in the shared tier only.
#![allow(unsafe_code)]

mod cold;
mod entry;
mod frames;
mod lane;
mod pin;
mod record;
mod residence;
mod segment;
mod victims;

use std::fs::File;
use std::sync::Arc;

pub use cold::{ColdRecord, ColdSegment, Stored};
use crossbeam_utils::CachePadded;
use dashmap::DashMap;
pub use entry::Entry;
use frames::Frames;
pub use frames::UNIT_BYTES;
pub use lane::{Lane, Stream, Tail};
use pin::PinCounts;
pub use pin::{Pin, ReadBuf};
pub use record::{ALIGN_BYTES, Draft, Loaded, Place, Record, Records};
use residence::Retired;
pub use segment::{SEGMENT_BYTES, Segment, SegmentId};
pub use victims::Urgency;
use victims::{Outlook, Victims};

use crate::log::{Asker, Home, Log};
use crate::memory::{Mapping, Sharing, Words};
use crate::rack::{Board, MOST_RECORD_BYTES};
use crate::sync::{Acquire, AtomicU32, AtomicU64, Mutex, MutexGuard, Relaxed, SeqCst};
use crate::turn::Turn;
use crate::{Error, Result, Version};

const SEGMENT_IDS: usize = 1 << entry::SEGMENT_BITS;

pub struct Heap {
    pub log: Option<Arc<Log>>,
    pub segment_bytes: usize,
    /// Only a store that others may read has one.
    pub board: Option<Arc<Board>>,
    pub victims: Mutex<Victims>,
    /// The commit epoch.
    epoch: CachePadded<AtomicU64>,
    memory: Arc<Mapping>,
    /// Where each segment lies in `memory`, in units of [`UNIT_BYTES`], or 0 if it is cold.
    starts: Words<AtomicU32>,
    /// A segment is put here before it leaves memory, and removed after it has come back.
    cold: DashMap<SegmentId, ColdSegment>,
    /// The bytes of each segment that an index refers to. Exact only once it is sealed.
    live_bytes: Words<AtomicU64>,
    /// The memory of all segments but those that only wait for turns to end.
    used_bytes: CachePadded<AtomicU64>,
    freed_segments: CachePadded<AtomicU64>,
    lanes: Box<[CachePadded<Mutex<Lane>>]>,
    /// One for each lane, so that readers on different cores share no counter.
    pins: Box<[Arc<PinCounts>]>,
    frames: Mutex<Frames>,
    /// What has been retired and a pin still holds.
    pinned: Mutex<Vec<Retired>>,
    /// The size of each such segment in units of [`UNIT_BYTES`], or else 0.
    stranded: Words<AtomicU32>,
}

impl Heap {
    pub fn new(
        limit_bytes: usize,
        lanes: usize,
        segment_bytes: usize,
        log: Option<Arc<Log>>,
        (epoch, sharing): (u64, Sharing),
    ) -> Result<Self> {
        let frames = Frames::new(limit_bytes + lanes * 2 * SEGMENT_BYTES, sharing)?;
        let memory = frames.memory();
        Ok(Self {
            log,
            segment_bytes,
            board: (sharing != Sharing::Private).then(|| Board::new(sharing)).transpose()?,
            victims: Mutex::default(),
            epoch: CachePadded::new(AtomicU64::new(epoch)),
            starts: Words::reserve_as(SEGMENT_IDS, sharing)?,
            cold: DashMap::new(),
            live_bytes: Words::reserve(SEGMENT_IDS)?,
            used_bytes: CachePadded::default(),
            freed_segments: CachePadded::default(),
            lanes: (0..lanes).map(|_| CachePadded::default()).collect(),
            pins: (0..lanes).map(|_| PinCounts::new(memory.clone())).collect::<Result<_>>()?,
            memory,
            frames: Mutex::new(frames),
            pinned: Mutex::default(),
            stranded: Words::reserve(SEGMENT_IDS)?,
        })
    }

    /// Those of the segments' starts and of the segments, if others may read them.
    pub fn files(&self) -> Option<[&File; 2]> {
        Some([self.starts.file()?, self.memory.file()?])
    }

    pub fn used_bytes(&self) -> u64 {
        self.used_bytes.load(Relaxed)
    }

    #[inline]
    pub fn epoch(&self) -> u64 {
        self.epoch.load(SeqCst)
    }

    /// Begins the next epoch, and returns the one that has ended.
    pub fn advance_epoch(&self) -> u64 {
        self.epoch.fetch_add(1, SeqCst)
    }

    pub fn raise_epoch(&self, epoch: u64) {
        self.epoch.fetch_max(epoch, SeqCst);
    }

    /// The version for a commit that has locked its keys, whose highest version is `highest`.
    #[inline]
    pub fn version_after(&self, highest: Version) -> Version {
        let epoch = self.epoch();
        let version = Version(highest.0 + 1).max(Version::first_of(epoch));
        if version.epoch() > epoch {
            self.epoch.fetch_max(version.epoch(), SeqCst);
        }
        version
    }

    /// While this stays the same, no entry comes to mean another record.
    #[inline]
    pub fn freed_segments(&self) -> u64 {
        self.freed_segments.load(SeqCst)
    }

    /// A record that the caller has appended and not yet settled.
    #[inline(always)]
    pub fn own_record<'t>(&'t self, entry: Entry<'t>) -> Record<'t> {
        self.place(entry).expect("a lane's segments are in memory").record()
    }

    #[inline(always)]
    pub fn look<'t>(&'t self, entry: Entry<'t>) -> Stored<'t> {
        loop {
            if let Some(place) = self.place(entry) {
                return Stored::Warm(place.record());
            }
            if let Some(record) = self.with_cold(entry, |segment| segment.find(entry).0) {
                return Stored::Cold(record);
            }
        }
    }

    /// Looks at the summary of the segment of `entry`, unless that is in memory.
    #[cold]
    pub fn with_cold<T>(&self, entry: Entry, look: impl FnOnce(&ColdSegment) -> T) -> Option<T> {
        self.cold.get(&entry.segment()).map(|segment| look(&segment))
    }

    pub fn cold_home(&self, id: SegmentId) -> Option<Arc<Home>> {
        self.cold.get(&id).map(|it| it.home.clone())
    }

    /// The id of the segment with this home, if it is cold. It holds for the turn.
    pub fn cold_id(&self, home: &Arc<Home>) -> Option<SegmentId> {
        let id = SegmentId(home.id.load(Relaxed));
        self.cold_home(id).is_some_and(|found| Arc::ptr_eq(&found, home)).then_some(id)
    }

    pub fn has_cold(&self) -> bool {
        !self.cold.is_empty()
    }

    /// Finds a record's address, unless it is cold, and does not touch it.
    #[inline(always)]
    pub fn place<'t>(&'t self, entry: Entry<'t>) -> Option<Place<'t>> {
        let start = self.starts[entry.segment().index()].load(Acquire) as usize * UNIT_BYTES;
        // SAFETY: an entry is made only for a written record, and neither a segment nor its frame is
        // reused while a turn that could have seen it is open.
        (start != 0)
            .then(|| unsafe { Place::new(self.memory.pointer(start + entry.offset()), entry) })
    }

    /// The records of a sealed segment in memory, from `offset` on.
    pub fn records<'s>(&'s self, segment: &'s Segment, offset: usize) -> Records<'s> {
        let frame = segment.frame.as_ref().expect("the segment is in memory");
        // SAFETY: its owner appends no more, and cannot free it while it is borrowed.
        Records::new(unsafe { self.bytes(frame.start, segment.used_bytes) }, offset, segment.id)
    }

    /// The bytes that a tail vouches for. Take the tails of a segment in order.
    pub fn tail_bytes<'s>(&'s self, tail: &'s Tail) -> &'s [u8] {
        // SAFETY: they are settled, and the segment is freed only after its last tail is dealt with.
        unsafe { self.bytes(tail.frame_start, tail.len) }
    }

    /// Notes that no index refers to this record.
    #[inline]
    pub fn discard(&self, entry: Entry) {
        self.live_bytes[entry.segment().index()].fetch_sub(entry.live_bytes(), Relaxed);
    }

    /// Locks the turn's own lane or, if another thread is in it, any that is free.
    #[inline]
    pub fn lane(&self, turn: &Turn) -> MutexGuard<'_, Lane> {
        let own = self.lane_number(turn);
        let mut all = self.lanes[own..].iter().chain(&self.lanes[..own]);
        all.find_map(|lane| lane.try_lock()).unwrap_or_else(|| self.lanes[own].lock())
    }

    /// The lanes that no thread is in, one after another.
    pub fn free_lanes(&self) -> impl Iterator<Item = MutexGuard<'_, Lane>> {
        self.lanes.iter().filter_map(|lane| lane.try_lock())
    }

    /// Every lane, one after another, each when its commit has ended.
    pub fn all_lanes(&self) -> impl Iterator<Item = MutexGuard<'_, Lane>> {
        self.lanes.iter().map(|lane| lane.lock())
    }

    /// Keeps a segment in place after the turn in which one of its records was found.
    #[inline]
    pub fn pin(&self, segment: SegmentId, turn: &Turn) -> Pin {
        Pin::new(&self.pins[self.lane_number(turn)], segment)
    }

    /// For a record that was found in memory.
    #[inline]
    pub fn read_buf(&self, record: Record, turn: &Turn) -> ReadBuf {
        // SAFETY: the pin is on the record's segment, and taken while the record is in place.
        unsafe { ReadBuf::pinned(record, self.pin(record.segment, turn)) }
    }

    /// The next segment worth cleaning. `spare_bytes` is the room that the store has left.
    pub fn next_victim(&self, urgency: Urgency, now_ms: u64, spare_bytes: u64) -> Option<Segment> {
        let (segment_bytes, log) = (self.segment_bytes as u64, self.log.as_deref());
        let live_bytes = &|id| self.live_bytes_of(id);
        self.victims
            .lock()
            .next(urgency, &Outlook { now_ms, spare_bytes, segment_bytes, log, live_bytes })
    }

    pub fn live_bytes_of(&self, segment: SegmentId) -> u64 {
        self.live_bytes[segment.index()].load(Relaxed)
    }

    /// Hands a segment, which is durable if the store is, to the cleaner.
    pub fn seal(&self, segment: Segment) {
        self.live_bytes[segment.id.index()].fetch_add(segment.appended_live_bytes, Relaxed);
        self.victims.lock().add(segment);
    }

    /// Whether a record is to have a segment of its own size. So a tail wastes at most an eighth.
    #[inline]
    fn needs_extent(&self, size: usize) -> bool {
        size > self.segment_bytes / 8
    }

    /// The memory for `size` bytes. There are 16 sizes to each power of two, so that a freed frame
    /// fits the next.
    fn frame_bytes(&self, size: usize) -> usize {
        size.next_multiple_of((size.next_power_of_two() / 32).max(UNIT_BYTES))
    }

    /// Makes an empty segment that fits a record of `size` bytes.
    fn open(&self, size: usize, stream: Stream, spare_bytes: Option<u64>) -> Result<Segment> {
        let asker = match (spare_bytes, stream) {
            (Some(_), _) => Asker::Put,
            (None, Stream::New) => Asker::Delete,
            (None, Stream::Survivors) => Asker::Upkeep,
        };
        let size = if self.needs_extent(size) { size } else { self.segment_bytes };
        let len = self.frame_bytes(size);
        if spare_bytes.is_some_and(|spare| len as u64 > spare || !self.victims.lock().admit(size)) {
            return Err(Error::Full);
        }
        let id = self.frames.lock().allocate_id().ok_or(Error::Full)?;
        let frame = self.frame(len).inspect_err(|_| self.free_unseen(id, None))?;
        let home = self.log.as_ref().map(|log| log.open_home(size, asker, || self.epoch()));
        if let Some(None) = home {
            self.free_unseen(id, Some(frame));
            return Err(Error::DiskFull);
        }
        self.starts[id.index()].store((frame.start / UNIT_BYTES) as u32, Relaxed);
        self.live_bytes[id.index()].store(0, Relaxed);
        Ok(Segment::new(id, size, Some(frame), home.flatten()))
    }

    /// Appends a void record to a segment that has room for it.
    #[inline]
    fn append<'t>(&'t self, segment: &mut Segment, draft: &Draft, _: &'t Turn) -> Entry<'t> {
        let start = segment.frame.as_ref().expect("a head is in memory").start + segment.used_bytes;
        let entry = segment.count(draft.size(), draft.value.is_none(), draft.expires_at_ms);
        let is_summed = self.board.is_some() && draft.size() <= MOST_RECORD_BYTES;
        // SAFETY: `count` gives each aligned range of the frame once, and checks that it fits.
        unsafe { draft.write(self.memory.pointer(start), is_summed) };
        entry
    }

    /// # Safety
    /// They are records that change no more, and that stay in place while they are borrowed.
    unsafe fn bytes(&self, frame_start: usize, len: usize) -> &[u8] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(self.memory.pointer(frame_start), len) }
    }

    #[inline]
    fn lane_number(&self, turn: &Turn) -> usize {
        if turn.lane < self.lanes.len() { turn.lane } else { turn.lane % self.lanes.len() }
    }
}
