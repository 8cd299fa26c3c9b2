//! Walks a tenant's index by rising hash, one page at a time.
//!
//! A key's hash never changes, so a cursor is a hash, and a key that is present throughout a scan
//! is met exactly once however the index grows.

use std::ops::RangeInclusive;

use tenon_slot::{Mask, Slots};

use crate::heap::{Entry, Stored};
use crate::index::{self, Latched};
use crate::memory::Burst;
use crate::quota::Growth;
use crate::sync::Backoff;
use crate::turn::Turn;
use crate::txn::Txn;
use crate::{Cursor, Error, ReadBuf, Table, Tenant};

/// A page ends at about this size, and with this many cold records.
const PAGE_BYTES: u64 = 1 << 20;
const PAGE_COLD_RECORDS: usize = 256;

/// Some records as they are at one instant.
#[derive(Default)]
pub struct Scanned {
    /// They may be none before the end.
    pub records: Vec<ReadBuf>,
    /// Those that were met on the way, and have expired.
    pub expired: Vec<ReadBuf>,
    /// Where to go on, or `None` at the end.
    pub next: Option<Cursor>,
    /// Why each record that could not be read is left out.
    pub failures: Vec<Error>,
}

impl Txn {
    /// Reads up to `limit` records of `table`, or of all tables, or more if they share a hash. If
    /// some are cold, the attempt will be run again.
    pub fn scan(
        &mut self,
        tenant: &Tenant,
        table: Option<Table>,
        cursor: Cursor,
        limit: usize,
        turn: &Turn,
    ) -> Scanned {
        self.scan_slots(tenant, (table, None), cursor, limit, turn)
    }

    /// The same for some slots, which the store must serve, or else for all that it does.
    pub fn scan_slots(
        &mut self,
        tenant: &Tenant,
        (table, slots): (Option<Table>, Option<&Slots>),
        cursor: Cursor,
        limit: usize,
        turn: &Turn,
    ) -> Scanned {
        let Some((mask, whole_until)) = self.guard_scan(tenant, slots, cursor.0, turn) else {
            return Scanned { next: Some(cursor), ..Scanned::default() };
        };
        let (latched, end) = tenant.latch_settled(cursor.0, turn);
        let end = end.into_iter().chain(u32::try_from(whole_until)).min();
        let mut entries =
            entries_in(&latched, (cursor.0, end), |entry| mask.contains(entry.slot()));
        let now_ms = tenant.now_ms();
        drop(latched);
        entries.sort_unstable_by_key(|(hash, _)| *hash);
        let (heap, mut page) =
            (&tenant.core.heap, Scanned { next: end.map(Cursor), ..Scanned::default() });
        let (mut bytes, mut cold, mut last_hash, mut seen) =
            (0, 0, None, tenant.space.cleared_version());
        for (at, &(hash, entry)) in entries.iter().enumerate() {
            tenant.prefetch_ahead(&entries, at, |(_, entry)| *entry);
            let is_full = page.records.len() >= limit
                || bytes + entry.live_bytes() > PAGE_BYTES
                || cold >= PAGE_COLD_RECORDS;
            if is_full && last_hash.is_some_and(|last| last != hash) {
                page.next = Some(Cursor(hash));
                break;
            }
            let stored = heap.look(entry);
            seen = seen.max(stored.version());
            let record = match stored {
                _ if entry.live_bytes() == 0 || table.is_some_and(|it| it != stored.table()) => {
                    continue;
                }
                Stored::Warm(record) => Some(Ok(heap.read_buf(record, turn))),
                Stored::Cold(_) => {
                    cold += 1;
                    self.fetch_for_scan(tenant, entry).map(|loaded| loaded.map(ReadBuf::fetched))
                }
            };
            (bytes, last_hash) = (bytes + entry.live_bytes(), Some(hash));
            match record {
                Some(Ok(record)) => match record.expires_at().filter(|at_ms| *at_ms <= now_ms) {
                    Some(at_ms) => {
                        tenant.core.see_time(at_ms, turn);
                        page.expired.push(record);
                    }
                    None => page.records.push(record),
                },
                Some(Err(failure)) => page.failures.push(failure),
                None => {}
            }
        }
        turn.see(seen);
        page
    }
}

impl Tenant {
    /// The wanted entries from the hash `from` on, within one page and in no order, and where to go on.
    pub(crate) fn settled_entries<'t>(
        &'t self,
        from: u32,
        is_wanted: impl Fn(Entry) -> bool,
        turn: &'t Turn,
    ) -> (Vec<(u32, Entry<'t>)>, Option<u32>) {
        let (latched, end) = self.latch_settled(from, turn);
        (entries_in(&latched, (from, end), is_wanted), end)
    }

    /// As [`empty_page`](Self::empty_page), for slots that nobody writes. It keeps the census.
    pub(crate) fn empty_page_of_slots(&self, from: u32, slots: &Mask, turn: &Turn) -> Option<u32> {
        let (heap, (mut latched, end)) = (&self.core.heap, self.latch_settled(from, turn));
        let entries: Vec<_> =
            latched.entries().filter(|(.., it)| slots.contains(it.slot())).collect();
        let mut growths: Vec<(Table, Growth)> = Vec::new();
        let only_table = self.space.census().only_table();
        for (at, &(slot, _, entry)) in entries.iter().enumerate() {
            let table = only_table.unwrap_or_else(|| {
                self.prefetch_ahead(&entries, at, |(.., entry)| *entry);
                heap.look(entry).table()
            });
            latched.remove(slot);
            heap.discard(entry);
            match (growths.last_mut(), Growth::between(Some(entry), None)) {
                (Some((last, sum)), growth) if *last == table => *sum = *sum + growth,
                (_, growth) => growths.push((table, growth)),
            }
        }
        growths.into_iter().for_each(|(table, growth)| self.space.count(table, growth));
        end
    }

    /// Removes the entries of `tables` from `from` on, within one page, and returns where to go on.
    /// The census is left as it is.
    pub(crate) fn empty_page(
        &self,
        from: u32,
        tables: &RangeInclusive<Table>,
        turn: &Turn,
    ) -> Option<u32> {
        let (heap, (mut latched, end)) = (&self.core.heap, self.latch_settled(from, turn));
        let mut entries: Vec<_> = latched.entries().filter(|(.., it)| !it.is_locked()).collect();
        if *tables != Table::ALL {
            let all = std::mem::take(&mut entries);
            for (at, item @ (.., entry)) in all.iter().enumerate() {
                self.prefetch_ahead(&all, at, |(.., entry)| *entry);
                entries.extend(tables.contains(&heap.look(*entry).table()).then_some(*item));
            }
        }
        let mut growth = Growth::default();
        for (slot, _, entry) in &entries {
            latched.remove(*slot);
            heap.discard(*entry);
            growth = growth + Growth::between(Some(*entry), None);
        }
        self.space.stock().grow(growth);
        drop(latched);
        let live = entries.iter().filter(|(.., entry)| entry.live_bytes() != 0);
        live.for_each(|(_, hash, _)| self.space.watches.note_write(*hash));
        end
    }

    /// Call it before looking at the record of each of `items`. Its miss then passes while others are used.
    #[inline(always)]
    pub(crate) fn prefetch_ahead<'t, T>(
        &'t self,
        items: &[T],
        at: usize,
        entry: impl Fn(&T) -> Entry<'t>,
    ) {
        const LEAD: usize = 12;
        const STRIDE: usize = 4;
        if at.is_multiple_of(STRIDE) {
            let (mut burst, first) = (Burst::default(), if at == 0 { 0 } else { at + LEAD });
            let ahead = items.iter().take(at + LEAD + STRIDE).skip(first);
            let places = ahead.filter_map(|item| self.core.heap.place(entry(item)));
            places.for_each(|place| place.prefetch(&mut burst));
            burst.issue();
        }
    }

    /// Latches the page of `from`, and returns the end of a range of hashes from there on in which
    /// no commit is under way.
    pub(crate) fn latch_settled<'t>(
        &'t self,
        from: u32,
        turn: &'t Turn,
    ) -> (Latched<'t>, Option<u32>) {
        let backoff = Backoff::default();
        loop {
            let latched = self.space.index.latch(from, turn);
            let locked = latched
                .has_locked()
                .then(|| latched.select(|hash, it| it.is_locked() & (hash >= from)));
            let first_locked = locked.and_then(|locked| locked.iter().map(|(hash, _)| *hash).min());
            if first_locked != Some(from) {
                let end = first_locked.or_else(|| index::hash_after(&latched.page(), from));
                return (latched, end);
            }
            drop(latched);
            backoff.wait();
        }
    }
}

/// The wanted entries of a page whose hashes are from `from` on and before `end`.
fn entries_in<'t>(
    latched: &Latched<'t>,
    (from, end): (u32, Option<u32>),
    is_wanted: impl Fn(Entry) -> bool,
) -> Vec<(u32, Entry<'t>)> {
    let end = end.map_or(u64::MAX, u64::from);
    latched.select(|hash, entry| (hash >= from) & (u64::from(hash) < end) & is_wanted(entry))
}
