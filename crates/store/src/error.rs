//! Why an operation failed.

use std::fmt::Display;
use std::io;
use std::sync::Arc;

use tenon_slot::Slot;

use crate::log::floors::MOST_FLOORS;
use crate::{MAX_KEY_BYTES, MAX_VALUE_BYTES, Quota, Version};

/// The result of a store operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed operation. It has changed nothing, unless it is [`OutcomeUnknown`](Self::OutcomeUnknown).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The key has this many bytes, which is more than [`MAX_KEY_BYTES`].
    #[error("a key of {0} bytes is over the limit of {MAX_KEY_BYTES}")]
    KeyTooLong(usize),
    /// The value has this many bytes, which is more than [`MAX_VALUE_BYTES`].
    #[error("a value of {0} bytes is over the limit of {MAX_VALUE_BYTES}; split it over records")]
    ValueTooLong(usize),
    /// The store has used its memory: with a folder, on its indexes. Reads and deletes still work.
    #[error("the store has used all its memory; delete records or give it more")]
    Full,
    /// The tenant would pass this quota. Reads and deletes still work.
    #[error("the tenant would pass {}; delete records or raise its quota", describe_quota(*.0))]
    OverQuota(Quota),
    /// The disk has no room. Reads and deletes still work, and writes will once it has.
    #[error("the disk is full; delete records or make room on it")]
    DiskFull,
    /// The record has this version, not the expected one. It may be [`Version::ABSENT`].
    #[error("the record {}, which was not expected", describe(*.0))]
    VersionMismatch(Version),
    /// An increment met a value that is not a decimal `i64`.
    #[error("the value is not a decimal 64-bit integer, so it cannot be incremented")]
    NotANumber,
    /// An increment would leave the range of `i64`.
    #[error("the sum does not fit a 64-bit integer")]
    Overflow,
    /// The tenant has cleared as many tables one by one as a store keeps track of.
    #[error(
        "the tenant has cleared {MOST_FLOORS} tables one by one; clear them all at once, or delete these records"
    )]
    TooManyFloors,
    /// In a cluster: this node does not serve the slot.
    #[error("slot {0} of the tenant is on another node")]
    Moved(Slot),
    /// A transaction of a spread tenant has touched a second slot.
    #[error(
        "the tenant is spread, so a request may touch one slot only; give the keys one {{tag}}"
    )]
    CrossSlot,
    /// The tenant has been removed.
    #[error("the tenant has been deleted")]
    TenantRemoved,
    /// An operation inside a contended transaction's closure, but not through it, had to wait, and
    /// might have waited for that transaction.
    #[error(
        "an operation inside a transaction cannot wait for another; make it through the transaction, or outside"
    )]
    Nested,
    /// Inside an asynchronous transaction: the record is being read. Return this, to be run again.
    #[error("the record is being read from disk")]
    NotLoaded,
    /// The memory limit is below the least that a store works with, which is this many bytes.
    #[error("the memory limit is too low; give at least {} MiB", .0 >> 20)]
    TooLittleMemory(u64),
    /// The system would not reserve address space.
    #[error("cannot reserve address space ({0}); lower the memory limit or raise `ulimit -v`")]
    AddressSpace(io::ErrorKind),
    /// Stored bytes are not what was written. The text names the file and the offset.
    #[error("{0}; restore a backup, or salvage the rest with `tenon check`")]
    Damaged(Arc<str>),
    /// The disk or the shared tier has failed a request.
    #[error("{0}")]
    Io(Arc<str>),
    /// What was stored is of a format that this release does not read.
    #[error("{0}")]
    Format(Arc<str>),
    /// Another store has this folder open.
    #[error("the folder {0} is in use; stop what has it open, or choose another")]
    InUse(Arc<str>),
    /// This folder holds a store already.
    #[error("the folder {0} holds a store already; choose a new one")]
    Exists(Arc<str>),
    /// Some segments lie in a shared tier that the store has not been given.
    #[error("the store has segments in a shared tier; give it the same one as before")]
    NoTier,
    /// It needs a store with a folder.
    #[error("the store keeps its records in memory only, so it has no files to copy or to share")]
    NoFolder,
    /// The store has been closed.
    #[error("the store is closed")]
    Closed,
    /// A write or a sync has failed for this reason, and the store takes no more writes.
    #[error("the store takes no more writes until it is opened again: {0}")]
    Stopped(Arc<str>),
    /// What the operation wrote or saw could not be made durable, for this reason. It may or may
    /// not be there when the store is opened again.
    #[error("the outcome is unknown: {0}")]
    OutcomeUnknown(Arc<str>),
}

impl Error {
    #[cold]
    pub(crate) fn io(what: impl Display, cause: io::Error) -> Self {
        Self::Io(format!("{what}: {cause}").into())
    }

    #[cold]
    pub(crate) fn damaged(file: impl Display, offset: u64, what: &str) -> Self {
        Self::Damaged(format!("{what} is damaged in {file} at offset {offset}").into())
    }
}

fn describe(version: Version) -> String {
    match version {
        Version::ABSENT => "is absent".to_owned(),
        Version(number) => format!("has version {number}"),
    }
}

fn describe_quota(quota: Quota) -> String {
    match quota {
        Quota::Bytes(bytes) => format!("its quota of {bytes} stored bytes"),
        _ => "its share of the store's room".to_owned(),
    }
}

/// Why an attempt did not commit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Abort {
    /// It must wait for another transaction, a cold record or room. Run it again, in a
    /// [`Txn`](crate::engine::Txn).
    Retry,
    /// It failed for good.
    Failed(Error),
}

impl From<Error> for Abort {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}
