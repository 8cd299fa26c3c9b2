//! Reads slots that this store has given up, for the one that owns them now. Its methods may wait
//! for the disk or the shared tier.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use tenon_slot::Mask;

use super::{Parts, Stamp, Want, cargo};
use crate::embedded::park_on;
use crate::heap::{Entry, Stored};
use crate::log::manifest::Number;
use crate::marks::Marks;
use crate::memory::Burst;
use crate::tenant::PREFETCH_KEYS;
use crate::turn::{Turn, with_turn};
use crate::txn::Fetches;
use crate::{Result, Store, Table, Tenant, TenantId};

/// A reply ends at about this size, which stays in a core's cache, or with this many cold records.
const REPLY_BYTES: usize = 256 << 10;
const REPLY_COLD_RECORDS: usize = 256;
/// The most that a sample of hot records takes.
const HOT_BYTES: usize = 1 << 20;
/// An estimate looks at this many pages of an index.
const SAMPLED_PAGES: u64 = 16;

/// A part of a tenant's index.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// The tenant.
    pub tenant: TenantId,
    /// The hashes of its keys, which end at [`END`](Self::END).
    pub hashes: Range<u64>,
}

impl Span {
    /// One past the last hash.
    pub const END: u64 = 1 << 32;
}

/// One move, as one of its sources sees it. Tombstones travel too, since the target may have older
/// records.
pub struct Departure {
    pub(super) store: Store,
    pub(super) parts: BTreeMap<TenantId, (Tenant, Mask)>,
    /// The segments that go [whole](Self::lend), and whose records a bulk pull leaves out.
    pub(super) cold: OnceLock<BTreeSet<Number>>,
}

impl Departure {
    /// The store's custody has none of `parts`. Gives nothing while tables are still being cleared.
    /// Send nothing until the store's present epoch is durable.
    pub fn new(store: &Store, parts: &Parts) -> Option<Self> {
        let parts =
            parts.iter().filter_map(|(id, slots)| Some((*id, (store.tenant(*id)?, slots.mask()))));
        let parts: BTreeMap<_, _> = parts.collect();
        let is_clearing = parts.values().any(|(it, _)| it.space.marks().has_any(Marks::CLEARING));
        (!is_clearing).then(|| Self { store: store.clone(), parts, cold: OnceLock::new() })
    }

    /// Ask after reading: by then a record may have been dropped as expired.
    pub fn stamp(&self) -> Stamp {
        let core = &self.store.core;
        Stamp { epoch: core.heap.epoch(), clock_ms: core.clock.latest_ms() }
    }

    /// About how many records each tenant sends.
    pub fn estimate(&self) -> BTreeMap<TenantId, u64> {
        let estimate = |(tenant, mask): &(Tenant, Mask)| {
            let (mut all, mut moving, mut next) = (0, 0, 0);
            for from in (0..SAMPLED_PAGES).map(|at| at * Span::END / SAMPLED_PAGES) {
                if from >= next {
                    with_turn(|turn| {
                        let (entries, end) = tenant.settled_entries(from as u32, |_| true, turn);
                        moving += entries.iter().filter(|(_, it)| mask.contains(it.slot())).count();
                        (all, next) = (all + entries.len(), end.map_or(Span::END, u64::from));
                    });
                }
            }
            tenant.usage().records * moving as u64 / all.max(1) as u64
        };
        self.parts.iter().map(|(id, part)| (*id, estimate(part))).collect()
    }

    /// The records in memory that the last [sample](Tenant::begin_sample) has seen used.
    pub fn hot_records(&self) -> Vec<u8> {
        let (heap, mut out) = (&self.store.core.heap, Vec::new());
        for (tenant, mask) in self.parts.values() {
            let uses =
                tenant.space.take_sample().into_iter().filter(|(_, slot)| mask.contains(*slot));
            for hash in uses.map(|(hash, _)| hash).collect::<BTreeSet<_>>() {
                with_turn(|turn| {
                    let fits = |it: &Entry| out.len() + it.live_bytes() as usize <= HOT_BYTES;
                    let found = tenant.space.index.find(hash, turn, |entry| {
                        heap.place(Some(entry).filter(|it| mask.contains(it.slot()) && fits(it))?)
                    });
                    if let Some((place, _)) = found {
                        cargo::pack(&mut out, (hash, place.entry.slot()), place.record());
                    }
                });
            }
        }
        out
    }

    /// What it has of the first few of `wants`, and how many those are. Pages count as dealt with.
    pub fn pull_keys(&self, wants: &[Want]) -> Result<(usize, Vec<u8>)> {
        Loader::default().load(|loader, turn| {
            let mut keys = Vec::with_capacity(wants.len());
            for (count, want) in wants.iter().enumerate() {
                if let Want::Key(id, table, key) = want
                    && let Some((tenant, _)) = self.parts.get(id)
                {
                    keys.push((count, tenant, tenant.key(Table::new(*table), key)?));
                }
            }
            for group in keys.chunks_mut(PREFETCH_KEYS) {
                let mut burst = Burst::default();
                group.iter().for_each(|(_, tenant, key)| {
                    tenant.prefetch_bucket(key, false, turn, &mut burst)
                });
                burst.issue();
                group
                    .iter_mut()
                    .for_each(|(_, tenant, key)| tenant.prefetch_record(key, turn, &mut burst));
                burst.issue();
                for (count, tenant, key) in group {
                    if loader.is_full() {
                        return Ok(*count);
                    }
                    if let Some(newest) = tenant.newest(key, turn) {
                        loader.add(tenant, key.hash, newest.entry)?;
                    }
                }
            }
            Ok(wants.len())
        })
    }

    /// The first records of `span`, and the hash at which they end. With `unlent`, it leaves out those
    /// of the segments that were to go whole, but for these.
    pub fn pull(&self, span: &Span, unlent: Option<&BTreeSet<Number>>) -> Result<(u64, Vec<u8>)> {
        let Some((tenant, mask)) = self.parts.get(&span.tenant) else {
            return Ok((span.hashes.end, Vec::new()));
        };
        let heap = &self.store.core.heap;
        let lent = self.cold.get().filter(|it| !it.is_empty()).zip(unlent);
        let is_lent = |entry: Entry| {
            lent.is_some_and(|(cold, unlent)| {
                let number =
                    heap.place(entry).is_none().then(|| heap.with_cold(entry, |it| it.home.number));
                number.flatten().is_some_and(|it| cold.contains(&it) && !unlent.contains(&it))
            })
        };
        let (mut from, end) = (span.hashes.start, span.hashes.end.min(Span::END));
        let mut loader = Loader { out: Vec::with_capacity(2 * REPLY_BYTES), ..Loader::default() };
        while from < end && !loader.is_full() {
            (from, loader.out) = loader.load(|loader, turn| {
                let (mut entries, next) =
                    tenant.settled_entries(from as u32, |it| mask.contains(it.slot()), turn);
                entries.retain(|(hash, entry)| u64::from(*hash) < end && !is_lent(*entry));
                let bytes: u64 = entries.iter().map(|(_, entry)| entry.live_bytes()).sum();
                let may_end_early = bytes > 4 * REPLY_BYTES as u64 || heap.has_cold();
                if may_end_early {
                    entries.sort_unstable_by_key(|(hash, _)| *hash);
                }
                for (at, &(hash, entry)) in entries.iter().enumerate() {
                    if may_end_early && at > 0 && loader.is_full() && entries[at - 1].0 != hash {
                        return Ok(hash.into());
                    }
                    tenant.prefetch_ahead(&entries, at, |(_, entry)| *entry);
                    loader.add(tenant, hash, entry)?;
                }
                Ok(next.map_or(end, |next| end.min(next.into())))
            })?;
        }
        Ok((from.max(span.hashes.start), loader.out))
    }
}

/// Packs records, and fetches those that are cold.
#[derive(Default)]
struct Loader {
    out: Vec<u8>,
    fetches: Fetches,
    /// Of the present attempt.
    cold_records: usize,
    awaited_bytes: Option<usize>,
}

impl Loader {
    /// Runs `attempt` until it has met no record that was yet to be fetched.
    fn load<T>(&mut self, attempt: impl Fn(&mut Self, &Turn) -> Result<T>) -> Result<(T, Vec<u8>)> {
        let (start, cold_records) = (self.out.len(), self.cold_records);
        loop {
            let value = with_turn(|turn| attempt(self, turn))?;
            if self.awaited_bytes.take().is_none() {
                return Ok((value, std::mem::take(&mut self.out)));
            }
            self.out.truncate(start);
            self.cold_records = cold_records;
            park_on(|waker| self.fetches.poll(waker));
        }
    }

    fn is_full(&self) -> bool {
        self.out.len() + self.awaited_bytes.unwrap_or(0) >= REPLY_BYTES
            || self.cold_records >= REPLY_COLD_RECORDS
    }

    #[inline(always)]
    fn add(&mut self, tenant: &Tenant, hash: u32, entry: Entry) -> Result<()> {
        let head = (hash, entry.slot());
        match tenant.core.heap.look(entry) {
            Stored::Warm(record) => cargo::pack(&mut self.out, head, record),
            Stored::Cold(_) => {
                self.cold_records += 1;
                match self.fetches.get(tenant, entry, false).cloned().transpose()? {
                    Some(loaded) => cargo::pack(&mut self.out, head, loaded.record()),
                    None => *self.awaited_bytes.get_or_insert(0) += entry.live_bytes() as usize,
                }
            }
        }
        Ok(())
    }
}
