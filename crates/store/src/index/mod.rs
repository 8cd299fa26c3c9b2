//! One tenant's index: an extendible hash table from a key's hash to its record's entry.
//!
//! The high bits of a hash choose a page through a directory. An index starts as one page of one
//! bucket, which doubles up to 16 KiB; from then on a full page splits in two. Growth copies one
//! page and never stops a reader: one who still sees the old page sees it as it was at an instant
//! during the read.

mod arena;
pub mod copied;
mod page;

use std::ops::Range;
use std::sync::Arc;

pub use arena::Arena;
pub use page::{Latched, Page, Slot};

use crate::heap::Entry;
use crate::rack::Notice;
use crate::sync::{Acquire, AtomicU32, AtomicU64, Backoff, Mutex, Relaxed, Release};
use crate::turn::Turn;
use crate::{Error, Result};

/// A page at its full size has 2 to this power of buckets. Small in unit tests, so that they split.
const FULL_BUCKET_BITS: u32 = if cfg!(test) { 1 } else { 8 };

/// The directory may have this many slots for each page. Only keys chosen to collide need more.
const SLOTS_PER_PAGE: usize = 256;

/// Turns a uniform hash into one that is twice as dense at one end as at the other. Pages then fill
/// at different times, and the index grows smoothly where it would otherwise double all at once.
#[inline]
pub fn skew(hash: u64) -> u32 {
    let bulge = ((u128::from(hash) * u128::from(!hash)) >> 64) as u64;
    ((hash - (bulge >> 5) * 11) >> 32) as u32
}

/// The share of all keys whose skewed hash is below `hash`.
fn share_below(hash: u64) -> f64 {
    let (bulge, skewed) = (11.0 / 32.0, hash as f64 / (1u64 << 32) as f64);
    ((1.0f64 - bulge).powi(2) + 4.0 * bulge * skewed).sqrt() / (2.0 * bulge)
        - (1.0 - bulge) / (2.0 * bulge)
}

/// All that a reader needs to find a page, in one word.
#[derive(Clone, Copy)]
pub struct Root {
    /// The first line of the directory, which holds each page's first line.
    directory: u32,
    /// The directory has 2 to this power of slots.
    depth: u8,
    bucket_bits: u8,
    /// Counts the pages that have been replaced. Its low 22 bits are kept.
    generation: u32,
}

impl Root {
    #[inline]
    pub fn from_word(word: u64) -> Self {
        let shape = (word >> 32) as u32;
        let (depth, bucket_bits) = (shape as u8 & 0x3F, (shape >> 6) as u8 & 0xF);
        Self { directory: word as u32, depth, bucket_bits, generation: shape >> 10 }
    }

    fn word(self) -> u64 {
        let shape =
            u32::from(self.depth) | u32::from(self.bucket_bits) << 6 | self.generation << 10;
        u64::from(self.directory) | u64::from(shape) << 32
    }

    #[inline]
    fn slot_of(self, hash: u32) -> usize {
        (u64::from(hash) << self.depth >> 32) as usize
    }

    #[inline]
    fn page_lines(self) -> usize {
        1 + (1 << self.bucket_bits)
    }

    fn directory_lines(self) -> Range<usize> {
        let start = self.directory as usize;
        start..start + Arena::lines_for_u32s(1 << self.depth)
    }
}

/// Where an entry was found, so that it can be looked at again with no search. It holds until any
/// page of its index is replaced. The default is no hint.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hint {
    /// The root at that time, mixed with the index's salt.
    stamp: u64,
    /// The entry's position among the arena's 64-bit words.
    word: usize,
}

pub struct Index {
    arena: Arc<Arena>,
    root: AtomicU64,
    /// Keeps one index from following another's hint.
    salt: u64,
    /// Counts the pages. Its holder alone changes the root and the directory.
    pages: Mutex<usize>,
    /// Where rack peers find the root.
    pub notice: Option<Notice>,
}

impl Index {
    pub fn new(arena: Arc<Arena>, notice: Option<Notice>) -> Result<Self> {
        let root = Self::one_bucket(&arena, 0)?;
        static INDEXES: AtomicU64 = AtomicU64::new(1);
        let salt = INDEXES.fetch_add(1, Relaxed).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let index = Self { arena, root: AtomicU64::new(0), salt, pages: Mutex::new(1), notice };
        index.set_root(root);
        Ok(index)
    }

    #[inline(always)]
    pub fn page<'t>(&'t self, hash: u32, _: &'t Turn) -> Page<'t> {
        let root = self.root();
        Page::new(&self.arena.lines[self.lines_at(root, root.slot_of(hash))])
    }

    /// As [`Page::find`], with a hint to what it finds.
    #[inline(always)]
    pub fn find<'t, T>(
        &'t self,
        hash: u32,
        _: &'t Turn,
        mut accept: impl FnMut(Entry<'t>) -> Option<T>,
    ) -> Option<(T, Hint)> {
        let word = self.root.load(Acquire);
        let root = Root::from_word(word);
        let lines = self.lines_at(root, root.slot_of(hash));
        let page = Page::new(&self.arena.lines[lines.clone()]);
        let (found, slot) = page.find(hash, |slot, entry| Some((accept(entry)?, slot)))?;
        Some((found, Hint { stamp: word ^ self.salt, word: slot.word_in_arena(lines.start) }))
    }

    /// What the hinted slot holds now, which may be another key's entry, if the hint still holds.
    #[inline(always)]
    pub fn follow<'t>(&'t self, hint: Hint, _: &'t Turn) -> Option<Entry<'t>> {
        let word = self.arena.lines.as_u64s().get(hint.word)?.load(Acquire);
        Entry::from_word(word).filter(|_| self.root.load(Acquire) ^ self.salt == hint.stamp)
    }

    #[inline]
    pub fn latch<'t>(&'t self, hash: u32, turn: &'t Turn) -> Latched<'t> {
        let backoff = Backoff::default();
        loop {
            match self.page(hash, turn).try_latch() {
                Some(latched) => return latched,
                None => backoff.wait(),
            }
        }
    }

    /// Replaces the full page of `hash` with one of twice the size, or with two.
    #[cold]
    pub fn grow(&self, full: Latched, hash: u32, turn: &Turn) -> Result<()> {
        let mut pages = self.pages.lock();
        let old = self.root();
        let splits = u32::from(old.bucket_bits) == FULL_BUCKET_BITS;
        let depth = full.page().depth() + u32::from(splits);
        let mut new = Root {
            depth: old.depth.max(depth as u8),
            bucket_bits: old.bucket_bits + u8::from(!splits),
            generation: old.generation + 1,
            ..old
        };
        if depth > u32::BITS || 1 << new.depth > *pages * SLOTS_PER_PAGE {
            return Err(Error::Full);
        }
        let reshaped = (new.depth, new.bucket_bits) != (old.depth, old.bucket_bits);
        let [low, high, directory] = self.arena.allocate([
            new.page_lines(),
            if splits { new.page_lines() } else { 0 },
            if reshaped { new.directory_lines().len() } else { 0 },
        ])?;

        let halves = if splits { &[low, high][..] } else { &[low][..] };
        let half_of = |hash: u32| usize::from(splits && hash >> (u32::BITS - depth) & 1 == 1);
        let format = |lines: &Range<usize>| Page::format(&self.arena.lines[lines.clone()], depth);
        let mut filled: Vec<_> = halves.iter().map(format).collect();
        full.entries().for_each(|(_, hash, entry)| filled[half_of(hash)].insert(hash, entry));
        let replaced = self.lines_at(old, old.slot_of(hash));
        if reshaped {
            new.directory = directory.start as u32;
            let old_slots = self.slots(old);
            for (at, slot) in self.slots(new).iter().enumerate() {
                slot.store(old_slots[at >> (new.depth - old.depth)].load(Relaxed), Relaxed);
            }
        }
        let span = 1 << (u32::from(new.depth) - full.page().depth());
        let own_slots = &self.slots(new)[new.slot_of(hash) & !(span - 1)..][..span];
        for (slots, half) in own_slots.chunks(span / halves.len()).zip(halves) {
            slots.iter().for_each(|slot| slot.store(half.start as u32, Release));
        }
        self.set_root(new);
        *pages += usize::from(splits);
        // The new pages open to writers only now that every hint into the old one has lapsed.
        drop((filled, pages));

        full.freeze();
        let directory = reshaped.then(|| old.directory_lines());
        self.arena.retire([replaced].into_iter().chain(directory).collect(), turn);
        Ok(())
    }

    /// Grows the page that starts at `hash` until it has room for its share of `records`, and returns
    /// where the next starts.
    pub fn grow_for(&self, hash: u32, records: u64, turn: &Turn) -> Result<Option<u32>> {
        loop {
            let latched = self.latch(hash, turn);
            let end = hash_after(&latched.page(), hash);
            let share = share_below(end.map_or(1 << 32, u64::from)) - share_below(hash.into());
            if share * records as f64 <= latched.page().capacity() as f64 {
                return Ok(end);
            }
            self.grow(latched, hash, turn)?;
        }
    }

    /// Gives back the memory of an index that is empty and takes no more entries.
    pub fn shrink_emptied(&self, turn: &Turn) -> Result<()> {
        let old = self.root();
        let new = Self::one_bucket(&self.arena, old.generation + 1)?;
        self.set_root(new);
        self.arena.retire(self.all_lines(old), turn);
        Ok(())
    }

    fn one_bucket(arena: &Arena, generation: u32) -> Result<Root> {
        let [directory, page] = arena.allocate([1, 2])?;
        Page::format(&arena.lines[page.clone()], 0);
        arena.u32s(directory.start)[0].store(page.start as u32, Relaxed);
        Ok(Root { directory: directory.start as u32, depth: 0, bucket_bits: 0, generation })
    }

    fn all_lines(&self, root: Root) -> Vec<Range<usize>> {
        let mut all: Vec<_> = (0..1 << root.depth).map(|slot| self.lines_at(root, slot)).collect();
        all.dedup();
        all.push(root.directory_lines());
        all
    }

    fn set_root(&self, root: Root) {
        self.root.store(root.word(), Release);
        self.notice.iter().for_each(|notice| notice.post_root(root.word()));
    }

    #[inline]
    fn root(&self) -> Root {
        Root::from_word(self.root.load(Acquire))
    }

    fn slots(&self, root: Root) -> &[AtomicU32] {
        &self.arena.u32s(root.directory as usize)[..1 << root.depth]
    }

    #[inline]
    fn lines_at(&self, root: Root, slot: usize) -> Range<usize> {
        let start = self.arena.u32s(root.directory as usize)[slot].load(Acquire) as usize;
        start..start + root.page_lines()
    }
}

/// The first hash past the page that has `hash`, or none if that page is the last.
pub fn hash_after(page: &Page, hash: u32) -> Option<u32> {
    (hash | (u64::from(u32::MAX) >> page.depth()) as u32).checked_add(1)
}

impl Drop for Index {
    fn drop(&mut self) {
        self.all_lines(self.root()).into_iter().for_each(|lines| self.arena.free(lines));
    }
}
