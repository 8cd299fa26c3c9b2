//! Prefetches in bursts.
//!
//! A prefetch that misses the TLB holds up all that follows it until the page tables have been
//! walked, which under a hypervisor costs as much as the miss itself. The processor walks for
//! several at once only if they are close together, so addresses are gathered first.

use arrayvec::ArrayVec;

use super::{LINE_BYTES, prefetch};

/// How many addresses go out together. With many more, the processor drops some.
const CAPACITY: usize = 4;

/// Memory that is about to be needed.
#[derive(Default)]
pub struct Burst {
    lines: ArrayVec<*const u8, CAPACITY>,
    /// The start and the length of each.
    records: ArrayVec<(*const u8, usize), CAPACITY>,
}

impl Burst {
    /// Adds the first `bytes` at an address, which need not be valid.
    #[inline(always)]
    pub fn add<T>(&mut self, start: *const T, bytes: usize) {
        self.add_record(start.cast(), bytes);
    }

    /// Starts loading all of a value that is about to be searched or decoded, up to 1 KiB.
    #[inline(always)]
    pub fn load_ahead(value: &[u8]) {
        if value.len() > 2 * LINE_BYTES {
            let starts = (LINE_BYTES..value.len().min(16 * LINE_BYTES)).step_by(LINE_BYTES);
            starts.for_each(|at| prefetch(value.as_ptr().wrapping_add(at)));
        }
    }

    #[inline(always)]
    pub(crate) fn add_line<T>(&mut self, address: *const T) {
        self.lines.push(address.cast());
        if self.lines.is_full() {
            self.issue_lines();
        }
    }

    #[inline(always)]
    pub(crate) fn add_record(&mut self, start: *const u8, len: usize) {
        self.records.push((start, len));
        if self.records.is_full() {
            self.issue_records();
        }
    }

    /// Starts loading what has been added and has not gone out yet.
    #[inline(always)]
    pub fn issue(&mut self) {
        self.issue_lines();
        self.issue_records();
    }

    #[inline(always)]
    fn issue_lines(&mut self) {
        self.lines.iter().for_each(|line| prefetch(*line));
        self.lines.clear();
    }

    #[inline(always)]
    fn issue_records(&mut self) {
        // Four points cover three lines' worth wherever it starts, with no branch to mispredict. The
        // processor follows a longer copy by itself.
        for &(start, len) in &self.records {
            let third = len.min(3 * LINE_BYTES).saturating_sub(1) / 3;
            (0..4).for_each(|point| prefetch(start.wrapping_add(point * third)));
        }
        self.records.clear();
    }
}
