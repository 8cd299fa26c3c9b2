//! What is known of one segment besides its bytes.

use std::ops::Range;

use super::frames::UNIT_BYTES;
use super::{Draft, Entry};
use crate::memory::HUGE_PAGE_BYTES;
use crate::names::NEVER;

/// The size of a segment that records share.
pub const SEGMENT_BYTES: usize = HUGE_PAGE_BYTES;

/// A larger record gets an extent: a segment of its own size. So a tail wastes at most an eighth.
pub const LARGEST_SHARED_BYTES: usize = SEGMENT_BYTES / 8;

/// The mean distance between the records whose expiry times stand for a segment's.
const SAMPLE_GAP_BYTES: usize = SEGMENT_BYTES / 32;

/// Names a segment for as long as it holds records. Never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SegmentId(pub(super) u32);

impl SegmentId {
    #[inline]
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

/// Owns a segment: whoever holds it may append to it, clean it or retire it.
pub struct Segment {
    pub id: SegmentId,
    /// A tombstone has an index entry but counts as no live bytes.
    pub has_tombstones: bool,
    /// Where it lies in the heap's mapping.
    pub(super) frame: Range<usize>,
    pub(super) used_bytes: usize,
    pub(super) appended_live_bytes: u64,
    /// The expiry times of the sampled records that have one.
    expiry_samples: Vec<u64>,
    samples: u64,
    next_sample_at: usize,
    /// Gaps are random so that no pattern of writes can hide between the samples.
    gaps: fastrand::Rng,
}

impl Segment {
    /// The memory for a segment whose first record has `size` bytes. Extents come in 16 sizes to
    /// each power of two, so that a freed one fits the next.
    pub(super) fn frame_bytes(size: usize) -> usize {
        if size <= LARGEST_SHARED_BYTES {
            return SEGMENT_BYTES;
        }
        size.next_multiple_of((size.next_power_of_two() / 32).max(UNIT_BYTES))
    }

    pub(super) fn new(id: SegmentId, frame: Range<usize>) -> Self {
        Self {
            id,
            has_tombstones: false,
            frame,
            used_bytes: 0,
            appended_live_bytes: 0,
            expiry_samples: Vec::new(),
            samples: 0,
            next_sample_at: 0,
            gaps: fastrand::Rng::with_seed(id.0.into()),
        }
    }

    #[inline]
    pub(super) fn has_room(&self, size: usize) -> bool {
        self.used_bytes + size <= self.frame.len()
    }

    /// Takes the next bytes for `draft`, and returns their offset and the record's entry.
    #[inline]
    pub(super) fn claim<'t>(&mut self, draft: &Draft) -> (usize, Entry<'t>) {
        assert!(self.has_room(draft.size()));
        let offset = self.used_bytes;
        let entry = self.entry(offset, draft);
        self.used_bytes += draft.size();
        self.appended_live_bytes += entry.live_bytes();
        self.has_tombstones |= draft.value.is_none();
        if self.next_sample_at < self.used_bytes {
            self.sample(draft.expires_at_ms);
        }
        (offset, entry)
    }

    #[inline]
    pub(super) fn entry<'t>(&self, offset: usize, draft: &Draft) -> Entry<'t> {
        Entry::new(self.id, offset, if draft.value.is_some() { draft.size() } else { 0 })
    }

    /// Counts the newest record once for each sample point that it covers.
    #[cold]
    fn sample(&mut self, expires_at_ms: u64) {
        while self.next_sample_at < self.used_bytes {
            self.samples += 1;
            self.expiry_samples.extend((expires_at_ms != NEVER).then_some(expires_at_ms));
            let gap_bytes = SAMPLE_GAP_BYTES.max(self.frame.len() / 32);
            self.next_sample_at += self.gaps.usize(1..2 * gap_bytes);
        }
    }

    /// An estimate of the memory that cleaning it would win.
    pub(super) fn garbage_bytes(&self, live_bytes: u64, now_ms: u64) -> u64 {
        let expired = self.expiry_samples.iter().filter(|at_ms| **at_ms <= now_ms).count() as u64;
        let kept_bytes = live_bytes - live_bytes * expired / self.samples.max(1);
        (self.frame.len() as u64).saturating_sub(kept_bytes)
    }
}
