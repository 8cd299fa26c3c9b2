//! The mapping that all tenants' indexes share, in cache lines.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use crate::memory::{LINE_BYTES, Ranges, Shared, Sharing, Words};
use crate::sync::{AtomicU32, AtomicU64, Mutex, Relaxed};
use crate::turn::Turn;
use crate::{Error, Result};

/// The entries in a bucket.
pub const SLOTS: usize = 5;

/// The directory slots in a line.
const U32S_PER_LINE: usize = LINE_BYTES / size_of::<u32>();

/// One cache line of a page: a bucket, or the page's header.
#[repr(C, align(64))]
pub struct Line {
    pub hashes: [AtomicU32; SLOTS],
    /// How many entries found this bucket full and lie in a later one.
    pub displaced: AtomicU32,
    /// Each an [`Entry`](crate::heap::Entry), or 0.
    pub words: [AtomicU64; SLOTS],
}

const _: () = assert!(size_of::<Line>() == LINE_BYTES);

// SAFETY: atomics with no padding. A line changes between this and a directory's 32-bit words only
// while it is free, when no other thread can see it.
unsafe impl Shared for Line {}

pub struct Arena {
    pub lines: Words<Line>,
    free: Mutex<Ranges>,
    used_lines: AtomicU64,
}

impl Arena {
    pub fn new(limit_bytes: usize, sharing: Sharing) -> Result<Self> {
        let count = (limit_bytes / LINE_BYTES).min(u32::MAX as usize);
        let lines = Words::reserve_as(count, sharing)?;
        lines.prefer_huge_pages();
        Ok(Self { lines, free: Mutex::new(Ranges::new(0..count)), used_lines: AtomicU64::new(0) })
    }

    pub fn used_bytes(&self) -> u64 {
        self.used_lines.load(Relaxed) * LINE_BYTES as u64
    }

    /// The 32-bit words that start at `line`.
    #[inline]
    pub fn u32s(&self, line: usize) -> &[AtomicU32] {
        &self.lines.as_u32s()[line * U32S_PER_LINE..]
    }

    /// The lines that hold `count` 32-bit words.
    pub fn lines_for_u32s(count: usize) -> usize {
        count.div_ceil(U32S_PER_LINE)
    }

    /// Takes a range of each of `counts` lines, or none at all. They hold whatever they held.
    pub fn allocate<const N: usize>(&self, counts: [usize; N]) -> Result<[Range<usize>; N]> {
        let mut free = self.free.lock();
        let taken = counts.map(|count| if count == 0 { Some(0..0) } else { free.allocate(count) });
        if taken.contains(&None) {
            taken.into_iter().flatten().for_each(|lines| free.free(lines));
            return Err(Error::Full);
        }
        self.used_lines.fetch_add(counts.iter().sum::<usize>() as u64, Relaxed);
        Ok(taken.map(Option::unwrap_or_default))
    }

    pub fn free(&self, lines: Range<usize>) {
        self.used_lines.fetch_sub(lines.len() as u64, Relaxed);
        self.free.lock().free(lines);
    }

    /// Frees lines that a reader may still be looking at.
    pub fn retire(self: &Arc<Self>, all: Vec<Range<usize>>, turn: &Turn) {
        let arena = Arc::downgrade(self);
        turn.after_all(move || {
            if let Some(arena) = arena.upgrade() {
                all.into_iter().for_each(|lines| arena.free(lines));
            }
        });
    }
}
