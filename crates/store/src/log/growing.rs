//! Writes a segment into its blocks, piece by piece.

use std::ops::Range;

use super::journal;
use super::manifest::{Extent, Sum};
use crate::Result;
use crate::disk::{BLOCK_BYTES, Disk};

/// Syncing blocks that have been written before changes no metadata, which halves its time. So
/// zeros go this far ahead of a piece of less than `SMALL_BYTES`.
const AHEAD_BYTES: u64 = 256 << 10;
const SMALL_BYTES: u64 = 16 << 10;
static ZEROS: [u8; AHEAD_BYTES as usize] = [0; _];

pub struct Growing {
    pub blocks: Range<u64>,
    /// Of what has been written.
    pub sum: Sum,
    /// How far its blocks have been.
    touched: u64,
}

impl Growing {
    pub fn new(blocks: Range<u64>) -> Self {
        Self { blocks, sum: Sum::default(), touched: 0 }
    }

    pub fn written(extent: Extent) -> Self {
        Self { sum: extent.sum, ..Self::new(extent.blocks()) }
    }

    pub fn extent(&self) -> Extent {
        Extent { offset: self.blocks.start, sum: self.sum }
    }

    pub fn room_bytes(&self) -> u64 {
        self.blocks.end - self.blocks.start
    }

    /// The caller knows that `bytes` fit.
    pub fn append(&mut self, disk: &dyn Disk, bytes: &[u8]) -> Result<()> {
        let end = self.sum.len + bytes.len() as u64;
        assert!(end <= self.room_bytes());
        // Whole blocks come first, or the system would read what they held before.
        if end > self.touched {
            let step = if (bytes.len() as u64) < SMALL_BYTES { AHEAD_BYTES } else { BLOCK_BYTES };
            let start = self.touched.max(end / BLOCK_BYTES * BLOCK_BYTES);
            self.touched = end.next_multiple_of(step).min(self.room_bytes());
            journal::write(
                disk,
                self.blocks.start + start,
                &ZEROS[..(self.touched - start) as usize],
            )?;
        }
        journal::write(disk, self.blocks.start + self.sum.len, bytes)?;
        self.sum = self.sum.and(bytes);
        Ok(())
    }
}
