//! Divides the file. Space is reserved ahead of the writers, so that a commit that others can see
//! can always be written, and a full disk refuses it before.

use std::ops::Range;

use super::journal::Journal;
use super::sanity::FILE_BYTES;
use crate::disk::{BLOCK_BYTES, Disk};
use crate::memory::Ranges;
use crate::sync::Mutex;
use crate::{Error, Result};

/// In segments: the space that only deletes, cleaning and checkpoints may use; what is kept ready
/// with that; and the most that is kept.
const RESERVE: u64 = 4;
const READY: u64 = 12;
const MOST_READY: u64 = 16;

/// Who asks for space, with the segments that it must leave.
#[derive(Clone, Copy)]
pub enum Asker {
    Put = RESERVE as isize,
    Delete = RESERVE as isize / 2,
    Upkeep = 0,
}

pub struct Room {
    segment_bytes: u64,
    /// Free blocks that have disk space.
    ready: Mutex<Ranges>,
    /// Free blocks that may have none. Its holder alone talks to the disk.
    holes: Mutex<Ranges>,
}

impl Room {
    /// All is free that `journal` and its manifest do not use.
    pub fn around(journal: &Journal, segment_bytes: u64) -> Self {
        let start = journal.end();
        let used = journal.manifest.blocks().chain([journal.checkpoint_blocks()]);
        let mut used: Vec<_> = used.filter(|blocks| !blocks.is_empty()).collect();
        used.sort_unstable_by_key(|blocks| blocks.start);
        let (mut holes, mut position) = (Ranges::default(), start);
        for blocks in used.into_iter().chain([FILE_BYTES..FILE_BYTES; 1]) {
            holes.free(position as usize..blocks.start as usize);
            position = position.max(blocks.end);
        }
        Self { segment_bytes, ready: Mutex::default(), holes: Mutex::new(holes) }
    }

    /// Takes ready blocks for `len` bytes. It never waits for the disk.
    pub fn take(&self, len: u64, asker: Asker) -> Option<Range<u64>> {
        let (mut ready, len) = (self.ready.lock(), len.next_multiple_of(BLOCK_BYTES));
        let kept = asker as u64 * self.segment_bytes;
        let blocks =
            (ready.total() as u64 >= len + kept).then(|| ready.allocate(len as usize))??;
        Some(blocks.start as u64..blocks.end as u64)
    }

    /// Whether the cleaner could open a segment.
    pub fn has_segment(&self) -> bool {
        self.ready.lock().largest() as u64 >= self.segment_bytes
    }

    pub fn give_back(&self, blocks: Range<u64>) {
        self.ready.lock().free(blocks.start as usize..blocks.end as usize);
    }

    /// Takes blocks for `len` bytes from the reserve, or else from the disk.
    pub fn insist(&self, disk: &dyn Disk, len: u64) -> Option<Range<u64>> {
        self.take(len, Asker::Upkeep).or_else(|| self.reserve(&mut self.holes.lock(), disk, len))
    }

    /// Has `journal` write its manifest whole, in space from here.
    pub fn checkpoint(&self, journal: &mut Journal, disk: &dyn Disk) -> Result<()> {
        let room = |len| self.insist(disk, len).map(|blocks| blocks.start).ok_or(Error::DiskFull);
        journal.checkpoint(disk, room).map(|replaced| self.give_back(replaced))
    }

    /// Brings the ready space to its usual size, with `wanted` bytes in one piece besides. Returns
    /// whether a writer could now take those.
    pub fn replenish(&self, disk: &dyn Disk, wanted: u64) -> bool {
        let mut holes = self.holes.lock();
        let ready = || self.ready.lock().total() as u64;
        let piece = wanted.max(self.segment_bytes).next_multiple_of(BLOCK_BYTES);
        let has_piece = || self.ready.lock().largest() as u64 >= piece;
        while ready() < READY * self.segment_bytes + wanted || !has_piece() {
            let len = if has_piece() { self.segment_bytes } else { piece };
            let Some(blocks) = self.reserve(&mut holes, disk, len) else { break };
            self.give_back(blocks);
        }
        has_piece() && ready() >= RESERVE * self.segment_bytes + piece
    }

    /// Gives the disk back what is ready beyond the most that is kept.
    pub fn trim(&self, disk: &dyn Disk) {
        let mut holes = self.holes.lock();
        loop {
            let mut ready = self.ready.lock();
            let surplus = ready.total().saturating_sub((MOST_READY * self.segment_bytes) as usize);
            // Scraps first, since no segment fits them.
            let len = ready.smallest().min(surplus);
            let Some(blocks) = (len > 0).then(|| ready.allocate(len)).flatten() else { return };
            drop(ready);
            _ = disk.release(blocks.start as u64..blocks.end as u64);
            holes.free(blocks);
        }
    }

    /// Gives the disk back every hole, in case one had space when the file was last open.
    pub fn release_holes(&self, disk: &dyn Disk) {
        let holes = self.holes.lock();
        holes.iter().for_each(|hole| {
            _ = disk.release(hole.start as u64..hole.end.min(hole.start + (1 << 40)) as u64)
        });
    }

    fn reserve(&self, holes: &mut Ranges, disk: &dyn Disk, len: u64) -> Option<Range<u64>> {
        let hole = holes.allocate(len.next_multiple_of(BLOCK_BYTES) as usize)?;
        let blocks = hole.start as u64..hole.end as u64;
        disk.reserve(blocks.clone()).map(|()| blocks).inspect_err(|_| holes.free(hole)).ok()
    }
}
