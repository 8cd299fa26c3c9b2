//! Why an operation changed nothing.

use crate::{MAX_KEY_BYTES, MAX_VALUE_BYTES, Version};

/// The result of a store operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed operation. It has changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The key has this many bytes, which is more than [`MAX_KEY_BYTES`].
    #[error("a key of {0} bytes is over the limit of {MAX_KEY_BYTES}")]
    KeyTooLong(usize),
    /// The value has this many bytes, which is more than [`MAX_VALUE_BYTES`].
    #[error("a value of {0} bytes is over the limit of {MAX_VALUE_BYTES}; split it over records")]
    ValueTooLong(usize),
    /// The store has used its memory. Reads and deletes still work.
    #[error("the store has used all its memory; delete records or give it more")]
    Full,
    /// The record has this version, not the expected one. It may be [`Version::ABSENT`].
    #[error("the record {}, which was not expected", describe(*.0))]
    VersionMismatch(Version),
    /// An increment met a value that is not a decimal `i64`.
    #[error("the value is not a decimal 64-bit integer, so it cannot be incremented")]
    NotANumber,
    /// An increment would leave the range of `i64`.
    #[error("the sum does not fit a 64-bit integer")]
    Overflow,
    /// The tenant has been removed.
    #[error("the tenant has been deleted")]
    TenantRemoved,
    /// An operation inside a contended transaction's closure, but not through it, had to wait, and
    /// might have waited for that transaction.
    #[error(
        "an operation inside a transaction cannot wait for another; make it through the transaction, or outside"
    )]
    Nested,
    /// The memory limit is below the least that a store works with, which is this many bytes.
    #[error("the memory limit is too low; give at least {} MiB", .0 >> 20)]
    TooLittleMemory(u64),
    /// The system would not reserve address space.
    #[error("cannot reserve address space ({0}); lower the memory limit or raise `ulimit -v`")]
    AddressSpace(std::io::ErrorKind),
}

fn describe(version: Version) -> String {
    match version {
        Version::ABSENT => "is absent".to_owned(),
        Version(number) => format!("has version {number}"),
    }
}

/// Why an attempt did not commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abort {
    /// Another transaction is in the way. Run it again, in a [`Txn`](crate::engine::Txn).
    Retry,
    /// It failed for good.
    Failed(Error),
}

impl From<Error> for Abort {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}
