//! The buffers that a function reads, writes and answers with.
#![allow(unsafe_code)]

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::fmt;
use core::ops::{Deref, DerefMut};

use crate::Table;
use crate::abi::{Found, NEVER, Slice};
use crate::wire::{Sink, tag};

/// A stable view of a stored value, with no copy. It may be held across `.await`.
#[derive(Clone)]
pub struct ReadBuf {
    value: Slice,
    expires_at_ms: u64,
    /// Holds the bytes of the call's own write, which the host may overwrite.
    _copy: Option<Rc<[u8]>>,
}

impl ReadBuf {
    /// # Safety
    /// `found` comes from the host, in the call that is running and since its last write.
    #[inline]
    pub(crate) unsafe fn new(found: &Found) -> Option<Self> {
        let Found { value, is_own_write, .. } = *found;
        // Merged with the field before it, the load would stall on the host's two stores.
        // SAFETY: it is a reference.
        let expires_at_ms = unsafe { core::ptr::read_volatile(&found.expires_at_ms) };
        if value.start.is_null() {
            return None;
        }
        // SAFETY: the caller's promise.
        let copy = is_own_write.then(|| Rc::<[u8]>::from(unsafe { value.get() }));
        Some(Self { value: copy.as_deref().map_or(value, Slice::new), expires_at_ms, _copy: copy })
    }

    /// When the record expires, in milliseconds since the Unix epoch.
    #[inline]
    pub fn expires_at(&self) -> Option<u64> {
        (self.expires_at_ms != NEVER).then_some(self.expires_at_ms)
    }
}

impl Deref for ReadBuf {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are `_copy`'s, or the host's until the call ends, which nothing outlives.
        unsafe { self.value.get() }
    }
}

impl AsRef<[u8]> for ReadBuf {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for ReadBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "b\"{}\"", self.escape_ascii())
    }
}

/// A value being filled in place. [`Db::put`](crate::Db::put) stores it; dropping it discards it.
#[must_use = "a WriteBuf is stored only by `db.put`"]
pub struct WriteBuf {
    pub(crate) table: Table,
    pub(crate) expires_at_ms: u64,
    key_len: usize,
    key_and_value: Vec<u8>,
}

impl WriteBuf {
    pub(crate) fn new(table: Table, key: &[u8], len: usize) -> Self {
        let total = key.len().saturating_add(len);
        let mut key_and_value = Vec::with_capacity(total);
        key_and_value.extend_from_slice(key);
        key_and_value.resize(total, 0);
        Self { table, expires_at_ms: NEVER, key_len: key.len(), key_and_value }
    }

    pub(crate) fn key(&self) -> &[u8] {
        &self.key_and_value[..self.key_len]
    }

    /// Makes the record absent from this time on, in milliseconds since the Unix epoch.
    pub fn expire_at(&mut self, unix_ms: u64) {
        self.expires_at_ms = unix_ms;
    }
}

impl Deref for WriteBuf {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.key_and_value[self.key_len..]
    }
}

impl DerefMut for WriteBuf {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.key_and_value[self.key_len..]
    }
}

/// A result in the function's own format. The caller receives its parts as one byte string.
#[derive(Default)]
pub struct Reply {
    bytes: Vec<u8>,
    /// Records, each with the position in `bytes` at which it belongs.
    records: Vec<(usize, ReadBuf)>,
    len: usize,
}

impl Reply {
    /// An empty reply.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends a copy of `bytes`.
    pub fn append(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let bytes = bytes.as_ref();
        self.bytes.extend_from_slice(bytes);
        self.len += bytes.len();
        self
    }

    /// Appends a stored value, which is not copied until the call returns.
    pub fn append_record(&mut self, record: ReadBuf) -> &mut Self {
        self.len += record.len();
        self.records.push((self.bytes.len(), record));
        self
    }

    /// The bytes appended so far.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether no byte has been appended.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(crate) fn encode_parts(&self, sink: &mut impl Sink) {
        sink.start(tag::BYTES, self.len);
        let mut written = 0;
        for (position, record) in &self.records {
            sink.write(&self.bytes[written..*position]);
            sink.write(record);
            written = *position;
        }
        sink.write(&self.bytes[written..]);
    }
}
