//! Pins, which keep one segment in place for as long as a reader likes, and the [`ReadBuf`].
#![allow(unsafe_code)]

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use super::{Loaded, Record, SEGMENT_IDS, SegmentId};
use crate::memory::{Mapping, Words};
use crate::names::NEVER;
use crate::sync::{Acquire, AtomicU64, Relaxed, Release};
use crate::{Result, Table, Version};

/// How many pins one lane's readers hold on each segment. Aligned, since each pin also counts in
/// the `Arc` around it.
#[repr(align(128))]
pub struct PinCounts {
    counts: Words<AtomicU64>,
    /// So that a pin may outlive its store.
    _memory: Arc<Mapping>,
}

impl PinCounts {
    pub fn new(memory: Arc<Mapping>) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { counts: Words::reserve(SEGMENT_IDS)?, _memory: memory }))
    }

    pub fn is_pinned(&self, segment: SegmentId) -> bool {
        self.counts[segment.index()].load(Acquire) != 0
    }
}

pub struct Pin {
    counts: Arc<PinCounts>,
    segment: SegmentId,
}

impl Pin {
    #[inline]
    pub(super) fn new(counts: &Arc<PinCounts>, segment: SegmentId) -> Self {
        // The end of the turn publishes it to whoever frees the segment.
        counts.counts[segment.index()].fetch_add(1, Relaxed);
        Self { counts: counts.clone(), segment }
    }
}

impl Clone for Pin {
    fn clone(&self) -> Self {
        Self::new(&self.counts, self.segment)
    }
}

impl Drop for Pin {
    #[inline]
    fn drop(&mut self) {
        self.counts.counts[self.segment.index()].fetch_sub(1, Release);
    }
}

/// A stable view of a stored value, with no copy. It derefs to `[u8]`.
///
/// It stays valid whatever is written later, on any thread, even after the store is dropped. It
/// keeps the 2 MiB segment around the value in memory, so copy values that you will keep for long.
#[derive(Clone)]
pub struct ReadBuf(Source);

#[derive(Clone)]
enum Source {
    Stored {
        record: Record<'static>,
        _pin: Pin,
    },
    Fetched(Arc<Loaded>),
    /// A transaction's own write, with its expiry time.
    Written(Arc<[u8]>, u64),
}

impl ReadBuf {
    /// # Safety
    /// `pin` is on the record's segment.
    #[inline]
    pub(super) unsafe fn pinned(record: Record, pin: Pin) -> Self {
        // SAFETY: the pin keeps it in place, and what is lent out borrows from `self`.
        Self(Source::Stored { record: unsafe { record.extend() }, _pin: pin })
    }

    pub(crate) fn written(value: &[u8], expires_at_ms: u64) -> Self {
        Self(Source::Written(value.into(), expires_at_ms))
    }

    pub(crate) fn fetched(loaded: Arc<Loaded>) -> Self {
        Self(Source::Fetched(loaded))
    }

    /// The record's version. A transaction's own write has none yet, and gives [`Version::ABSENT`].
    pub fn version(&self) -> Version {
        self.record().map_or(Version::ABSENT, |record| record.version())
    }

    /// When the record expires, in milliseconds since the Unix epoch.
    pub fn expires_at(&self) -> Option<u64> {
        let at_ms = self.record().map_or_else(|(_, at_ms)| at_ms, |record| record.expires_at_ms());
        (at_ms != NEVER).then_some(at_ms)
    }

    /// The key of a record from a scan.
    #[doc(hidden)]
    pub fn key(&self) -> &[u8] {
        self.record().map_or(&[], |record| record.key())
    }

    /// The table of a record from a scan.
    #[doc(hidden)]
    pub fn table(&self) -> Table {
        self.record().map_or(Table::DEFAULT, |record| record.table())
    }

    /// The stored record, or else the written value and its expiry time.
    #[inline]
    fn record(&self) -> Result<Record<'_>, (&[u8], u64)> {
        match &self.0 {
            Source::Stored { record, .. } => Ok(*record),
            Source::Fetched(loaded) => Ok(loaded.record()),
            Source::Written(value, at_ms) => Err((value, *at_ms)),
        }
    }
}

impl Deref for ReadBuf {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.record().map_or_else(|(value, _)| value, |record| record.value())
    }
}

impl AsRef<[u8]> for ReadBuf {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl<T: AsRef<[u8]> + ?Sized> PartialEq<T> for ReadBuf {
    fn eq(&self, other: &T) -> bool {
        **self == *other.as_ref()
    }
}

impl Eq for ReadBuf {}

impl fmt::Debug for ReadBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "b\"{}\"", self.escape_ascii())
    }
}
