//! The seam to the disk: one sparse file. A test can put a simulated one in its place.

mod file;
mod pool;
mod ring;

use std::fmt::Debug;
use std::io;
use std::ops::Range;

pub use file::{DataFile, exists, open_disk};
pub use pool::Pool;
pub use ring::work_in_batches;

/// Everything in the file starts at a multiple of this.
pub const BLOCK_BYTES: u64 = 4096;

/// Takes the outcome of a read, on any thread.
pub type Completion = Box<dyn FnOnce(io::Result<Vec<u8>>) + Send>;

/// A store's file. `docs/storage.md` says what is assumed of it.
pub trait Disk: Debug + Send + Sync + 'static {
    /// Its name, for a message.
    fn name(&self) -> String;

    /// Reads a range. What has never been written reads as zeros.
    fn read(&self, range: Range<u64>) -> io::Result<Vec<u8>>;

    /// Starts a read, and returns at once.
    fn read_soon(&self, range: Range<u64>, done: Completion) {
        done(self.read(range));
    }

    /// Writes into reserved space. A crash before the next sync may keep any of its sectors.
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    /// Makes all earlier writes durable.
    fn sync(&self) -> io::Result<()>;

    /// Takes disk space for a range, so that writing it cannot fail for lack of any.
    fn reserve(&self, range: Range<u64>) -> io::Result<()>;

    /// Gives back the space of a range, with whatever it holds.
    fn release(&self, range: Range<u64>) -> io::Result<()>;

    /// How large it can grow, if that is known.
    fn capacity_bytes(&self) -> Option<u64> {
        None
    }

    /// Says that a synced range need not be cached.
    fn forget(&self, _range: Range<u64>) {}

    /// Lets another store open it. Nothing is written afterwards.
    fn unlock(&self) {}
}
