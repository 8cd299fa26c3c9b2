//! A handle on one tenant, and the lone read.

use std::fmt;
use std::sync::Arc;

use crate::error::Abort;
use crate::handover::{Access, Bar};
use crate::heap::{Entry, Record, Stored};
use crate::index::Hint;
use crate::marks::Marks;
use crate::memory::Burst;
use crate::shared::Core;
use crate::space::{Key, Space};
use crate::sync::Backoff;
use crate::turn::Turn;
use crate::upkeep::Opened;
use crate::{Error, Expiry, MAX_KEY_BYTES, ReadBuf, Result, Table, TenantId};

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
    /// Keeps a durable store open.
    pub(crate) opened: Option<Arc<Opened>>,
}

/// What a tenant stores, with expired records that the cleaner has not reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The records in all its tables.
    pub records: u64,
    /// The bytes that they take in the heap.
    pub stored_bytes: u64,
}

/// A key's newest committed record, which may be a tombstone or expired.
#[derive(Clone, Copy)]
pub(crate) struct Newest<'t> {
    pub stored: Stored<'t>,
    pub entry: Entry<'t>,
    pub hint: Hint,
}

impl Tenant {
    /// The tenant's id.
    #[inline]
    pub fn id(&self) -> TenantId {
        self.space.id
    }

    /// When a record that is written now expires, in milliseconds since the Unix epoch, or [`NEVER`].
    /// A delay counts from the store's time, so that a reservation cannot shorten it.
    #[doc(hidden)]
    #[inline]
    pub fn expires_at_ms(&self, expiry: Expiry) -> u64 {
        expiry.resolve(|| self.core.clock.now_ms())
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
    #[inline(always)]
    pub fn key<'k>(&self, table: Table, key: &'k [u8]) -> Result<Key<'k>> {
        if key.len() > MAX_KEY_BYTES {
            return Err(Error::KeyTooLong(key.len()));
        }
        Ok(self.space.key(table, key))
    }

    /// Adds what all the tenant's keys need to `burst`.
    #[inline(always)]
    pub fn prefetch_own(&self, burst: &mut Burst) {
        self.space.prefetch(burst);
    }

    /// Adds the key's part of the index to `burst`, with what a write needs besides if it `writes`.
    #[inline(always)]
    pub fn prefetch_bucket(&self, key: &Key, writes: bool, turn: &Turn, burst: &mut Burst) {
        let page = self.space.index.page(key.hash, turn);
        page.prefetch(key.hash, burst);
        if writes {
            page.prefetch_latch(burst);
        }
    }

    /// Adds the key's record to `burst`, and notes in the key where its entry is.
    #[inline(always)]
    pub fn prefetch_record<'t>(&'t self, key: &mut Key<'t>, turn: &'t Turn, burst: &mut Burst) {
        if let Some((entry, hint)) = self.space.index.find(key.hash, turn, Some)
            && let Some(place) = self.core.heap.place(entry.with_lock(false))
        {
            place.prefetch(burst);
            (key.hint, key.place) = (hint, Some(place));
        }
    }

    /// Overlaps the cache misses of reading, or writing, up to [`PREFETCH_KEYS`] keys.
    #[inline]
    pub fn prefetch<'t>(&'t self, keys: &mut [Key<'t>], writes: bool, turn: &'t Turn) {
        let mut burst = Burst::default();
        keys.iter().for_each(|key| self.prefetch_bucket(key, writes, turn, &mut burst));
        burst.issue();
        keys.iter_mut().for_each(|key| self.prefetch_record(key, turn, &mut burst));
        burst.issue();
    }

    /// Reads a record with no lock and no copy. A cold one gives [`Abort::Retry`].
    #[inline(always)]
    pub fn read<'t>(&'t self, key: &Key, turn: &'t Turn) -> Result<Option<Record<'t>>, Abort> {
        let marks = self.space.marks();
        if marks.has_any(Marks::MOVING | Marks::SAMPLING) {
            self.pass_alone(key, Access::Read, turn)?;
        }
        while let Some(Newest { stored, entry, .. }) = self.newest(key, turn) {
            turn.see(stored.version());
            match stored {
                Stored::Warm(record) if record.is_present(|| self.now_ms()) => {
                    return Ok(Some(record));
                }
                _ if entry.live_bytes() == 0 => break,
                Stored::Warm(record) if self.has_lapsed(key, record, turn) => break,
                Stored::Warm(_) => {}
                Stored::Cold(_) => return Err(Abort::Retry),
            }
        }
        // Only a miss needs the key's slot: a record that is found is owned.
        if marks.has_any(Marks::PARTIAL) {
            self.pass_alone(key, Access::Read, turn)?;
        }
        turn.see(self.space.cleared_version());
        self.space.marks().check_whole().map(|()| None)
    }

    /// Whether the tenant's custody lets a lone operation go on. One that must wait needs a transaction.
    #[inline(never)]
    pub(crate) fn pass_alone(&self, key: &Key, access: Access, turn: &Turn) -> Result<(), Abort> {
        match self.bar((key, self.slot(key, turn)), access, turn) {
            None => Ok(()),
            Some(Bar::Refused(error)) => Err(error.into()),
            Some(Bar::Awaited(_)) => Err(Abort::Retry),
        }
    }

    /// Whether a record that was found expired is still the newest. A writer may have renewed it
    /// just in time, after it was read and before the clock was.
    #[cold]
    pub(crate) fn has_lapsed(&self, key: &Key, expired: Record, turn: &Turn) -> bool {
        drop(self.space.index.latch(key.hash, turn));
        self.core.see_time(expired.expires_at_ms(), turn);
        self.newest(key, turn).is_some_and(|newest| newest.stored.version() == expired.version())
    }

    #[inline(always)]
    pub(crate) fn newest<'t>(&'t self, key: &Key, turn: &'t Turn) -> Option<Newest<'t>> {
        // The record's address comes from the key, so reading it need not wait for this check.
        if let Some(place) = key.place
            && let Some(place) =
                self.space.index.follow(key.hint, turn).and_then(|it| place.renew(it))
            && key.is_of(&place.record())
        {
            return Some(Newest {
                stored: Stored::Warm(place.record()),
                entry: place.entry,
                hint: key.hint,
            });
        }
        self.search(key, turn)
    }

    #[inline(always)]
    fn search<'t>(&'t self, key: &Key, turn: &'t Turn) -> Option<Newest<'t>> {
        let backoff = Backoff::default();
        loop {
            let look = |entry| Some((self.space.look(&self.core.heap, entry, key)?, entry));
            let ((stored, entry), hint) = self.space.index.find(key.hash, turn, look)?;
            if !entry.is_locked() {
                return Some(Newest { stored, entry, hint });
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
