//! The seam to an object store: the shared tier, or where a backup lies.

use std::fmt::Debug;
use std::io;
use std::ops::Range;

/// A flat set of named objects. Its methods block, are called from many threads at once, and give
/// up within seconds when the store is unreachable.
pub trait Tier: Debug + Send + Sync {
    /// Stores an object whole or not at all, durably, in place of any with that name.
    fn put(&self, name: &str, bytes: Vec<u8>) -> io::Result<()>;

    /// Reads a range of an object, or all of it. A missing one is [`io::ErrorKind::NotFound`].
    fn get(&self, name: &str, range: Option<Range<u64>>) -> io::Result<Vec<u8>>;

    /// Removes an object. A missing one is no error.
    fn delete(&self, name: &str) -> io::Result<()>;

    /// Where an object lies, for a message. It shows no secret.
    fn describe(&self, name: &str) -> String;
}
