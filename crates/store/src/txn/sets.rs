//! What a transaction has read and what it will write.

use std::ops::Range;

use hashbrown::HashTable;

use super::Change;
use crate::heap::SegmentId;
use crate::index::Hint;
use crate::space::Key;
use crate::{Table, Version};

/// Up to this many writes are searched in turn, which beats hashing.
const FEW_WRITES: usize = 8;

/// The memory that a cleared set keeps for the next transaction.
const KEPT_BYTES: usize = 128 << 10;

/// A key whose bytes lie in its set's buffer.
struct OwnedKey {
    hash: u32,
    table: Table,
    bytes: Range<usize>,
}

impl OwnedKey {
    #[inline(always)]
    fn new(key: &Key, buffer: &mut Vec<u8>) -> Self {
        Self { hash: key.hash, table: key.table, bytes: push(buffer, key.bytes) }
    }

    #[inline]
    fn get<'a>(&self, buffer: &'a [u8]) -> Key<'a> {
        Key {
            hash: self.hash,
            table: self.table,
            bytes: &buffer[self.bytes.clone()],
            hint: Hint::default(),
            place: None,
        }
    }
}

#[inline(always)]
fn push(buffer: &mut Vec<u8>, bytes: &[u8]) -> Range<usize> {
    buffer.extend_from_slice(bytes);
    buffer.len() - bytes.len()..buffer.len()
}

#[inline]
fn clear<T>(elements: &mut Vec<T>) {
    elements.clear();
    if elements.capacity() > KEPT_BYTES / size_of::<T>() {
        *elements = Vec::new();
    }
}

/// What a read found.
#[derive(Clone, Copy, Default)]
pub struct Observed {
    /// The version of the key's newest record, be it a tombstone or expired.
    pub version: Version,
    pub is_present: bool,
    /// Where the record lies, if it was present and in memory.
    pub segment: Option<SegmentId>,
    /// Its index entry, as a word, and where that was.
    pub entry: u64,
    pub hint: Hint,
}

#[derive(Default)]
pub struct ReadSet {
    reads: Vec<(OwnedKey, Observed)>,
    buffer: Vec<u8>,
    highest: Version,
}

impl ReadSet {
    #[inline(always)]
    pub fn add(&mut self, key: &Key, observed: Observed) {
        self.reads.push((OwnedKey::new(key, &mut self.buffer), observed));
        self.highest = self.highest.max(observed.version);
    }

    /// Notes a version that a read depends on, though it is of no record.
    #[inline]
    pub fn rest_on(&mut self, version: Version) {
        self.highest = self.highest.max(version);
    }

    #[inline]
    pub fn highest_version(&self) -> Version {
        self.highest
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.reads.len()
    }

    /// The reads from the `start`th on.
    #[inline]
    pub fn since(&self, start: usize) -> impl Iterator<Item = (Key<'_>, Observed)> {
        self.reads[start..].iter().map(|(key, observed)| (key.get(&self.buffer), *observed))
    }

    #[inline]
    pub fn memory_bytes(&self) -> usize {
        size_of_val(&self.reads[..]) + self.buffer.len()
    }

    #[inline]
    pub fn clear(&mut self) {
        self.highest = Version::ABSENT;
        clear(&mut self.reads);
        clear(&mut self.buffer);
    }
}

struct Write {
    key: OwnedKey,
    /// Its part of the buffer, which a later value of the same key uses again if it fits.
    room: Range<usize>,
    value_len: Option<usize>,
    expires_at_ms: u64,
    /// The last part of the attempt that has written it.
    part: u32,
}

/// The part of an attempt that can be taken back.
#[derive(Default)]
struct Part {
    number: u32,
    /// How many writes there were before it, and what it has replaced of those.
    first: usize,
    replaced: Vec<(usize, Option<Vec<u8>>, u64)>,
}

/// The last change to each key.
#[derive(Default)]
pub struct WriteSet {
    writes: Vec<Write>,
    /// Positions in `writes`, once there are more than a few.
    positions: HashTable<usize>,
    buffer: Vec<u8>,
    /// The bytes of `buffer` that no write uses any more.
    stale_bytes: usize,
    part: Part,
}

impl WriteSet {
    #[inline]
    pub fn len(&self) -> usize {
        self.writes.len()
    }

    #[inline]
    pub fn position(&self, key: &Key) -> Option<usize> {
        if self.writes.is_empty() { None } else { self.search(key) }
    }

    fn search(&self, key: &Key) -> Option<usize> {
        let is_it = |at: &usize| self.writes[*at].key.get(&self.buffer) == *key;
        if self.writes.len() <= FEW_WRITES {
            return (0..self.writes.len()).find(is_it);
        }
        self.positions.find(spread(key.hash), is_it).copied()
    }

    #[inline]
    pub fn at(&self, position: usize) -> Change<'_> {
        let Write { key, room, value_len, expires_at_ms, .. } = &self.writes[position];
        let value = value_len.map(|len| &self.buffer[room.start..][..len]);
        Change { key: key.get(&self.buffer), value, expires_at_ms: *expires_at_ms }
    }

    #[inline]
    pub fn add(&mut self, change: &Change) {
        let value = change.value.unwrap_or_default();
        let (value_len, expires_at_ms) = (change.value.map(<[u8]>::len), change.expires_at_ms);
        let Some(position) = self.position(&change.key) else {
            let key = OwnedKey::new(&change.key, &mut self.buffer);
            let room = push(&mut self.buffer, value);
            self.writes.push(Write { key, room, value_len, expires_at_ms, part: self.part.number });
            if self.writes.len() > FEW_WRITES {
                self.index_new_writes();
            }
            return;
        };
        if self.writes[position].part != self.part.number {
            let old = self.at(position);
            self.part.replaced.push((position, old.value.map(Vec::from), old.expires_at_ms));
            self.writes[position].part = self.part.number;
        }
        self.replace(position, change.value, expires_at_ms);
    }

    pub fn begin_part(&mut self) {
        self.part.replaced.clear();
        (self.part.number, self.part.first) = (self.part.number.wrapping_add(1), self.writes.len());
    }

    pub fn undo_part(&mut self) {
        for position in (self.part.first..self.writes.len()).rev() {
            let Write { key, room, .. } = self.writes.pop().expect("it is there");
            self.stale_bytes += key.bytes.len() + room.len();
            _ = self
                .positions
                .find_entry(spread(key.hash), |at| *at == position)
                .map(|it| it.remove());
        }
        for (position, value, expires_at_ms) in std::mem::take(&mut self.part.replaced) {
            self.replace(position, value.as_deref(), expires_at_ms);
        }
        self.compact_if_stale();
    }

    #[inline]
    fn replace(&mut self, position: usize, value: Option<&[u8]>, expires_at_ms: u64) {
        let write = &mut self.writes[position];
        (write.value_len, write.expires_at_ms) = (value.map(<[u8]>::len), expires_at_ms);
        let value = value.unwrap_or_default();
        if let Some(room) = self.buffer[write.room.clone()].get_mut(..value.len()) {
            return room.copy_from_slice(value);
        }
        self.stale_bytes += write.room.len();
        write.room = push(&mut self.buffer, value);
        self.compact_if_stale();
    }

    #[inline]
    pub fn memory_bytes(&self) -> usize {
        size_of_val(&self.writes[..]) + self.buffer.len()
    }

    #[inline]
    pub fn clear(&mut self) {
        if !self.writes.is_empty() || self.stale_bytes != 0 {
            clear(&mut self.writes);
            clear(&mut self.buffer);
            (self.positions, self.stale_bytes, self.part) = Default::default();
        }
    }

    fn index_new_writes(&mut self) {
        let hash_at = |at: &usize| spread(self.writes[*at].key.hash);
        for at in self.positions.len()..self.writes.len() {
            self.positions.insert_unique(hash_at(&at), at, hash_at);
        }
    }

    /// Keeps a value that grows with each write from taking the sum of its sizes.
    fn compact_if_stale(&mut self) {
        if self.stale_bytes <= self.buffer.len() / 2 {
            return;
        }
        let mut buffer = Vec::with_capacity(self.buffer.len() - self.stale_bytes);
        for write in &mut self.writes {
            write.key.bytes = push(&mut buffer, &self.buffer[write.key.bytes.clone()]);
            write.room = push(&mut buffer, &self.buffer[write.room.clone()]);
        }
        (self.buffer, self.stale_bytes) = (buffer, 0);
    }
}

/// The table uses both ends of a 64-bit hash.
#[inline]
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}
