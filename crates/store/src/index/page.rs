//! A page of an index: a small open-addressed hash table, read with no lock.
//!
//! ```text
//! | header: latch, entries, depth | bucket 0 | bucket 1 | ... | bucket 2^n - 1 |   64 bytes each
//! ```
//!
//! An entry lies in the bucket that the low bits of its hash name or, if that was full, in the next
//! with room. It never moves within a page, so a reader cannot miss it. Writers take the latch.

use std::mem::offset_of;

use super::arena::{Line, SLOTS};
use crate::heap::Entry;
use crate::memory::Burst;
use crate::sync::{Acquire, AtomicU32, Relaxed, Release};

/// A page is full at this share of its slots, in percent. Beyond it, probes get long.
const LOAD_PERCENT: usize = 85;

const FREE: u32 = 0;
const LATCHED: u32 = 1;

/// Where an entry lies in its page.
#[derive(Clone, Copy)]
pub struct Slot {
    bucket: usize,
    position: usize,
}

impl Slot {
    /// Its entry's position among the arena's 64-bit words, in the page that starts at `first_line`.
    #[inline]
    pub fn word_in_arena(self, first_line: usize) -> usize {
        ((first_line + 1 + self.bucket) * size_of::<Line>() + offset_of!(Line, words)) / 8
            + self.position
    }
}

#[derive(Clone, Copy)]
pub struct Page<'t> {
    header: &'t Line,
    buckets: &'t [Line],
}

impl<'t> Page<'t> {
    #[inline]
    pub fn new(lines: &'t [Line]) -> Self {
        let (header, buckets) = lines.split_first().expect("a page has a header");
        Self { header, buckets }
    }

    /// Makes an empty page, which no other thread can see yet, out of any lines.
    pub fn format(lines: &'t [Line], depth: u32) -> Latched<'t> {
        for line in lines {
            line.displaced.store(0, Relaxed);
            line.hashes.iter().for_each(|hash| hash.store(0, Relaxed));
            line.words.iter().for_each(|word| word.store(0, Relaxed));
        }
        let page = Self::new(lines);
        page.depth_word().store(depth, Relaxed);
        page.latch_word().store(LATCHED, Relaxed);
        Latched(page)
    }

    /// How many high bits the hashes of this page have in common.
    pub fn depth(&self) -> u32 {
        self.depth_word().load(Relaxed)
    }

    /// Whether it has `other`, as it has `own`.
    #[inline]
    pub fn shares(&self, own: u32, other: u32) -> bool {
        (own ^ other).leading_zeros() >= self.depth()
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.buckets.len() * SLOTS * LOAD_PERCENT / 100
    }

    #[inline]
    pub fn prefetch(&self, hash: u32, burst: &mut Burst) {
        burst.add_line(self.buckets.as_ptr().wrapping_add(self.home(hash)));
    }

    #[inline]
    pub fn prefetch_latch(&self, burst: &mut Burst) {
        burst.add_line(self.header);
    }

    /// Offers each entry with this hash to `accept`, until that gives something.
    #[inline(always)]
    pub fn find<T>(
        &self,
        hash: u32,
        mut accept: impl FnMut(Slot, Entry<'t>) -> Option<T>,
    ) -> Option<T> {
        let mut bucket = self.home(hash);
        for _ in 0..self.buckets.len() {
            let line = &self.buckets[bucket];
            // A mask in place of a branch for each slot, which could not be predicted.
            let mut matches = 0u32;
            for (position, other) in line.hashes.iter().enumerate() {
                matches |= u32::from(other.load(Relaxed) == hash) << position;
            }
            while matches != 0 {
                let position = matches.trailing_zeros() as usize;
                matches &= matches - 1;
                let entry = Entry::from_word(line.words[position].load(Acquire));
                if let Some(found) = entry.and_then(|it| accept(Slot { bucket, position }, it)) {
                    return Some(found);
                }
            }
            if line.displaced.load(Relaxed) == 0 {
                break;
            }
            bucket = self.after(bucket);
        }
        None
    }

    /// Fails while another writer has the page, and for good once the page has been replaced.
    #[inline]
    pub fn try_latch(self) -> Option<Latched<'t>> {
        self.latch_word().replace(FREE, LATCHED).then(|| Latched(self))
    }

    #[inline]
    fn home(&self, hash: u32) -> usize {
        hash as usize & (self.buckets.len() - 1)
    }

    #[inline]
    fn after(&self, bucket: usize) -> usize {
        (bucket + 1) & (self.buckets.len() - 1)
    }

    #[inline]
    fn latch_word(&self) -> &AtomicU32 {
        &self.header.hashes[0]
    }

    #[inline]
    fn len_word(&self) -> &AtomicU32 {
        &self.header.hashes[1]
    }

    fn depth_word(&self) -> &AtomicU32 {
        &self.header.hashes[2]
    }
}

/// A page that this thread alone may change. Take no other latch, and wait for nothing, with it.
pub struct Latched<'t>(Page<'t>);

impl<'t> Latched<'t> {
    #[inline]
    pub fn page(&self) -> Page<'t> {
        self.0
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.0.len_word().load(Relaxed) as usize >= self.0.capacity()
    }

    #[inline]
    pub fn replace(&mut self, slot: Slot, entry: Entry) {
        self.0.buckets[slot.bucket].words[slot.position].store(entry.word(), Release);
    }

    /// Adds an entry for a key that has none. The page has a free slot.
    #[inline]
    pub fn insert(&mut self, hash: u32, entry: Entry) {
        let mut bucket = self.0.home(hash);
        loop {
            let line = &self.0.buckets[bucket];
            let mut free = 0u32;
            for (position, word) in line.words.iter().enumerate() {
                free |= u32::from(word.load(Relaxed) == 0) << position;
            }
            if free != 0 {
                let position = free.trailing_zeros() as usize;
                line.hashes[position].store(hash, Relaxed);
                self.replace(Slot { bucket, position }, entry);
                return add(self.0.len_word(), 1);
            }
            add(&line.displaced, 1);
            bucket = self.0.after(bucket);
        }
    }

    pub fn remove(&mut self, slot: Slot) {
        let line = &self.0.buckets[slot.bucket];
        line.words[slot.position].store(0, Release);
        let mut bucket = self.0.home(line.hashes[slot.position].load(Relaxed));
        while bucket != slot.bucket {
            add(&self.0.buckets[bucket].displaced, -1);
            bucket = self.0.after(bucket);
        }
        add(self.0.len_word(), -1);
    }

    /// Every entry with its slot and its hash, in no order.
    pub fn entries(&self) -> impl Iterator<Item = (Slot, u32, Entry<'t>)> + use<'t> {
        self.0.buckets.iter().enumerate().flat_map(|(bucket, line)| {
            (0..SLOTS).filter_map(move |position| {
                let entry = Entry::from_word(line.words[position].load(Relaxed))?;
                Some((Slot { bucket, position }, line.hashes[position].load(Relaxed), entry))
            })
        })
    }

    /// Whether a commit is under way for any of its keys.
    pub fn has_locked(&self) -> bool {
        let words = self.0.buckets.iter().flat_map(|line| &line.words);
        Entry::from_word(words.fold(0, |all, word| all | word.load(Relaxed)))
            .is_some_and(Entry::is_locked)
    }

    /// The wanted entries with their hashes, in no order.
    #[inline]
    pub fn select(&self, is_wanted: impl Fn(u32, Entry) -> bool) -> Vec<(u32, Entry<'t>)> {
        let filler = Entry::from_word(1).expect("it is not 0");
        let (mut chosen, mut count) = (vec![(0, filler); self.0.buckets.len() * SLOTS + 1], 0);
        // Each is written and then kept or not, since a branch could not be predicted.
        for line in self.0.buckets {
            for (hash, word) in line.hashes.iter().zip(&line.words) {
                let (hash, entry) = (hash.load(Relaxed), Entry::from_word(word.load(Relaxed)));
                chosen[count] = (hash, entry.unwrap_or(filler));
                count += usize::from(entry.is_some() & is_wanted(hash, entry.unwrap_or(filler)));
            }
        }
        chosen.truncate(count);
        chosen
    }

    /// Leaves the page latched for good, once others have taken its place.
    pub fn freeze(self) {
        std::mem::forget(self);
    }
}

impl Drop for Latched<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.latch_word().store(FREE, Release);
    }
}

/// Only the latch's holder writes a count, so this need not be one atomic step.
#[inline]
fn add(count: &AtomicU32, amount: i32) {
    count.store(count.load(Relaxed).wrapping_add_signed(amount), Relaxed);
}
