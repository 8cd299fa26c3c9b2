//! The word by which an index refers to a record.
//!
//! ```text
//! 63      50 49    40 39        19 18       1      0
//! |  slot   |  size  |  segment   |  offset  | locked |
//! ```
//!
//! The offset is in units of 8 bytes. The size is a small float, exact up to 512 bytes and at most
//! 1/32 too high beyond, so that accounting and prefetching need not touch the record. It is 0 for
//! a tombstone. The key's slot is there so that a tenant can be split with no look at a record.

use std::marker::PhantomData;

use tenon_slot::Slot;

use super::record::ALIGN_BYTES;
use super::{SEGMENT_BYTES, SegmentId};

const LOCKED: u64 = 1;
const OFFSET_BITS: u32 = 18;
const SEGMENT_SHIFT: u32 = 1 + OFFSET_BITS;
pub const SEGMENT_BITS: u32 = 21;
const SIZE_SHIFT: u32 = SEGMENT_SHIFT + SEGMENT_BITS;
const MANTISSA_BITS: u32 = 5;
const SLOT_SHIFT: u32 = u64::BITS - Slot::BITS;

const _: () = assert!(SEGMENT_BYTES == ALIGN_BYTES << OFFSET_BITS);

/// Refers to a record that stays in place for the turn `'t`. Never 0, since no segment has id 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'t>(u64, PhantomData<&'t ()>);

impl Entry<'_> {
    /// `size` is 0 for a tombstone.
    #[inline]
    pub(super) fn new(segment: SegmentId, offset: usize, size: usize) -> Self {
        let units = (size / ALIGN_BYTES) as u64;
        let exponent = (u64::BITS - units.leading_zeros()).saturating_sub(MANTISSA_BITS + 1);
        let size = (u64::from(exponent) << MANTISSA_BITS) + units.div_ceil(1 << exponent);
        let offset = (offset / ALIGN_BYTES) as u64;
        Self(size << SIZE_SHIFT | u64::from(segment.0) << SEGMENT_SHIFT | offset << 1, PhantomData)
    }

    /// For the index alone, with a word that it has loaded during the turn.
    #[inline]
    pub fn from_word(word: u64) -> Option<Self> {
        (word != 0).then_some(Self(word, PhantomData))
    }

    #[inline]
    pub fn word(self) -> u64 {
        self.0
    }

    #[inline]
    pub fn segment(self) -> SegmentId {
        SegmentId((self.0 >> SEGMENT_SHIFT) as u32 & ((1 << SEGMENT_BITS) - 1))
    }

    #[inline]
    pub fn offset(self) -> usize {
        (self.0 as usize >> 1 & ((1 << OFFSET_BITS) - 1)) * ALIGN_BYTES
    }

    /// The bytes that the record counts for: at least its size, or 0 for a tombstone.
    #[inline]
    pub fn live_bytes(self) -> u64 {
        let size = self.0 << Slot::BITS >> (Slot::BITS + SIZE_SHIFT);
        let exponent = (size >> MANTISSA_BITS).saturating_sub(1);
        ((size - (exponent << MANTISSA_BITS)) << exponent) * ALIGN_BYTES as u64
    }

    #[inline]
    pub fn slot(self) -> Slot {
        Slot::from_low_bits(self.0 >> SLOT_SHIFT)
    }

    #[inline]
    pub fn with_slot(self, slot: Slot) -> Self {
        Self(
            self.0 << Slot::BITS >> Slot::BITS | u64::from(slot.number()) << SLOT_SHIFT,
            PhantomData,
        )
    }

    /// Whether a transaction is committing a write to this key.
    #[inline]
    pub fn is_locked(self) -> bool {
        self.0 & LOCKED != 0
    }

    #[inline]
    pub fn with_lock(self, locked: bool) -> Self {
        Self(self.0 & !LOCKED | u64::from(locked), PhantomData)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_never_too_low_and_at_most_a_32nd_too_high() {
        for size in (0..1 << 16).chain((1 << 16..65 << 20).step_by(4001)).map(|n: usize| n & !7) {
            let entry = Entry::new(SegmentId((1 << SEGMENT_BITS) - 1), SEGMENT_BYTES - 8, size);
            let slack = if size <= 512 { 0 } else { size / 32 };
            assert!((size..=size + slack).contains(&(entry.live_bytes() as usize)), "{size}");
            assert_eq!(entry.with_lock(true).offset(), SEGMENT_BYTES - 8);
            assert_eq!(entry.segment().0, (1 << SEGMENT_BITS) - 1);
            assert!(entry.word() < 1 << 50);
        }
    }
}
