//! A record's bytes in a segment.
//!
//! ```text
//! 0         8        12      16      20
//! | version | tenant | shape |  sum  | wide fields? | expiry? | key | value | padding to 8
//!
//! shape, from the low bit:  tombstone 1, has expiry 1, wide 1, table 8, key bytes 8, value bytes 13
//! wide fields:              table u32, key bytes u32, value bytes u32, if one does not fit the shape
//! expiry:                   u64, milliseconds since the Unix epoch
//! ```
//!
//! A record is written with version 0, which marks it void, and is stamped if it commits. Nothing
//! else in it ever changes. The sum covers all but the version. It is 0 unless the record was written
//! where a [rack peer](crate::rack) might read it.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr::{self, NonNull};

use rapidhash::v3::rapidhash_v3;

use super::{Entry, SegmentId};
use crate::memory::Burst;
use crate::names::NEVER;
use crate::sync::{AtomicU64, Relaxed};
use crate::{Table, TenantId, Version};

pub const ALIGN_BYTES: usize = 8;

const SUM_OFFSET: usize = 16;
const HEADER_BYTES: usize = 20;
const WIDE_BYTES: usize = 12;
const EXPIRY_BYTES: usize = 8;

const TOMBSTONE: u32 = 1;
const HAS_EXPIRY: u32 = 2;
const WIDE: u32 = 4;

/// A record that is yet to be written.
#[derive(Clone, Copy)]
pub struct Draft<'a> {
    pub tenant: TenantId,
    pub table: Table,
    pub key: &'a [u8],
    /// `None` makes a tombstone.
    pub value: Option<&'a [u8]>,
    pub expires_at_ms: u64,
}

impl Draft<'_> {
    #[inline]
    fn shape(&self) -> u32 {
        let (table, key_len, value_len) = (self.table.number(), self.key.len(), self.value_len());
        let lengths = if table < 1 << 8 && key_len < 1 << 8 && value_len < 1 << 13 {
            table << 3 | (key_len as u32) << 11 | (value_len as u32) << 19
        } else {
            WIDE
        };
        let tombstone = if self.value.is_none() { TOMBSTONE } else { 0 };
        lengths | tombstone | if self.expires_at_ms == NEVER { 0 } else { HAS_EXPIRY }
    }

    #[inline]
    fn value_len(&self) -> usize {
        self.value.map_or(0, <[u8]>::len)
    }

    /// The bytes that it will take in a segment.
    #[inline]
    pub fn size(&self) -> usize {
        (key_offset(self.shape()) + self.key.len() + self.value_len()).next_multiple_of(ALIGN_BYTES)
    }

    /// The most that a tombstone for this key takes.
    pub fn most_tombstone_bytes(key_bytes: usize) -> usize {
        (key_offset(WIDE | HAS_EXPIRY) + key_bytes).next_multiple_of(ALIGN_BYTES)
    }

    /// Writes it as a void record.
    ///
    /// # Safety
    /// `start` is aligned, and has [`size`](Self::size) bytes that nothing else refers to.
    #[inline]
    pub unsafe fn write(&self, start: *mut u8, is_summed: bool) {
        let (shape, value) = (self.shape(), self.value.unwrap_or_default());
        // SAFETY: all of these lie within `size`. The last word is zeroed first, for the padding.
        unsafe {
            start.add(self.size() - ALIGN_BYTES).cast::<u64>().write(0);
            start.cast::<[u32; 5]>().write([0, 0, self.tenant.0, shape, 0]);
            if shape & WIDE != 0 {
                let fields = [self.table.number(), self.key.len() as u32, value.len() as u32];
                start.add(HEADER_BYTES).cast::<[u32; 3]>().write(fields);
            }
            let key = start.add(key_offset(shape));
            if shape & HAS_EXPIRY != 0 {
                key.sub(EXPIRY_BYTES).cast::<u64>().write_unaligned(self.expires_at_ms);
            }
            ptr::copy_nonoverlapping(self.key.as_ptr(), key, self.key.len());
            ptr::copy_nonoverlapping(value.as_ptr(), key.add(self.key.len()), value.len());
            if is_summed {
                let sum = sum(std::slice::from_raw_parts(start, self.size()));
                start.add(SUM_OFFSET).cast::<u32>().write(sum);
            }
        }
    }
}

/// The sum for a record with these bytes. It is never 0.
#[inline]
fn sum(whole: &[u8]) -> u32 {
    let fields = u64::from_ne_bytes(*whole[8..].first_chunk().expect("a record has a header"));
    let hash = rapidhash_v3(&whole[HEADER_BYTES..]) ^ fields;
    ((hash ^ hash >> 32) as u32).max(1)
}

#[inline]
fn key_offset(shape: u32) -> usize {
    let wide = if shape & WIDE == 0 { 0 } else { WIDE_BYTES };
    HEADER_BYTES + wide + if shape & HAS_EXPIRY == 0 { 0 } else { EXPIRY_BYTES }
}

/// Where a record lies, for as long as the turn that found its entry.
#[derive(Clone, Copy, Debug)]
pub struct Place<'t> {
    start: NonNull<u8>,
    pub entry: Entry<'t>,
}

impl<'t> Place<'t> {
    /// # Safety
    /// [`Draft::write`] wrote the record of `entry` at `start`, and it stays there for `'t`.
    #[inline(always)]
    pub(super) unsafe fn new(start: *mut u8, entry: Entry<'t>) -> Self {
        // SAFETY: the caller's promise.
        Self { start: unsafe { NonNull::new_unchecked(start) }, entry }
    }

    /// The same place for the turn of `entry`, if that is the same entry of the same heap.
    #[inline(always)]
    pub fn renew(self, entry: Entry<'_>) -> Option<Place<'_>> {
        let own = Entry::from_word(self.entry.word()).filter(|own| *own == entry);
        own.map(|entry| Place { start: self.start, entry })
    }

    #[inline(always)]
    pub fn prefetch(self, burst: &mut Burst) {
        burst.add_record(self.start.as_ptr(), self.entry.live_bytes() as usize);
    }

    #[inline(always)]
    pub fn record(self) -> Record<'t> {
        // SAFETY: promised to `new`.
        let shape = unsafe { self.start.add(12).cast::<u32>().read() };
        Record { start: self.start, shape, segment: self.entry.segment(), turn: PhantomData }
    }
}

/// A record in place, for as long as the turn that found it.
#[derive(Clone, Copy)]
pub struct Record<'t> {
    start: NonNull<u8>,
    shape: u32,
    pub(crate) segment: SegmentId,
    turn: PhantomData<&'t [u8]>,
}

// SAFETY: it stands for a shared reference to bytes that do not change, and to one atomic.
unsafe impl Send for Record<'_> {}
// SAFETY: as above.
unsafe impl Sync for Record<'_> {}

impl<'t> Record<'t> {
    /// # Safety
    /// The record stays in place for as long as the result is used.
    #[inline]
    pub(super) unsafe fn extend(self) -> Record<'static> {
        Record { start: self.start, shape: self.shape, segment: self.segment, turn: PhantomData }
    }

    /// The record's key.
    #[inline]
    pub(crate) fn key(&self) -> &'t [u8] {
        self.bytes(key_offset(self.shape), self.fields()[1])
    }

    /// The record's value.
    #[inline]
    pub fn value(&self) -> &'t [u8] {
        let [_, key_len, value_len] = self.fields();
        self.bytes(key_offset(self.shape) + key_len as usize, value_len)
    }

    /// The record's version.
    #[inline]
    pub fn version(&self) -> Version {
        Version(self.version_word().load(Relaxed))
    }

    /// When it expires, in milliseconds since the Unix epoch, or [`NEVER`].
    #[inline]
    pub fn expires_at_ms(&self) -> u64 {
        if self.shape & HAS_EXPIRY == 0 {
            return NEVER;
        }
        self.field(key_offset(self.shape) - EXPIRY_BYTES)
    }

    /// Whether a reader sees it. Reads the clock only if the record can expire.
    #[inline]
    pub(crate) fn is_present(&self, now_ms: impl FnOnce() -> u64) -> bool {
        self.shape & (TOMBSTONE | HAS_EXPIRY) == 0
            || (self.shape & TOMBSTONE == 0 && now_ms() < self.expires_at_ms())
    }

    #[inline]
    pub(crate) fn table(&self) -> Table {
        Table::new(self.fields()[0])
    }

    #[inline]
    pub(crate) fn draft(&self) -> Draft<'t> {
        Draft {
            tenant: self.tenant(),
            table: self.table(),
            key: self.key(),
            value: (!self.is_tombstone()).then(|| self.value()),
            expires_at_ms: self.expires_at_ms(),
        }
    }

    /// All its bytes, once it is committed.
    #[inline]
    pub(crate) fn whole(&self) -> &'t [u8] {
        self.bytes(0, self.size() as u32)
    }

    #[inline]
    pub(crate) fn tenant(&self) -> TenantId {
        TenantId(self.field(8))
    }

    #[inline]
    pub(crate) fn is_tombstone(&self) -> bool {
        self.shape & TOMBSTONE != 0
    }

    /// Whether it matches its sum, if it has one.
    #[inline]
    pub(crate) fn is_intact(&self) -> bool {
        let stored = self.field::<u32>(SUM_OFFSET);
        stored == 0 || stored == sum(self.whole())
    }

    #[inline]
    fn size(&self) -> usize {
        let [_, key_len, value_len] = self.fields();
        (key_offset(self.shape) + key_len as usize + value_len as usize)
            .next_multiple_of(ALIGN_BYTES)
    }

    /// Commits a void record. The index entry that is stored next publishes the version.
    #[inline]
    pub(crate) fn stamp(&self, version: Version) {
        self.version_word().store(version.0, Relaxed);
    }

    /// The table, and the lengths of the key and the value.
    #[inline]
    fn fields(&self) -> [u32; 3] {
        if self.shape & WIDE == 0 {
            [self.shape >> 3 & 0xFF, self.shape >> 11 & 0xFF, self.shape >> 19]
        } else {
            self.field(HEADER_BYTES)
        }
    }

    #[inline]
    fn version_word(&self) -> &'t AtomicU64 {
        // SAFETY: the record starts with it, aligned, and once shared it is only used atomically.
        unsafe { self.start.cast().as_ref() }
    }

    #[inline]
    fn field<T: Copy>(&self, offset: usize) -> T {
        // SAFETY: callers read integers at the offsets that the shape says are there.
        unsafe { self.start.add(offset).cast().read_unaligned() }
    }

    #[inline]
    fn bytes(&self, offset: usize, len: u32) -> &'t [u8] {
        // SAFETY: callers take the offset and the length from the header.
        unsafe { std::slice::from_raw_parts(self.start.add(offset).as_ptr(), len as usize) }
    }
}

/// The records that lie one after another in some bytes, each with its offset and its own bytes.
pub struct Records<'a> {
    bytes: &'a [u8],
    offset: usize,
    segment: SegmentId,
}

impl<'a> Records<'a> {
    /// `bytes` are aligned. Whatever they hold, no record reaches past them.
    pub(super) fn new(bytes: &'a [u8], offset: usize, segment: SegmentId) -> Self {
        assert!(
            bytes.as_ptr().addr().is_multiple_of(ALIGN_BYTES) && offset.is_multiple_of(ALIGN_BYTES)
        );
        Self { bytes, offset, segment }
    }

    /// Those of no segment. Gives none unless `bytes` are aligned.
    #[inline]
    pub fn of(bytes: &'a [u8]) -> Option<Self> {
        let is_aligned = bytes.as_ptr().addr().is_multiple_of(ALIGN_BYTES);
        is_aligned.then_some(Self { bytes, offset: 0, segment: SegmentId(0) })
    }

    /// Where the next record starts.
    pub fn offset(&self) -> usize {
        self.offset
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = (usize, Record<'a>, &'a [u8]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let (offset, rest) = (self.offset, self.bytes.get(self.offset..)?);
        let shape = u32::from_ne_bytes(*rest.get(12..)?.first_chunk()?);
        let start = NonNull::from(rest.get(..key_offset(shape)).map(|_| rest)?).cast();
        let record = Record { start, shape, segment: self.segment, turn: PhantomData };
        let bytes = rest.get(..record.size())?;
        self.offset += bytes.len();
        Some((offset, record, bytes))
    }
}

/// Records that have been read from outside memory, in aligned memory of their own.
#[derive(Debug)]
pub struct Loaded(Box<[u64]>);

impl Loaded {
    pub(crate) fn new(bytes: &[u8]) -> Self {
        Self(bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect())
    }

    pub(crate) fn len(&self) -> usize {
        size_of_val(&*self.0)
    }

    pub(crate) fn records(&self) -> Records<'_> {
        // SAFETY: any words are bytes.
        let bytes = unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.len()) };
        Records::new(bytes, 0, SegmentId(0))
    }

    /// Whether it holds whole records, and nothing after them.
    pub(crate) fn is_whole(&self) -> bool {
        self.records().last().is_some_and(|(offset, _, bytes)| offset + bytes.len() == self.len())
    }

    /// The first record.
    #[inline]
    pub(crate) fn record(&self) -> Record<'_> {
        self.records().next().expect("its checksum was that of a record").1
    }
}
