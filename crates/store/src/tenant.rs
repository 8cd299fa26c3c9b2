//! A handle on one tenant, and the lone read.

use std::fmt;
use std::sync::Arc;

use crate::heap::Record;
use crate::names::NEVER;
use crate::space::{Key, Space};
use crate::store::Core;
use crate::sync::Backoff;
use crate::turn::Turn;
use crate::{Error, MAX_KEY_BYTES, ReadBuf, Result, Table, TenantId};

/// How many keys to prefetch together: enough to hide memory's latency, and few enough that their
/// records are still in the first cache when they are used.
pub const PREFETCH_KEYS: usize = 32;

/// One tenant's records. Clones share them, and any thread may use one.
///
/// Every operation is one strictly serializable transaction, unless it says otherwise.
#[derive(Clone)]
pub struct Tenant {
    pub(crate) core: Arc<Core>,
    pub(crate) space: Arc<Space>,
}

/// What a tenant stores, with expired records that the cleaner has not reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The records in all its tables.
    pub records: u64,
    /// The bytes that they take in the heap.
    pub stored_bytes: u64,
}

impl Tenant {
    /// The tenant's id.
    #[inline]
    pub fn id(&self) -> TenantId {
        self.space.id
    }

    /// What the tenant stores.
    pub fn usage(&self) -> Usage {
        self.space.usage()
    }

    /// The time by which its records expire, in milliseconds since the Unix epoch.
    pub fn now_ms(&self) -> u64 {
        self.space.reservations.tenant_time(self.core.clock.now_ms())
    }
}

/// The [`engine`](crate::engine)'s reads. For a batch, make every key, prefetch every bucket, then
/// every record, and then read.
impl Tenant {
    /// Checks and hashes a key.
    #[inline]
    pub fn key<'k>(&self, table: Table, key: &'k [u8]) -> Result<Key<'k>> {
        if key.len() > MAX_KEY_BYTES {
            return Err(Error::KeyTooLong(key.len()));
        }
        Ok(self.space.key(table, key))
    }

    /// Starts loading the key's part of the index.
    #[inline]
    pub fn prefetch_bucket(&self, key: &Key, turn: &Turn) {
        self.space.index.page(key.hash, turn).prefetch(key.hash);
    }

    /// Starts loading what a write to the key needs besides.
    #[inline]
    pub fn prefetch_latch(&self, key: &Key, turn: &Turn) {
        self.space.index.page(key.hash, turn).prefetch_latch();
    }

    /// Starts loading the key's record.
    #[inline]
    pub fn prefetch_record(&self, key: &Key, turn: &Turn) {
        let page = self.space.index.page(key.hash, turn);
        if let Some(entry) = page.find(key.hash, |_, entry| Some(entry)) {
            self.core.heap.prefetch(entry);
        }
    }

    /// Overlaps the cache misses of reading up to [`PREFETCH_KEYS`] keys.
    #[inline]
    pub fn prefetch(&self, keys: &[Key], turn: &Turn) {
        keys.iter().for_each(|key| self.prefetch_bucket(key, turn));
        keys.iter().for_each(|key| self.prefetch_record(key, turn));
    }

    /// Reads a record with no lock and no copy.
    #[inline]
    pub fn read<'t>(&'t self, key: &Key, turn: &'t Turn) -> Result<Option<Record<'t>>> {
        match self.newest(key, || self.now_ms(), turn) {
            Some((record, true)) => Ok(Some(record)),
            _ => self.space.check_not_removed().map(|()| None),
        }
    }

    /// The key's newest committed record, and whether it is present: no tombstone, nor expired.
    #[inline]
    pub(crate) fn newest<'t>(
        &'t self,
        key: &Key,
        mut now_ms: impl FnMut() -> u64,
        turn: &'t Turn,
    ) -> Option<(Record<'t>, bool)> {
        loop {
            let record = self.committed(key, turn)?;
            let is_present = record.is_present(&mut now_ms);
            if is_present || record.expires_at_ms() == NEVER || self.is_settled(key, record, turn) {
                return Some((record, is_present));
            }
        }
    }

    /// Whether a record that was found expired is still the newest. A writer may have renewed it
    /// just in time, after it was read and before the clock was.
    #[cold]
    fn is_settled(&self, key: &Key, expired: Record, turn: &Turn) -> bool {
        drop(self.space.index.latch(key.hash, turn));
        self.committed(key, turn).is_some_and(|newest| newest.version() == expired.version())
    }

    #[inline]
    fn committed<'t>(&'t self, key: &Key, turn: &'t Turn) -> Option<Record<'t>> {
        let backoff = Backoff::default();
        loop {
            let found = Space::find(&self.core.heap, self.space.index.page(key.hash, turn), key)?;
            if !found.entry.is_locked() {
                return Some(found.record);
            }
            // Its writer may have installed other keys already, so the old record would be stale.
            backoff.wait();
        }
    }

    #[inline]
    pub(crate) fn read_buf(&self, record: Record, turn: &Turn) -> ReadBuf {
        self.core.heap.read_buf(record, turn)
    }
}

impl fmt::Debug for Tenant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tenant").field("id", &self.id()).field("usage", &self.usage()).finish()
    }
}
