//! Walks a tenant's index by rising hash, one page at a time.
//!
//! A key's hash never changes, so a cursor is a hash, and a key that is present throughout a scan
//! is met exactly once however the index grows.

use crate::heap::Record;
use crate::index::{self, Latched};
use crate::memory::Burst;
use crate::sync::Backoff;
use crate::tenant::PREFETCH_KEYS;
use crate::turn::Turn;
use crate::{Cursor, Result, Table, Tenant};

impl Tenant {
    /// The [`engine`](crate::engine)'s scan: some records of `table` as they are at one instant, and
    /// where to go on. They may be none before the end. They pass `limit` and `limit_bytes` only to
    /// give at least one, or all that share a hash.
    pub fn read_page<'t>(
        &'t self,
        table: Table,
        cursor: Cursor,
        (limit, limit_bytes): (usize, u64),
        turn: &'t Turn,
    ) -> Result<(Vec<Record<'t>>, Option<Cursor>)> {
        let (latched, mut end) = self.latch_settled(cursor.0, turn);
        let wanted = |hash: u32| hash >= cursor.0 && end.is_none_or(|end| hash < end);
        let entries = latched.entries().map(|(_, hash, entry)| (hash, entry));
        let mut entries: Vec<_> = entries.filter(|(hash, _)| wanted(*hash)).collect();
        let now_ms = self.now_ms();
        drop(latched);
        self.space.check_not_removed()?;

        entries.sort_unstable_by_key(|(hash, _)| *hash);
        let heap = &self.core.heap;
        let (mut records, mut bytes, mut last_hash) = (Vec::new(), 0, 0);
        for (at, &(hash, entry)) in entries.iter().enumerate() {
            if at % PREFETCH_KEYS == 0 {
                let mut burst = Burst::default();
                entries[at..]
                    .iter()
                    .take(PREFETCH_KEYS)
                    .for_each(|(_, it)| heap.place(*it).prefetch(&mut burst));
                burst.issue();
            }
            let is_full = records.len() >= limit || bytes + entry.live_bytes() > limit_bytes;
            if is_full && !records.is_empty() && hash != last_hash {
                end = Some(hash);
                break;
            }
            let record = heap.record(entry);
            if record.table() == table && record.is_present(|| now_ms) {
                records.push(record);
                (bytes, last_hash) = (bytes + entry.live_bytes(), hash);
            }
        }
        Ok((records, end.map(Cursor)))
    }

    /// Removes entries from `from` on, within one page, and returns where to go on.
    pub(crate) fn empty_page(&self, from: u32, turn: &Turn) -> Option<u32> {
        let (mut latched, end) = self.latch_settled(from, turn);
        for (slot, _, entry) in latched.entries().filter(|(.., entry)| !entry.is_locked()) {
            latched.remove(slot);
            self.space.account(&self.core.heap, Some(entry), None);
        }
        end
    }

    /// Latches the page of `from`, and returns the end of a range of hashes from there on in which
    /// no commit is under way.
    fn latch_settled<'t>(&'t self, from: u32, turn: &'t Turn) -> (Latched<'t>, Option<u32>) {
        let backoff = Backoff::default();
        loop {
            let latched = self.space.index.latch(from, turn);
            let locked = latched.entries().filter(|(_, hash, it)| it.is_locked() && *hash >= from);
            let first_locked = locked.map(|(_, hash, _)| hash).min();
            if first_locked != Some(from) {
                let end = first_locked.or_else(|| index::hash_after(&latched.page(), from));
                return (latched, end);
            }
            drop(latched);
            backoff.wait();
        }
    }
}
