//! What the store keeps for each tenant: its index, its counts and its reservation queue.

use std::hash::Hasher;

use crossbeam_utils::CachePadded;
use rapidhash::v3::{RapidSecrets, rapidhash_v3_inline};

use siphasher::sip::SipHasher13;

use crate::census::Census;
use crate::handover::Keeping;
use crate::heap::{Entry, Heap, Place, Record, Stored};
use crate::index::{self, Hint, Index, Page, Slot};
use crate::log::floors::Floors;
use crate::marks::Marks;
use crate::memory::Burst;
use crate::names::NEVER;
use crate::quota::{Growth, Stock};
use crate::reservation::Reservations;
use crate::sync::{AtomicU32, AtomicU64, Mutex, MutexGuard, SeqCst};
use crate::watch::Watches;
use crate::{Error, Result, Table, TenantId, Version};

/// A key with its table and its hash, from [`Tenant::key`](crate::Tenant::key). It is good for
/// that tenant only.
#[derive(Clone, Copy, Debug)]
pub struct Key<'k> {
    pub(crate) hash: u32,
    pub(crate) table: Table,
    pub(crate) bytes: &'k [u8],
    /// Where a prefetch found what is probably its entry.
    pub(crate) hint: Hint,
    /// Where that entry led.
    pub(crate) place: Option<Place<'k>>,
}

impl Key<'_> {
    /// The key's table.
    #[inline]
    pub fn table(&self) -> Table {
        self.table
    }

    #[inline(always)]
    pub(crate) fn is_of(&self, record: &Record) -> bool {
        record.table() == self.table && is_equal(record.key(), self.bytes)
    }
}

/// Compares keys of the commonest lengths with no call and no loop.
#[inline(always)]
pub fn is_equal(a: &[u8], b: &[u8]) -> bool {
    #[inline(always)]
    fn ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        (a.first_chunk::<N>() == b.first_chunk()) & (a.last_chunk::<N>() == b.last_chunk())
    }
    match a.len() {
        len if len != b.len() => false,
        8..=16 => ends::<8>(a, b),
        17..=32 => ends::<16>(a, b),
        _ => a == b,
    }
}

impl PartialEq for Key<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash && self.table == other.table && is_equal(self.bytes, other.bytes)
    }
}

/// What an index holds for a key. The record may be a tombstone, expired, or still void.
#[derive(Clone, Copy)]
pub struct Found<'t> {
    pub slot: Slot,
    pub entry: Entry<'t>,
    pub stored: Stored<'t>,
}

/// A spread tenant's fingerprints have their key's slot from this bit on.
const SLOT_SHIFT: u32 = u64::BITS - tenon_slot::Slot::BITS;

pub struct Space {
    pub id: TenantId,
    pub is_spread: bool,
    pub index: Index,
    pub reservations: Reservations,
    pub watches: Watches,
    pub floors: Mutex<Floors>,
    pub keeping: Keeping,
    /// A tombstone counts as no older than this, since records may have arrived that it hides.
    pub arrived_epoch: AtomicU64,
    secrets: RapidSecrets,
    fingerprinter: SipHasher13,

    marks: AtomicU32,
    /// What the absence of a key may rest on, since tables were last cleared.
    cleared_version: AtomicU64,
    written: CachePadded<Written>,
}

/// The fields that change with writes, kept off the lines that every read loads.
struct Written {
    stock: Stock,
    /// Take it last: after a page's latch, if both are needed.
    census: Mutex<Census>,
    /// No record expires before this, but for those that a reaper is on its way to.
    first_expiry_ms: AtomicU64,
    /// The highest version and the latest expiry time among the records whose entries the cleaner
    /// has removed. They stand in for those entries.
    purged_version: AtomicU64,
    purged_expiry_ms: AtomicU64,
}

impl Space {
    pub fn new(
        (id, is_spread): (TenantId, bool),
        (secret, is_member): (&[u8; 16], bool),
        index: Index,
        stock: Stock,
    ) -> Self {
        let (keeping, flags) = Keeping::new(id, is_member);
        let mut fingerprinter = SipHasher13::new_with_key(secret);
        fingerprinter.write(&id.0.to_le_bytes());
        let space = Self {
            id,
            is_spread,
            keeping,
            arrived_epoch: AtomicU64::new(0),
            index,
            reservations: Reservations::default(),
            watches: Watches::default(),
            secrets: RapidSecrets::seed(fingerprinter.finish()),
            fingerprinter,
            floors: Mutex::default(),
            marks: AtomicU32::new(flags | (u32::from(is_spread) * Marks::SPREAD)),
            cleared_version: AtomicU64::new(0),
            written: CachePadded::new(Written {
                stock,
                census: Mutex::default(),
                first_expiry_ms: AtomicU64::new(0),
                purged_version: AtomicU64::new(0),
                purged_expiry_ms: AtomicU64::new(0),
            }),
        };
        space.post_marks();
        space
    }

    #[inline(always)]
    pub fn key<'k>(&self, table: Table, bytes: &'k [u8]) -> Key<'k> {
        let hash = rapidhash_v3_inline::<true, true, false>(bytes, &self.secrets);
        let hash = hash ^ u64::from(table.number()).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        Key { hash: index::skew(hash), table, bytes, hint: Hint::default(), place: None }
    }

    #[inline(always)]
    pub fn prefetch(&self, burst: &mut Burst) {
        burst.add(&self.secrets, size_of::<RapidSecrets>());
        burst.add(&self.index, size_of::<Index>());
        burst.add_line(&self.marks);
    }

    /// What stands for a key, beside its hash, while its record is cold.
    pub fn fingerprint(&self, key: &Key) -> u64 {
        let mut hasher = self.fingerprinter;
        hasher.write(&key.table.number().to_le_bytes());
        hasher.write(key.bytes);
        match self.is_spread {
            true => {
                hasher.finish() >> tenon_slot::Slot::BITS
                    | u64::from(self.slot(key).number()) << SLOT_SHIFT
            }
            false => hasher.finish(),
        }
    }

    /// A tenant that is not spread moves whole, so all its keys count as the first slot's.
    #[inline]
    pub fn slot(&self, key: &Key) -> tenon_slot::Slot {
        if self.is_spread { tenon_slot::Slot::of(key.bytes) } else { tenon_slot::Slot::default() }
    }

    /// The slot of the key with this fingerprint.
    #[inline]
    pub fn slot_in(&self, fingerprint: u64) -> tenon_slot::Slot {
        tenon_slot::Slot::from_low_bits(if self.is_spread { fingerprint >> SLOT_SHIFT } else { 0 })
    }

    /// For two records with one hash.
    pub fn have_one_key(&self, one: Stored, other: Stored) -> bool {
        let fingerprint = |stored| match stored {
            Stored::Warm(record) => self.fingerprint(&self.key(record.table(), record.key())),
            Stored::Cold(record) => record.fingerprint,
        };
        match (one, other) {
            (Stored::Warm(one), Stored::Warm(other)) => {
                one.table() == other.table() && one.key() == other.key()
            }
            _ => fingerprint(one) == fingerprint(other),
        }
    }

    /// What `entry` refers to, if that is a record of this key.
    #[inline(always)]
    pub fn look<'t>(&self, heap: &'t Heap, entry: Entry<'t>, key: &Key) -> Option<Stored<'t>> {
        Some(heap.look(entry)).filter(|stored| match stored {
            Stored::Warm(record) => key.is_of(record),
            Stored::Cold(record) => record.fingerprint == self.fingerprint(key),
        })
    }

    #[inline]
    pub fn find<'t>(&self, heap: &'t Heap, page: Page<'t>, key: &Key) -> Option<Found<'t>> {
        page.find(key.hash, |slot, entry| {
            Some(Found { slot, entry, stored: self.look(heap, entry, key)? })
        })
    }

    /// Accounts for an entry that takes the place of another.
    #[inline]
    pub fn account(&self, heap: &Heap, table: Table, old: Option<Entry>, new: Option<Entry>) {
        old.into_iter().for_each(|old| heap.discard(old));
        self.count(table, Growth::between(old, new));
    }

    #[inline]
    pub fn count(&self, table: Table, growth: Growth) {
        self.stock().grow(growth);
        if growth.records != 0 {
            self.census().add(table, growth.records);
        }
    }

    #[inline]
    pub fn census(&self) -> MutexGuard<'_, Census> {
        self.written.census.lock()
    }

    #[inline]
    pub fn stock(&self) -> &Stock {
        &self.written.stock
    }

    /// Call it after a record that expires then has been installed.
    #[inline]
    pub fn note_expiry(&self, at_ms: u64) {
        if at_ms != NEVER && at_ms < self.written.first_expiry_ms.load(SeqCst) {
            self.written.first_expiry_ms.fetch_min(at_ms, SeqCst);
        }
    }

    /// Whether any record may have expired. If so, the caller must note the expiries of all anew.
    pub fn take_first_expiry(&self, now_ms: u64) -> bool {
        let is_due = self.written.first_expiry_ms.load(SeqCst) <= now_ms;
        if is_due {
            self.written.first_expiry_ms.store(NEVER, SeqCst);
        }
        is_due
    }

    /// Call it before removing the entry of a tombstone or an expired record.
    pub fn note_purged(&self, record: &Record) {
        self.written.purged_version.fetch_max(record.version().0, SeqCst);
        if record.expires_at_ms() != NEVER {
            self.written.purged_expiry_ms.fetch_max(record.expires_at_ms(), SeqCst);
        }
    }

    /// No key that has no entry ever had a higher version than this.
    #[inline]
    pub fn purged_version(&self) -> Version {
        Version(self.written.purged_version.load(SeqCst))
    }

    pub fn purged_expiry_ms(&self) -> u64 {
        self.written.purged_expiry_ms.load(SeqCst)
    }

    #[inline(always)]
    pub fn marks(&self) -> Marks {
        Marks(self.marks.load(SeqCst))
    }

    pub fn change_marks(&self, change: impl Fn(Marks) -> Marks) {
        let mut marks = self.marks();
        while !self.marks.replace(marks.0, change(marks).0) {
            marks = self.marks();
        }
        self.post_marks();
    }

    fn post_marks(&self) {
        let state = || (self.marks(), self.cleared_version());
        self.index.notice.iter().for_each(|notice| notice.post_state(state));
    }

    pub fn mark_removed(&self) {
        self.change_marks(|marks| Marks(marks.0 | Marks::REMOVED));
    }

    /// Ask after looking at the index: the mark is set before any entry goes.
    #[inline]
    pub fn check_not_removed(&self) -> Result<()> {
        if self.marks().has_any(Marks::REMOVED) { Err(Error::TenantRemoved) } else { Ok(()) }
    }

    /// `version` is above that of every record, and no earlier than the floor's place in the journal.
    pub fn begin_clearing(&self, version: Version) {
        self.written.purged_version.fetch_max(version.0, SeqCst);
        self.cleared_version.store(version.0, SeqCst);
        self.change_marks(|marks| Marks(marks.0 | Marks::CLEARING));
    }

    pub fn end_clearing(&self) {
        self.change_marks(|marks| Marks(marks.0 & !Marks::CLEARING));
    }

    #[inline]
    pub fn cleared_version(&self) -> Version {
        Version(self.cleared_version.load(SeqCst))
    }
}
