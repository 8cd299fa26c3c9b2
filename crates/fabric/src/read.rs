//! The entries of the work queue and of the completion queue.

use std::ops::Range;

/// Bytes in the unit that is read atomically.
pub(crate) const WORD: usize = size_of::<u64>();

/// A copy from a region to the landing buffer. `offset`, `len` and `into` are multiples of 8.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Read {
    /// The region's position among those that the host was given.
    pub region: u8,
    /// Where the bytes are in the region.
    pub offset: u64,
    /// How many bytes.
    pub len: u32,
    /// Where they go in the landing buffer.
    pub into: u32,
    /// Comes back in the completion.
    pub tag: u32,
}

impl Read {
    /// The words of the region and those of the landing buffer, if the read is of whole words.
    #[inline]
    pub(crate) fn words(&self) -> Option<(Range<usize>, Range<usize>)> {
        let (offset, len, into) = (self.offset as usize, self.len as usize, self.into as usize);
        let words = |start: usize| start / WORD..start / WORD + len / WORD;
        (offset | len | into).is_multiple_of(WORD).then(|| (words(offset), words(into)))
    }
}

/// The end of a read. Each read has exactly one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    /// The read's.
    pub tag: u32,
    /// After a failure, the read's part of the landing buffer holds anything.
    pub outcome: Result<(), Failure>,
}

/// Why a read failed. All but [`Failure::Lost`] leave the queue usable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// It is not of whole words, or leaves its region or the landing buffer.
    #[error("the read is unaligned, or outside its region or the landing buffer")]
    OutOfRange,
    /// The owner has not written near there, or only just now. Shared memory reads zeros instead.
    #[error("the owner has not registered that memory; read it later")]
    NotRegistered,
    /// [`Queue::DEPTH`](crate::Queue::DEPTH) reads were in flight already.
    #[error("the queue is full; poll it before posting more")]
    Overloaded,
    /// The queue is dead for good.
    #[error("the owner of the memory is gone; attach again")]
    Lost,
}
