//! Gives segments their ids and memory, and gives freed memory back to the system.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::{SEGMENT_BYTES, SEGMENT_IDS, SegmentId};
use crate::memory::{Mapping, Ranges, Sharing};
use crate::{MAX_VALUE_BYTES, Result};

/// Every frame starts at a multiple of this, which is a whole number of pages.
pub const UNIT_BYTES: usize = 16 << 10;

/// Freed memory kept for the next segments, which then need no page faults: this much, or a 32nd
/// of the heap. Unit tests keep none, so that a record freed too early turns to zeros.
const SPARE_BYTES: usize = if cfg!(test) { 1 } else { 2 * SEGMENT_BYTES };

pub struct Frames {
    memory: Arc<Mapping>,
    /// The half of the mapping that is on huge pages, in frames of [`SEGMENT_BYTES`].
    whole: Ranges,
    /// The half for frames of any other size, which would leave huge pages half used.
    odd: Ranges,
    /// Freed frames that still have their memory, oldest first.
    spare: VecDeque<Range<usize>>,
    spare_bytes: usize,
    free_ids: Vec<SegmentId>,
    ids_used: usize,
}

impl Frames {
    /// Reserves well over `limit_bytes`, for gaps and for segments that wait to be freed.
    pub fn new(limit_bytes: usize, sharing: Sharing) -> Result<Self> {
        let half = (limit_bytes * 3 / 2 + 4 * MAX_VALUE_BYTES).next_multiple_of(SEGMENT_BYTES);
        let memory = Arc::new(Mapping::reserve(2 * half, sharing)?);
        memory.prefer_huge_pages(0..half);
        Ok(Self {
            memory,
            // No frame starts at 0, which stands for a cold segment.
            whole: Ranges::new(SEGMENT_BYTES..half),
            odd: Ranges::new(half..2 * half),
            spare: VecDeque::new(),
            spare_bytes: 0,
            free_ids: Vec::new(),
            ids_used: 1,
        })
    }

    pub fn memory(&self) -> Arc<Mapping> {
        self.memory.clone()
    }

    pub fn allocate_id(&mut self) -> Option<SegmentId> {
        self.free_ids.pop().or_else(|| {
            self.ids_used += 1;
            (self.ids_used <= SEGMENT_IDS).then_some(SegmentId(self.ids_used as u32 - 1))
        })
    }

    pub fn free_id(&mut self, id: SegmentId) {
        self.free_ids.push(id);
    }

    pub fn allocate(&mut self, len: usize) -> Option<Range<usize>> {
        let Some(position) = self.spare.iter().rposition(|frame| frame.len() == len) else {
            return self.ranges(len).allocate(len);
        };
        self.spare_bytes -= len;
        self.spare.remove(position)
    }

    /// # Safety
    /// Nothing refers into `frame`.
    pub unsafe fn free(&mut self, frame: Range<usize>, heap_bytes: usize) {
        self.spare_bytes += frame.len();
        self.spare.push_back(frame);
        while self.spare_bytes > SPARE_BYTES.max(heap_bytes / 32) {
            let frame = self.spare.pop_front().expect("spare bytes lie in spare frames");
            self.spare_bytes -= frame.len();
            // SAFETY: the caller's promise, now or when the frame was freed.
            unsafe { self.memory.release(frame.clone()) };
            self.ranges(frame.len()).free(frame);
        }
    }

    fn ranges(&mut self, len: usize) -> &mut Ranges {
        if len == SEGMENT_BYTES { &mut self.whole } else { &mut self.odd }
    }
}
