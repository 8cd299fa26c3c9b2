//! Moves sealed segments out of memory and back, and frees what no reader can see any more.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use super::frames::UNIT_BYTES;
use super::{ColdSegment, Heap, Segment, SegmentId};
use crate::log::Home;
use crate::log::directory::Listing;
use crate::sync::{Relaxed, Release, SeqCst};
use crate::turn::Turn;
use crate::{Error, Result};

/// What waits for the readers of a segment.
pub struct Retired {
    id: SegmentId,
    frame: Option<Range<usize>>,
    /// Whether the segment itself is gone, and not only its memory.
    frees_id: bool,
}

impl Retired {
    fn frame_bytes(&self) -> u64 {
        self.frame.as_ref().map_or(0, |frame| frame.len() as u64)
    }
}

impl Heap {
    /// Frees a segment to which no index refers any more, as soon as no reader can see it.
    pub fn retire(self: &Arc<Self>, segment: Segment, turn: &Turn) {
        if let (Some(log), Some(home)) = (&self.log, &segment.home) {
            log.free_home(home, || self.epoch());
        }
        self.victims.lock().note_cleaned(&segment);
        self.free_later(Retired { id: segment.id, frame: segment.frame, frees_id: true }, turn);
    }

    /// Takes a durable segment out of memory. `listings` are of its records.
    pub fn evict(self: &Arc<Self>, segment: &mut Segment, listings: &[Listing], turn: &Turn) {
        self.summarize(segment, listings);
        self.starts[segment.id.index()].store(0, Release);
        self.free_later(
            Retired { id: segment.id, frame: segment.frame.take(), frees_id: false },
            turn,
        );
    }

    /// Brings a cold segment back, from its checked `bytes`.
    pub fn warm(&self, segment: &mut Segment, bytes: &[u8]) -> Result<()> {
        assert!(segment.frame.is_none() && bytes.len() == segment.used_bytes);
        let frame = self.frame(self.frame_bytes(segment.size))?;
        // SAFETY: the frame is new and at least that long.
        unsafe {
            self.memory.pointer(frame.start).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
        };
        self.starts[segment.id.index()].store((frame.start / UNIT_BYTES) as u32, Release);
        segment.frame = Some(frame);
        self.forget_summary(segment.id);
        Ok(())
    }

    /// Makes a cold segment of one that is recovered or borrowed. Its records are live until discarded.
    pub fn adopt(&self, home: Arc<Home>, len: usize, listings: &[Listing]) -> Result<Segment> {
        let id = self.frames.lock().allocate_id().ok_or(Error::Full)?;
        // The id may have been that of a segment in memory.
        self.starts[id.index()].store(0, Release);
        self.live_bytes[id.index()].store(0, Relaxed);
        let mut segment = Segment::new(id, len, None, Some(home));
        let ends = listings.iter().skip(1).map(|next| next.record.offset as usize).chain([len]);
        for (listing, end) in listings.iter().zip(ends) {
            segment.count(
                end - listing.record.offset as usize,
                listing.is_tombstone,
                listing.expires_at_ms(),
            );
        }
        self.summarize(&segment, listings);
        Ok(segment)
    }

    /// Frees the retired segments whose last pin has gone.
    pub fn free_unpinned(&self) {
        let waiting = std::mem::take(&mut *self.pinned.lock());
        waiting.into_iter().for_each(|retired| self.free_unless_pinned(retired));
    }

    /// The memory of a segment, if only pins keep that from being freed.
    pub fn stranded_bytes(&self, id: SegmentId) -> u64 {
        u64::from(self.stranded[id.index()].load(Relaxed)) * UNIT_BYTES as u64
    }

    /// Whether that is so of any.
    pub fn has_stranded(&self) -> bool {
        !self.pinned.lock().is_empty()
    }

    /// Takes memory for a segment, and counts it.
    pub(super) fn frame(&self, len: usize) -> Result<Range<usize>> {
        let frame = self.frames.lock().allocate(len).ok_or(Error::Full)?;
        if len != super::SEGMENT_BYTES {
            self.memory.populate(frame.clone());
        }
        self.used_bytes.fetch_add(len as u64, Relaxed);
        Ok(frame)
    }

    /// Frees what no reader has ever seen.
    pub(super) fn free_unseen(&self, id: SegmentId, frame: Option<Range<usize>>) {
        self.free_unless_pinned(Retired { id, frame, frees_id: true });
    }

    fn summarize(&self, segment: &Segment, listings: &[Listing]) {
        let home = segment.home.clone().expect("only a durable segment leaves memory");
        home.id.store(segment.id.0, Relaxed);
        let records = listings.iter().map(|listing| listing.record).collect();
        let summary = ColdSegment { home, len: segment.used_bytes as u32, records };
        self.used_bytes.fetch_add(summary.memory_bytes(), Relaxed);
        self.cold.insert(segment.id, summary);
    }

    fn forget_summary(&self, id: SegmentId) {
        if let Some((_, summary)) = self.cold.remove(&id) {
            self.used_bytes.fetch_sub(summary.memory_bytes(), Relaxed);
        }
    }

    fn free_later(self: &Arc<Self>, retired: Retired, turn: &Turn) {
        self.used_bytes.fetch_sub(retired.frame_bytes(), Relaxed);
        let heap = Arc::downgrade(self);
        turn.after_all(move || {
            if let Some(heap) = heap.upgrade() {
                heap.used_bytes.fetch_add(retired.frame_bytes(), Relaxed);
                heap.free_unless_pinned(retired);
            }
        });
    }

    fn free_unless_pinned(&self, retired: Retired) {
        // No turn can see the frame, so a new pin on it can only be the clone of one that is counted.
        if self.pins.iter().any(|counts| counts.is_pinned(retired.id)) {
            self.stranded[retired.id.index()]
                .fetch_max((retired.frame_bytes() / UNIT_BYTES as u64) as u32, Relaxed);
            return self.pinned.lock().push(retired);
        }
        self.stranded[retired.id.index()].store(0, Relaxed);
        let used_bytes = self.used_bytes.fetch_sub(retired.frame_bytes(), Relaxed);
        self.board.iter().for_each(|board| board.note_reuse());
        if let Some(frame) = retired.frame {
            // SAFETY: neither a turn nor a pin refers into it.
            unsafe { self.frames.lock().free(frame, used_bytes as usize) };
        }
        if retired.frees_id {
            self.freed_segments.fetch_add(1, SeqCst);
            self.forget_summary(retired.id);
            self.frames.lock().free_id(retired.id);
        }
    }
}
