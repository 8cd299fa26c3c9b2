//! What is known of one segment besides its bytes.

use std::ops::Range;
use std::sync::Arc;

use super::Entry;
use crate::log::Home;
use crate::log::directory::Listing;
use crate::memory::HUGE_PAGE_BYTES;
use crate::names::NEVER;

/// The size of a segment that records share.
pub const SEGMENT_BYTES: usize = HUGE_PAGE_BYTES;

/// About this many records' expiry times stand for a segment's.
const SAMPLES: usize = 32;

/// Names a segment for as long as it holds records, until the store is closed. Never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SegmentId(pub(super) u32);

impl SegmentId {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Owns a segment: whoever holds it may append to it, move it, clean it or retire it.
pub struct Segment {
    pub id: SegmentId,
    /// The room that it has, or had.
    pub size: usize,
    pub used_bytes: usize,
    /// Where it lies outside memory, in a durable store.
    pub home: Option<Arc<Home>>,
    /// Whether reading it has shown that it can be neither warmed nor cleaned.
    pub is_damaged: bool,
    /// Orders the sealed segments by when they came into memory, or left it.
    pub arrival: u64,
    /// No record in it has a later epoch.
    pub sealed_epoch: u64,
    /// Where it lies in the heap's mapping, unless it is cold.
    pub(super) frame: Option<Range<usize>>,
    /// How much of it the flusher has been told of.
    pub(super) noted_bytes: usize,
    pub(super) appended_live_bytes: u64,
    /// A tombstone has an index entry but counts as no live bytes.
    pub(super) tombstone_bytes: u64,
    pub(super) surveyed_garbage_bytes: u64,
    /// The expiry times of the sampled records that have one.
    expiry_samples: Vec<u64>,
    samples: u64,
    next_sample_at: usize,
    /// Gaps are random so that no pattern of writes can hide between the samples.
    gaps: fastrand::Rng,
}

impl Segment {
    pub(super) fn new(
        id: SegmentId,
        size: usize,
        frame: Option<Range<usize>>,
        home: Option<Arc<Home>>,
    ) -> Self {
        Self {
            id,
            size,
            used_bytes: 0,
            gaps: fastrand::Rng::with_seed(home.as_ref().map_or(id.0.into(), |home| home.number.0)),
            home,
            is_damaged: false,
            arrival: 0,
            sealed_epoch: 0,
            frame,
            noted_bytes: 0,
            appended_live_bytes: 0,
            tombstone_bytes: 0,
            surveyed_garbage_bytes: 0,
            expiry_samples: Vec::new(),
            samples: 0,
            next_sample_at: 0,
        }
    }

    pub fn is_cold(&self) -> bool {
        self.frame.is_none()
    }

    /// Whether no index can refer to any of its records.
    pub fn is_dead(&self, live_bytes: u64) -> bool {
        live_bytes == 0 && self.tombstone_bytes == 0
    }

    #[inline]
    pub(super) fn has_room(&self, size: usize) -> bool {
        self.used_bytes + size <= self.size
    }

    /// Takes the next `size` bytes for a record, and returns its entry.
    #[inline]
    pub(super) fn count<'t>(
        &mut self,
        size: usize,
        is_tombstone: bool,
        expires_at_ms: u64,
    ) -> Entry<'t> {
        assert!(self.has_room(size));
        let entry = self.entry(self.used_bytes, size, is_tombstone);
        self.used_bytes += size;
        self.appended_live_bytes += entry.live_bytes();
        self.tombstone_bytes += if is_tombstone { size as u64 } else { 0 };
        if self.next_sample_at < self.used_bytes {
            self.sample(if is_tombstone { NEVER } else { expires_at_ms });
        }
        entry
    }

    /// The entry that an index has for the record at `offset`, if that is live.
    #[inline]
    pub fn entry<'t>(&self, offset: usize, size: usize, is_tombstone: bool) -> Entry<'t> {
        Entry::new(self.id, offset, if is_tombstone { 0 } else { size })
    }

    /// The same for the record that is listed `at`.
    #[inline]
    pub fn listed_entry<'t>(&self, listings: &[Listing], at: usize) -> Entry<'t> {
        let offset = listings[at].record.offset as usize;
        let end = listings.get(at + 1).map_or(self.used_bytes, |next| next.record.offset as usize);
        self.entry(offset, end - offset, listings[at].is_tombstone)
    }

    /// Counts the newest record once for each sample point that it covers.
    #[cold]
    fn sample(&mut self, expires_at_ms: u64) {
        while self.next_sample_at < self.used_bytes {
            self.samples += 1;
            self.expiry_samples.extend((expires_at_ms != NEVER).then_some(expires_at_ms));
            self.next_sample_at += self.gaps.usize(1..=2 * self.size.div_ceil(SAMPLES));
        }
    }

    /// An estimate of the room that cleaning it would win, if no tombstone had to be kept.
    pub(super) fn garbage_bytes(&self, live_bytes: u64, now_ms: u64) -> u64 {
        let expired = self.expiry_samples.iter().filter(|at_ms| **at_ms <= now_ms).count() as u64;
        let kept_bytes = live_bytes - live_bytes * expired / self.samples.max(1);
        (self.size as u64).saturating_sub(kept_bytes)
    }

    pub(super) fn needed_tombstone_bytes(&self, horizon: u64) -> u64 {
        if self.sealed_epoch < horizon { 0 } else { self.tombstone_bytes }
    }
}
