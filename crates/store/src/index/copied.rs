//! Finds the way through an index of which only copies of single lines can be had. A copy may be of
//! memory that has been reused, so any bytes will do.

use std::mem::offset_of;

use super::Root;
use super::arena::{Line, SLOTS};
use crate::memory::LINE_BYTES;

impl Root {
    /// Where in the arena the directory has the first line of the page for `hash`, as a `u32`.
    #[inline(always)]
    pub fn directory_offset(self, hash: u32) -> u64 {
        u64::from(self.directory) * LINE_BYTES as u64 + (self.slot_of(hash) * 4) as u64
    }

    /// How many buckets each page has.
    #[inline(always)]
    pub fn buckets(self) -> u32 {
        1 << self.bucket_bits
    }

    /// Where the bucket lies that is `distance` past the home of `hash`, in the page at `first_line`.
    #[inline(always)]
    pub fn bucket_offset(self, first_line: u32, hash: u32, distance: u32) -> u64 {
        let bucket = hash.wrapping_add(distance) & (self.buckets() - 1);
        (u64::from(first_line) + 1 + u64::from(bucket)) * LINE_BYTES as u64
    }
}

/// A copy of a [`Line`].
#[derive(Clone, Copy)]
pub struct Bucket<'a>(pub &'a [u8; LINE_BYTES]);

impl Bucket<'_> {
    /// One bit for each position that has this hash, though it may have no entry.
    #[inline(always)]
    pub fn matches(self, hash: u32) -> u8 {
        let hashes = self.0[offset_of!(Line, hashes)..].as_chunks().0;
        (0..SLOTS).fold(0, |all, at| all | u8::from(hashes[at] == hash.to_ne_bytes()) << at)
    }

    /// Where in the line the entry at `position` lies, and its word.
    #[inline(always)]
    pub fn entry(self, position: usize) -> (usize, u64) {
        let offset = offset_of!(Line, words) + position * 8;
        (offset, u64::from_ne_bytes(self.0[offset..].as_chunks().0[0]))
    }

    /// Whether a search must go on in the next bucket.
    #[inline(always)]
    pub fn has_displaced(self) -> bool {
        self.0[offset_of!(Line, displaced)..][..4] != [0; 4]
    }
}
