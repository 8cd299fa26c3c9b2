//! Tenon's transactional key-value store, for any thread of any program.
//!
//! ```
//! use tenon_store::{Error, Options, Store, Table};
//!
//! const STOCK: Table = Table::new(1);
//!
//! let store = Store::open(Options::default())?;
//! store.put(STOCK, "apples", "12")?;
//! assert_eq!(store.get(STOCK, "apples")?.as_deref(), Some(&b"12"[..]));
//!
//! // Serializable, and run again after a conflict.
//! store.transaction(|tx| {
//!     tx.increment(STOCK, "apples", -5)?;
//!     tx.increment(STOCK, "sold", 5)
//! })?;
//! # Ok::<(), Error>(())
//! ```
//!
//! The store starts no thread and installs no signal handler: writers clean up as they go.
//! Start at [`Store`] and [`Tenant`]. [`engine`] is the layer below, which never waits.

mod cleaner;
mod clock;
mod embedded;
mod error;
mod heap;
mod index;
#[cfg(test)]
mod interleavings;
mod memory;
mod names;
mod published;
mod reservation;
mod scan;
mod space;
mod store;
mod sync;
mod tenant;
mod tier;
mod turn;
mod txn;

pub use clock::{Clock, ManualClock, SystemClock};
pub use embedded::{Batch, Iter, Page, Transaction, WriteBuf};
pub use error::{Error, Result};
pub use heap::ReadBuf;
pub use names::{Cursor, Expiry, MAX_KEY_BYTES, MAX_VALUE_BYTES, Table, TenantId, Version};
pub use store::{Options, Store};
pub use tenant::{Tenant, Usage};
pub use tier::Tier;

/// The store for a scheduler: nothing here waits for another transaction, and reads borrow.
///
/// A thread opens a [`Session`](engine::Session) and works in short [`Turn`](engine::Turn)s.
/// [`Tenant::read`] and [`Tenant::write`] are lone operations, and a [`Txn`](engine::Txn) is a
/// transaction that may span turns and threads.
pub mod engine {
    pub use crate::embedded::block_on;
    pub use crate::error::Abort;
    pub use crate::heap::Record;
    pub use crate::memory::Burst;
    pub use crate::names::NEVER;
    pub use crate::published::Published;
    pub use crate::space::Key;
    pub use crate::tenant::PREFETCH_KEYS;
    pub use crate::turn::{Session, Turn, with_turn};
    pub use crate::txn::{Change, Seen, Txn};
}
