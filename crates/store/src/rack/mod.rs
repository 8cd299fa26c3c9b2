//! Gets from the memory of another process's store, with no help from that process.
//!
//! The *owner* keeps four regions in files of memory, and says on its [`Board`] what a *peer* cannot
//! see in the index. The peer takes no lock and holds no memory back, so its [`Lookup`] may copy
//! anything at all. It finds that out afterwards, and leaves the key to the owner.

mod board;
mod lookup;
mod search;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io;

pub use board::{Board, Notice};
pub use lookup::{Finding, LANDING_BYTES, Lookup, MOST_FETCHES, Terms};

use crate::handover::Membership;
use crate::shared::Core;

/// Of the board, the index and the heap. Only stores with the same may read each other.
pub const LAYOUT_VERSION: u32 = 1;

/// A larger record is left to its owner.
pub const MOST_RECORD_BYTES: usize = 16 << 10;

/// In the order of [`Membership::regions`].
#[derive(Clone, Copy)]
enum Region {
    Board,
    Index,
    /// Where in the heap each segment lies.
    Starts,
    Heap,
}

/// Some of the owner's bytes, to be copied into the peer's landing buffer. Each aligned word must be
/// copied at one instant, and all these numbers are multiples of 8.
#[derive(Clone, Copy, Debug)]
pub struct Fetch {
    /// Its position among the owner's [regions](Membership::regions).
    pub region: u8,
    /// Where the bytes start there.
    pub offset: u64,
    /// How many they are.
    pub len: u32,
    /// Where they go in the landing buffer.
    pub into: u32,
    /// What to tell [`Lookup::fail`], if they cannot be had.
    pub tag: u32,
}

/// The owner's part in a rack.
impl Membership<'_> {
    /// The files that peers read. It fails unless the store was opened [for that](crate::Options::sharing).
    pub fn regions(&self) -> io::Result<Vec<File>> {
        let Core { heap, arena, .. } = &*self.store.core;
        let files = || {
            let [starts, segments] = heap.files()?;
            Some([heap.board.as_ref()?.file()?, arena.lines.file()?, starts, segments])
        };
        files().ok_or(io::ErrorKind::Unsupported)?.into_iter().map(File::try_clone).collect()
    }

    /// Tells peers the view in which the store serves, if any, and until when by the owner's clock.
    /// `standing` is asked under a lock, so that the last to call says what holds.
    pub fn post_standing(&self, standing: impl FnOnce() -> (Option<u32>, u64)) {
        if let Some(board) = &self.store.core.heap.board {
            board.post_standing(standing);
        }
    }

    /// When this returns, no lookup finds anything any more.
    pub fn shut_out_peers(&self) {
        self.store.core.heap.board.iter().for_each(|board| board.shut());
    }
}
