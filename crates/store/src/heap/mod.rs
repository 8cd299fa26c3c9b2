//! The table heap: a log of segments that holds every record of every tenant.
//!
//! A segment is the head of a [`Lane`] while it fills, then sealed, then a victim of the cleaner,
//! then retired until no turn and no pin can see it, and then its id and memory are used again.
#![allow(unsafe_code)]

mod entry;
mod frames;
mod lane;
mod pin;
mod record;
mod segment;
mod victims;

use std::sync::Arc;

use crossbeam_utils::CachePadded;
pub use entry::Entry;
use frames::Frames;
pub use lane::{Lane, Stream};
use pin::PinCounts;
pub use pin::{Pin, ReadBuf};
pub use record::{Draft, Place, Record};
pub use segment::{SEGMENT_BYTES, Segment, SegmentId};
pub use victims::Urgency;
use victims::Victims;

use crate::memory::{Mapping, Words};
use crate::sync::{AtomicU32, AtomicU64, Mutex, MutexGuard, Relaxed, SeqCst};
use crate::turn::Turn;
use crate::{Error, Result};

const SEGMENT_IDS: usize = 1 << entry::SEGMENT_BITS;

pub struct Heap {
    memory: Arc<Mapping>,
    /// Where each segment lies in `memory`, in units of [`frames::UNIT_BYTES`].
    starts: Words<AtomicU32>,
    /// The bytes of each segment that an index refers to. Exact only once it is sealed.
    live_bytes: Words<AtomicU64>,
    /// The memory of all segments but those that only wait for turns to end.
    used_bytes: CachePadded<AtomicU64>,
    freed_segments: CachePadded<AtomicU64>,
    lanes: Box<[CachePadded<Mutex<Lane>>]>,
    /// One for each lane, so that readers on different cores share no counter.
    pins: Box<[Arc<PinCounts>]>,
    frames: Mutex<Frames>,
    victims: Mutex<Victims>,
    /// Retired segments that a pin still holds.
    pinned: Mutex<Vec<Segment>>,
}

impl Heap {
    pub fn new(limit_bytes: usize, lanes: usize) -> Result<Self> {
        let frames = Frames::new(limit_bytes + lanes * 2 * SEGMENT_BYTES)?;
        let memory = frames.memory();
        Ok(Self {
            starts: Words::reserve(SEGMENT_IDS)?,
            live_bytes: Words::reserve(SEGMENT_IDS)?,
            used_bytes: CachePadded::default(),
            freed_segments: CachePadded::default(),
            lanes: (0..lanes).map(|_| CachePadded::default()).collect(),
            pins: (0..lanes).map(|_| PinCounts::new(memory.clone())).collect::<Result<_>>()?,
            memory,
            frames: Mutex::new(frames),
            victims: Mutex::default(),
            pinned: Mutex::default(),
        })
    }

    pub fn used_bytes(&self) -> u64 {
        self.used_bytes.load(Relaxed)
    }

    /// While this stays the same, no entry comes to mean another record.
    #[inline]
    pub fn freed_segments(&self) -> u64 {
        self.freed_segments.load(SeqCst)
    }

    #[inline(always)]
    pub fn record<'t>(&'t self, entry: Entry<'t>) -> Record<'t> {
        self.place(entry).record()
    }

    /// Finds a record's address, and does not touch it.
    #[inline(always)]
    pub fn place<'t>(&'t self, entry: Entry<'t>) -> Place<'t> {
        let start =
            self.starts[entry.segment().index()].load(Relaxed) as usize * frames::UNIT_BYTES;
        // SAFETY: an entry is made only for a written record, and no segment is reused while a
        // turn that could have seen one of its entries is open.
        unsafe { Place::new(self.memory.pointer(start + entry.offset()), entry) }
    }

    /// The record at `offset` of a sealed segment, and the entry that an index has if it is live.
    /// `offset` moves on to the next one, and must start at 0.
    #[inline]
    pub fn next_record<'t>(
        &'t self,
        segment: &Segment,
        offset: &mut usize,
        _: &'t Turn,
    ) -> Option<(Record<'t>, Entry<'t>)> {
        (*offset < segment.used_bytes).then(|| {
            let record = self.record(Entry::new(segment.id, *offset, 0));
            let draft = record.draft();
            let entry = segment.entry(*offset, &draft);
            *offset += draft.size();
            (record, entry)
        })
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

    /// Keeps a segment in place after the turn in which one of its records was found.
    #[inline]
    pub fn pin(&self, segment: SegmentId, turn: &Turn) -> Pin {
        Pin::new(&self.pins[self.lane_number(turn)], segment)
    }

    #[inline]
    pub fn read_buf(&self, record: Record, turn: &Turn) -> ReadBuf {
        // SAFETY: the pin is on the record's segment, and taken while the record is in place.
        unsafe { ReadBuf::pinned(record, self.pin(record.segment, turn)) }
    }

    /// The next segment worth cleaning. `spare_bytes` is what the store may still take.
    pub fn next_victim(&self, urgency: Urgency, now_ms: u64, spare_bytes: u64) -> Option<Segment> {
        self.victims.lock().next(urgency, now_ms, spare_bytes, |id| self.live_bytes_of(id))
    }

    /// Every segment of `lane`'s and every sealed one, whatever they hold.
    #[cfg(test)]
    pub fn take_all(&self, lane: &mut Lane) -> Vec<Segment> {
        lane.seal_all(self);
        self.victims.lock().take_all()
    }

    pub fn live_bytes_of(&self, segment: SegmentId) -> u64 {
        self.live_bytes[segment.index()].load(Relaxed)
    }

    /// Frees a segment to which no index refers any more, as soon as no reader can see it.
    pub fn retire(self: &Arc<Self>, segment: Segment, turn: &Turn) {
        self.used_bytes.fetch_sub(segment.frame.len() as u64, Relaxed);
        let heap = Arc::downgrade(self);
        turn.after_all(move || {
            if let Some(heap) = heap.upgrade() {
                heap.used_bytes.fetch_add(segment.frame.len() as u64, Relaxed);
                heap.free_unless_pinned(segment);
            }
        });
    }

    /// Frees the retired segments whose last pin has gone.
    pub fn free_unpinned(&self) {
        let waiting = std::mem::take(&mut *self.pinned.lock());
        waiting.into_iter().for_each(|segment| self.free_unless_pinned(segment));
    }

    fn free_unless_pinned(&self, segment: Segment) {
        // No turn can see the segment, so a new pin can only be the clone of one that is counted.
        if self.pins.iter().any(|counts| counts.is_pinned(segment.id)) {
            return self.pinned.lock().push(segment);
        }
        self.freed_segments.fetch_add(1, SeqCst);
        let used_bytes = self.used_bytes.fetch_sub(segment.frame.len() as u64, Relaxed);
        // SAFETY: neither a turn nor a pin refers into it.
        unsafe { self.frames.lock().free(segment.id, segment.frame, used_bytes as usize) };
    }

    /// Makes an empty segment that fits a record of `size` bytes, within `spare_bytes`.
    fn open(&self, size: usize, spare_bytes: u64) -> Result<Segment> {
        let len = Segment::frame_bytes(size);
        if len as u64 > spare_bytes {
            return Err(Error::Full);
        }
        let (id, frame) = self.frames.lock().allocate(len).ok_or(Error::Full)?;
        if len != SEGMENT_BYTES {
            self.memory.populate(frame.clone());
        }
        self.used_bytes.fetch_add(len as u64, Relaxed);
        self.starts[id.index()].store((frame.start / frames::UNIT_BYTES) as u32, Relaxed);
        self.live_bytes[id.index()].store(0, Relaxed);
        Ok(Segment::new(id, frame))
    }

    /// Appends a void record to a segment that has room for it.
    #[inline]
    fn append<'t>(&'t self, segment: &mut Segment, draft: &Draft, _: &'t Turn) -> Entry<'t> {
        let (offset, entry) = segment.claim(draft);
        // SAFETY: `claim` gives each aligned range of the frame once, and checks that it fits.
        unsafe { draft.write(self.memory.pointer(segment.frame.start + offset)) };
        entry
    }

    fn seal(&self, segment: Segment) {
        self.live_bytes[segment.id.index()].fetch_add(segment.appended_live_bytes, Relaxed);
        self.victims.lock().add(segment);
    }

    #[inline]
    fn lane_number(&self, turn: &Turn) -> usize {
        if turn.lane < self.lanes.len() { turn.lane } else { turn.lane % self.lanes.len() }
    }
}
