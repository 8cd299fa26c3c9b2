//! Counts what each tenant stores, and holds that to its quota.

use std::ops::{Add, Neg};
use std::sync::Arc;

use crate::commons::{Commons, Share};
use crate::heap::Entry;
use crate::sync::{AtomicU32, AtomicU64, Relaxed};
use crate::{Error, Result, Tenant, Usage};

/// What a record costs besides its bytes: in memory its place in the index, and on disk its line in
/// a directory.
const RECORD_OVERHEAD_BYTES: u64 = 28;

/// The memory of a record that is on disk only: its place in the index, and its summary.
const COLD_RECORD_BYTES: u64 = 60;

/// The part of what the others leave free that a tenant may have under [`Quota::Fair`].
const FAIR_PERCENT: u64 = 90;

/// The store's totals follow a tenant's in steps of this size, so that writers seldom meet on them.
const STEP_BYTES: u64 = 4096;
const STEP_RECORDS: u64 = 64;

/// From this part of its limit on, a tenant's expired records are worth looking for.
const TIGHT_PERCENT: u64 = 85;

const UNLIMITED: u64 = u64::MAX;
const FAIR: u64 = u64::MAX - 1;

/// How much a tenant may store. A transaction that would pass it fails with
/// [`Error::OverQuota`]; one that adds neither bytes nor records always passes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Quota {
    /// All that the store has room for.
    #[default]
    Unlimited,
    /// Nine tenths of the room that the other tenants leave.
    Fair,
    /// This many [bytes](Usage::stored_bytes).
    Bytes(u64),
}

/// The room of a whole store.
pub struct Capacity {
    bytes: Arc<Commons>,
    records: Arc<Commons>,
}

impl Capacity {
    /// A store that is not durable is bounded by its memory in bytes, and any other in records.
    pub fn new(memory_bytes: u64, is_durable: bool) -> Self {
        let (bytes, records) = match is_durable {
            true => (u64::MAX, memory_bytes / COLD_RECORD_BYTES),
            false => (memory_bytes, u64::MAX),
        };
        let [bytes, records] = [bytes, records].map(|it| Commons::new(it, FAIR_PERCENT));
        Self { bytes, records }
    }

    pub fn set_disk_bytes(&self, bytes: u64) {
        self.bytes.set_capacity(bytes);
    }
}

/// A change in what a tenant stores.
#[derive(Clone, Copy, Default)]
pub struct Growth {
    bytes: i64,
    pub records: i64,
}

impl Growth {
    /// For an entry that takes the place of another.
    #[inline]
    pub fn between(old: Option<Entry>, new: Option<Entry>) -> Self {
        let [old, new] = [old, new].map(|entry| entry.map_or(0, Entry::live_bytes) as i64);
        Self { bytes: new - old, records: i64::from(new != 0) - i64::from(old != 0) }
    }
}

impl Add for Growth {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes + other.bytes, records: self.records + other.records }
    }
}

impl Neg for Growth {
    type Output = Self;

    #[inline]
    fn neg(self) -> Self {
        Self { bytes: -self.bytes, records: -self.records }
    }
}

/// What one tenant stores.
pub struct Stock {
    records: AtomicU64,
    bytes: AtomicU64,
    /// What is kept for it in another tenant's space, and counts there toward the totals.
    outside_bytes: AtomicU64,
    quota: AtomicU64,
    /// Whether it has grown close to its limit, or asked for a reaper, since this was last asked.
    is_tight: AtomicU32,
    byte_share: Share,
    record_share: Share,
}

impl Stock {
    pub fn new(capacity: &Capacity) -> Self {
        Self {
            records: AtomicU64::new(0),
            bytes: AtomicU64::new(0),
            outside_bytes: AtomicU64::new(0),
            quota: AtomicU64::new(UNLIMITED),
            is_tight: AtomicU32::new(0),
            byte_share: capacity.bytes.join(),
            record_share: capacity.records.join(),
        }
    }

    pub fn usage(&self) -> Usage {
        let stored_bytes = self.bytes.load(Relaxed) + self.outside_bytes.load(Relaxed);
        Usage { records: self.records.load(Relaxed), stored_bytes }
    }

    #[inline]
    pub fn grow(&self, growth: Growth) {
        let bytes = add_in_steps(&self.bytes, growth.bytes, STEP_BYTES);
        let records = add_in_steps(&self.records, growth.records, STEP_RECORDS);
        if bytes | records != 0 {
            self.byte_share.add(bytes + records * RECORD_OVERHEAD_BYTES as i64);
            self.record_share.add(records);
        }
    }

    /// Counts first and checks afterwards, so that of two commits at once, one sees the other.
    #[inline]
    pub fn try_grow(&self, growth: Growth) -> Result<()> {
        self.grow(growth);
        let is_limited = match self.quota.load(Relaxed) {
            UNLIMITED => false,
            FAIR => growth.bytes > 0 || growth.records > 0,
            _ => growth.bytes > 0,
        };
        if is_limited { self.check().inspect_err(|_| self.grow(-growth)) } else { Ok(()) }
    }

    /// Has a reaper look for its expired records.
    pub fn note_tight(&self) {
        self.is_tight.store(1, Relaxed);
    }

    pub fn take_is_tight(&self) -> bool {
        let is_tight = self.is_tight.load(Relaxed) == 1;
        if is_tight {
            self.is_tight.store(0, Relaxed);
        }
        is_tight
    }

    fn check(&self) -> Result<()> {
        let usage = self.usage();
        let Some(limit_bytes) = self.limit_bytes(usage) else { return Ok(()) };
        if usage.stored_bytes > limit_bytes / 100 * TIGHT_PERCENT {
            self.note_tight();
        }
        match self.quota.load(Relaxed) {
            _ if usage.stored_bytes <= limit_bytes => Ok(()),
            FAIR => Err(Error::OverQuota(Quota::Fair)),
            _ => Err(Error::OverQuota(Quota::Bytes(limit_bytes))),
        }
    }

    fn limit_bytes(&self, Usage { records, stored_bytes }: Usage) -> Option<u64> {
        match self.quota.load(Relaxed) {
            UNLIMITED => None,
            FAIR => {
                // As many as it may have, of records as large as those that it has.
                let each_bytes = stored_bytes as f64 / records as f64;
                let by_records = self.record_share.limit() as f64 * each_bytes;
                let by_bytes = self.byte_share.limit();
                let by_bytes = by_bytes.saturating_sub(records * RECORD_OVERHEAD_BYTES);
                Some(if records == 0 { by_bytes } else { by_bytes.min(by_records as u64) })
            }
            bytes => Some(bytes),
        }
    }
}

/// Adds to `count`, and returns by how much that has changed it if it is rounded down to a step.
#[inline]
fn add_in_steps(count: &AtomicU64, amount: i64, step: u64) -> i64 {
    if amount == 0 {
        return 0;
    }
    let old = count.fetch_add(amount as u64, Relaxed);
    (old.wrapping_add(amount as u64) / step * step).wrapping_sub(old / step * step) as i64
}

impl Tenant {
    /// What the tenant stores.
    pub fn usage(&self) -> Usage {
        self.space.stock().usage()
    }

    /// Limits what the tenant may store from now on, until the store is closed.
    pub fn set_quota(&self, quota: Quota) {
        let word = match quota {
            Quota::Unlimited => UNLIMITED,
            Quota::Fair => FAIR,
            Quota::Bytes(bytes) => bytes.min(FAIR - 1),
        };
        self.space.stock().quota.store(word, Relaxed);
    }

    /// How many bytes its quota allows now, if it has one.
    pub fn limit_bytes(&self) -> Option<u64> {
        self.space.stock().limit_bytes(self.usage())
    }

    /// Counts `bytes` that are kept for it elsewhere as its own, in place of what was counted before.
    #[doc(hidden)]
    pub fn set_outside_bytes(&self, bytes: u64) {
        self.space.stock().outside_bytes.store(bytes, Relaxed);
    }

    /// The same, unless that is more than before and passes its quota.
    #[doc(hidden)]
    pub fn try_set_outside_bytes(&self, bytes: u64) -> Result<()> {
        let stock = self.space.stock();
        let before = stock.outside_bytes.load(Relaxed);
        self.set_outside_bytes(bytes);
        let outcome = if bytes > before { stock.check() } else { Ok(()) };
        outcome.inspect_err(|_| self.set_outside_bytes(before))
    }
}
