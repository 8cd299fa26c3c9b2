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
//! With [`Options::folder`] the store is durable, may outgrow memory, and has a few threads of its
//! own. It installs no signal handler.
//! Start at [`Store`] and [`Tenant`]. [`engine`] is the layer below, which never waits.

mod backup;
mod census;
mod check;
mod cleaner;
mod clearing;
mod clock;
mod commons;
mod disk;
mod embedded;
mod error;
#[doc(hidden)]
pub mod fuzzing;
mod handover;
mod heap;
mod index;
#[cfg(test)]
mod interleavings;
mod log;
mod marks;
mod memory;
mod merge;
mod mirror;
mod names;
mod options;
mod promotion;
mod published;
mod quota;
mod rack;
mod reaper;
mod recovery;
mod reservation;
mod scan;
mod shared;
mod space;
mod store;
mod sync;
mod tenant;
mod tier;
mod turn;
mod txn;
mod upkeep;
mod watch;

pub use backup::{BACKUP_MANIFEST, Snapshot, restore};
pub use check::{Checked, check};
pub use clock::{Clock, ManualClock, SystemClock};
pub use disk::exists;
#[cfg(feature = "tokio")]
pub use embedded::Asynchronous;
pub use embedded::{Batch, Iter, Page, Transaction, WriteBuf};
pub use error::{Error, Result};
pub use heap::ReadBuf;
pub use memory::machine_memory_bytes;
pub use names::{Cursor, Expiry, MAX_KEY_BYTES, MAX_VALUE_BYTES, Table, TenantId, Version};
pub use options::{Durability, Options};
pub use quota::Quota;
pub use reaper::Reaper;
pub use store::Store;
pub use tenant::{Tenant, Usage};
pub use tier::Tier;

/// The store for a scheduler: nothing here waits for another transaction, and reads borrow.
///
/// A thread opens a [`Session`](engine::Session) and works in short [`Turn`](engine::Turn)s.
/// [`Tenant::read`] and [`Tenant::write`] are lone operations, and a [`Txn`](engine::Txn) is a
/// transaction that may span turns and threads.
pub mod engine {
    pub use crate::clearing::Clearing;
    pub use crate::commons::{Commons, Share};
    pub use crate::disk::{Completion, Disk, open_disk};
    pub use crate::embedded::block_on_for;
    pub use crate::error::Abort;
    pub use crate::handover::{
        Arrival, Custody, Departure, Lent, Loan, Membership, Parts, SideLog, Span, Stamp, Want,
        open_replica,
    };
    pub use crate::heap::{Loaded, Record};
    pub use crate::log::manifest::{Number as SegmentNumber, Object};
    pub use crate::memory::Burst;
    pub use crate::mirror::{Inventory, Mirror, Parcel, Replica, Resync, Shipment, Waybill};
    pub use crate::names::NEVER;
    pub use crate::published::Published;
    pub use crate::scan::Scanned;
    pub use crate::space::Key;
    pub use crate::store::{Step, format};
    pub use crate::tenant::PREFETCH_KEYS;
    pub use crate::turn::{Session, Turn, with_turn};
    pub use crate::txn::{Change, Miss, Seen, Txn, Walk};
    pub use crate::watch::Watch;

    /// Gets from the memory of another process's store, with no help from that process.
    pub mod rack {
        pub use crate::memory::Sharing;
        pub use crate::rack::{
            Fetch, Finding, LANDING_BYTES, LAYOUT_VERSION, Lookup, MOST_FETCHES, Terms,
        };
    }
}
