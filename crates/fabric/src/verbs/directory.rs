//! Where a host's chunks are listed.
//!
//! The directory has a word for each chunk of each region in turn: 0 until the chunk is registered,
//! and from then on its key with bit 32 set. An address under a key counts from the chunk's start.
//! The host describes the directory when it admits a peer, in little-endian words:
//!
//! ```text
//! the directory's key | how many regions | the size of each
//! ```

use crate::host::Host;
use crate::read::WORD;
use crate::ticket::PROOF_BYTES;

pub(super) const CHUNK_WORDS: usize = (16 << 20) / WORD;

/// What a connection's acceptance can carry.
const ANSWER_BYTES: usize = 196;
const _: () = assert!(PROOF_BYTES + (2 + Host::MAX_REGIONS) * WORD <= ANSWER_BYTES);

pub(super) fn entry(key: u32) -> u64 {
    1 << 32 | u64::from(key)
}

pub(super) fn key(entry: u64) -> Option<u32> {
    (entry != 0).then_some(entry as u32)
}

pub(super) struct Layout {
    pub regions: Vec<Extent>,
    pub entries: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub words: usize,
    pub first_entry: usize,
}

impl Layout {
    pub fn new(region_words: impl Iterator<Item = usize>) -> Self {
        let mut layout = Self { regions: Vec::new(), entries: 0 };
        for words in region_words {
            layout.regions.push(Extent { words, first_entry: layout.entries });
            layout.entries += words.div_ceil(CHUNK_WORDS);
        }
        layout
    }

    pub fn describe(&self, directory_key: u32) -> Vec<u8> {
        let sizes = self.regions.iter().map(|region| (region.words * WORD) as u64);
        let head = [directory_key.into(), self.regions.len() as u64];
        head.into_iter().chain(sizes).flat_map(u64::to_le_bytes).collect()
    }

    /// The layout and the directory's key. Padding is ignored.
    pub fn parse(description: &[u8]) -> Option<(Self, u32)> {
        let ([key, count], sizes) = description.as_chunks().0.split_first_chunk()?;
        let number = |word: &[u8; WORD]| usize::from_le_bytes(*word);
        let sizes = sizes.get(..number(count))?.iter().map(number);
        Some((Self::new(sizes.map(|bytes| bytes / WORD)), number(key).try_into().ok()?))
    }
}
