//! A node of a B+tree, as the value of one record.
//!
//! ```text
//! 0        1        2       4
//! | format | height | count | count x (u32 end, u16 key length) | count x (key, value) |
//! ```
//!
//! An entry's end counts from the first key. A leaf has height 0. In any other node a value is the
//! id of a child, under the least key that the child may hold; the first key there means nothing.

use alloc::vec::Vec;
use core::cmp::Ordering;
use core::ops::Range;

use crate::Result;

const FORMAT: u8 = 1;
const HEADER_BYTES: usize = 4;
const SLOT_BYTES: usize = 6;

/// Each change stores a whole leaf, so they are small. The nodes above them seldom change.
const LEAF_BYTES: usize = 512;
const INNER_BYTES: usize = 4096;

pub const EMPTY_LEAF: [u8; HEADER_BYTES] = [FORMAT, 0, 0, 0];

#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub height: u8,
    slots: &'a [[u8; SLOT_BYTES]],
    entries: &'a [u8],
}

impl<'a> Node<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        let parse = || {
            let (&[FORMAT, height, low, high], rest) = bytes.split_first_chunk()? else {
                return None;
            };
            let count = usize::from(u16::from_le_bytes([low, high]));
            let (slots, entries) = rest.split_at_checked(count * SLOT_BYTES)?;
            let node = Self { height, slots: slots.as_chunks().0, entries };
            (node.start(count) == entries.len()).then_some(node)
        };
        parse().ok_or_else(|| {
            "a record of an ordered map has been overwritten; give the map a table of its own"
                .into()
        })
    }

    /// A node with no entries yet, one level above this.
    pub fn empty_parent(self) -> Self {
        Self { height: self.height + 1, slots: &[], entries: &[] }
    }

    #[inline]
    pub fn len(self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub fn key(self, at: usize) -> &'a [u8] {
        &self.entries[self.start(at)..][..self.key_len(at)]
    }

    #[inline]
    pub fn value(self, at: usize) -> &'a [u8] {
        &self.entries[self.start(at) + self.key_len(at)..self.start(at + 1)]
    }

    /// The position of `key` in a leaf, or else where it belongs.
    #[inline]
    pub fn search(self, key: &[u8]) -> Result<usize, usize> {
        let at = self.first_where(key, Ordering::is_ge);
        if at < self.len() && self.key(at) == key { Ok(at) } else { Err(at) }
    }

    /// The position of the child in which `key` belongs.
    #[inline]
    pub fn child_for(self, key: &[u8]) -> usize {
        self.first_where(key, Ordering::is_gt) - 1
    }

    /// The entries, or children, that may hold keys from `lower` on and below `upper`.
    #[inline]
    pub fn span(self, lower: &[u8], upper: Option<&[u8]>) -> Range<usize> {
        let start = match self.height {
            _ if lower.is_empty() => 0,
            0 => self.first_where(lower, Ordering::is_ge),
            _ => self.child_for(lower),
        };
        start..upper.map_or(self.len(), |upper| self.first_where(upper, Ordering::is_ge))
    }

    /// Where to split it, if it is too large. If it `is_last` and has grown at its end, it probably
    /// goes on doing so, and is left full.
    pub fn split_point(self, is_last: bool) -> Option<usize> {
        let (most_bytes, least) = if self.height == 0 { (LEAF_BYTES, 1) } else { (INNER_BYTES, 2) };
        if size_of_val(self.slots) + self.entries.len() <= most_bytes || self.len() < 2 * least {
            return None;
        }
        let half =
            (0..self.len()).take_while(|at| self.start(*at) < self.entries.len() / 2).count();
        Some(if is_last { self.len() - 1 } else { half.clamp(least, self.len() - least) })
    }

    /// Its record with `entry`, or nothing, in place of the entries in `removed`.
    pub fn splice(self, removed: Range<usize>, entry: Option<(&[u8], &[u8])>) -> Vec<u8> {
        let (start, end) = (self.start(removed.start), self.start(removed.end));
        let (key, value) = entry.unwrap_or_default();
        let new_end = start + key.len() + value.len();
        let count = self.len() - removed.len() + usize::from(entry.is_some());
        let mut out = Vec::with_capacity(
            HEADER_BYTES + count * SLOT_BYTES + new_end + self.entries.len() - end,
        );
        let [low, high] = (count as u16).to_le_bytes();
        out.extend_from_slice(&[FORMAT, self.height, low, high]);
        out.extend_from_slice(self.slots[..removed.start].as_flattened());
        let mut push_slot = |end: usize, key_len: usize| {
            out.extend_from_slice(
                &(end as u64 | (key_len as u64) << 32).to_le_bytes()[..SLOT_BYTES],
            );
        };
        if entry.is_some() {
            push_slot(new_end, key.len());
        }
        (removed.end..self.len())
            .for_each(|at| push_slot(self.start(at + 1) - end + new_end, self.key_len(at)));
        [&self.entries[..start], key, value, &self.entries[end..]]
            .iter()
            .for_each(|part| out.extend_from_slice(part));
        out
    }

    /// The first position whose order against `key` `is_past`, which holds of all after it too.
    #[inline]
    fn first_where(self, key: &[u8], is_past: impl Fn(Ordering) -> bool) -> usize {
        let (mut low, mut high) = (usize::from(self.height > 0), self.len());
        while low < high {
            let middle = (low + high) / 2;
            if is_past(compare(self.key(middle), key)) { high = middle } else { low = middle + 1 }
        }
        low
    }

    #[inline]
    fn start(self, at: usize) -> usize {
        let Some([a, b, c, d, ..]) = at.checked_sub(1).map(|before| self.slots[before]) else {
            return 0;
        };
        u32::from_le_bytes([a, b, c, d]) as usize
    }

    #[inline]
    fn key_len(self, at: usize) -> usize {
        let [.., low, high] = self.slots[at];
        u16::from_le_bytes([low, high]).into()
    }
}

/// As `cmp`. Keys mostly differ within their first words, which needs no call to `memcmp`.
#[inline(always)]
fn compare(mut left: &[u8], mut right: &[u8]) -> Ordering {
    while let (Some((ours, left_rest)), Some((theirs, right_rest))) =
        (left.split_first_chunk(), right.split_first_chunk())
    {
        if ours != theirs {
            return u64::from_be_bytes(*ours).cmp(&u64::from_be_bytes(*theirs));
        }
        (left, right) = (left_rest, right_rest);
    }
    left.iter().cmp(right)
}
