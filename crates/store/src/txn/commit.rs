//! Commits writes: append them to the log, lock their keys, validate, stamp and install.
//!
//! A key's commit lock is a bit in its index entry. A key with no entry gets a locked one that
//! refers to the still void record. Locks are taken in one order, so commits cannot deadlock, and
//! all copying comes before them, so they are brief.

use std::sync::atomic::fence;

use arrayvec::ArrayVec;

use crate::heap::{Draft, Entry, Lane, Stream};
use crate::index::Latched;
use crate::names::NEVER;
use crate::quota::Growth;
use crate::space::{Found, Key};
use crate::sync::{Backoff, SeqCst};
use crate::tenant::PREFETCH_KEYS;
use crate::turn::Turn;
use crate::{Error, MAX_VALUE_BYTES, Result, Tenant, Version};

/// A put or a delete.
#[derive(Clone, Copy, Debug)]
pub struct Change<'a> {
    pub(super) key: Key<'a>,
    pub(super) value: Option<&'a [u8]>,
    pub(super) expires_at_ms: u64,
}

impl<'a> Change<'a> {
    /// Stores `value` until `expires_at_ms`, which may be [`NEVER`].
    #[inline]
    pub fn put(key: Key<'a>, value: &'a [u8], expires_at_ms: u64) -> Result<Self> {
        if value.len() > MAX_VALUE_BYTES {
            return Err(Error::ValueTooLong(value.len()));
        }
        Ok(Self { key, value: Some(value), expires_at_ms })
    }

    /// Removes the record, if there is one.
    #[inline]
    pub fn delete(key: Key<'a>) -> Self {
        Self { key, value: None, expires_at_ms: NEVER }
    }
}

/// Why a commit did not happen.
pub enum Refusal {
    /// What it read has changed.
    Stale,
    /// It writes a key that another transaction has reserved.
    Reserved,
    /// It needs a record that is not in memory.
    Cold,
    /// It needs this many bytes, which the keeper may be able to find.
    Crowded(u64),
    Failed(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// One commit's view of the store.
pub struct Commit<'t> {
    pub tenant: &'t Tenant,
    pub turn: &'t Turn,
    /// Whether the tenant's reservation, if any, is this transaction's own.
    pub is_reserving: bool,
}

impl<'t> Commit<'t> {
    /// Commits one change if `check` passes the key's newest record, which may be a tombstone or
    /// expired. The page's latch does the work of the commit lock.
    #[inline]
    pub fn one(
        &self,
        change: &Change,
        check: impl FnOnce(Option<Found<'t>>) -> Result<(), Refusal>,
    ) -> Result<Version, Refusal> {
        let Tenant { core, space, .. } = self.tenant;
        let mut lane = core.heap.lane(self.turn);
        core.check_writable()?;
        let entry = match self.append(&mut lane, change) {
            Ok(entry) => entry,
            Err(_) => {
                self.make_room(&mut lane, std::slice::from_ref(change))?;
                self.append(&mut lane, change)?
            }
        };
        let outcome = self.latch_unlocked(&change.key).and_then(|(mut latched, old)| {
            self.turn.see(self.version_of(old));
            check(old)?;
            let growth = Growth::between(old.map(|old| old.entry), Some(entry));
            space.stock().try_grow(growth)?;
            let version = core.heap.version_after(self.version_of(old));
            core.heap.own_record(entry).stamp(version);
            // Held meanwhile, so that the count and the record show at one instant.
            let census = (growth.records != 0).then(|| space.census());
            match old {
                Some(old) => latched.replace(old.slot, entry),
                None => latched.insert(change.key.hash, entry),
            }
            census.into_iter().for_each(|mut it| it.add(change.key.table, growth.records));
            old.into_iter().for_each(|old| core.heap.discard(old.entry));
            space.note_expiry(change.expires_at_ms);
            Ok(version)
        });
        match outcome {
            Ok(_) => space.watches.note_write(change.key.hash),
            Err(_) => core.heap.discard(entry),
        }
        self.finish(&mut lane, outcome)
    }

    /// Commits changes to distinct keys if `is_valid` holds while they are all locked.
    pub fn many(
        &self,
        changes: &mut [Change],
        is_valid: impl FnOnce() -> bool,
    ) -> Result<Version, Refusal> {
        let core = &self.tenant.core;
        changes.sort_unstable_by_key(|Change { key, .. }| (key.hash, key.table, key.bytes));
        let mut lane = core.heap.lane(self.turn);
        core.check_writable()?;
        let entries = self.append_all(&mut lane, changes).or_else(|_| {
            self.make_room(&mut lane, changes)?;
            Ok(self.append_all(&mut lane, changes)?)
        });
        let outcome = entries.and_then(|entries| {
            let outcome = self.lock_and_install(changes, &entries, is_valid);
            if outcome.is_err() {
                entries.iter().for_each(|entry| core.heap.discard(*entry));
            }
            outcome
        });
        self.finish(&mut lane, outcome)
    }

    #[inline]
    fn finish(
        &self,
        lane: &mut Lane,
        outcome: Result<Version, Refusal>,
    ) -> Result<Version, Refusal> {
        let core = &self.tenant.core;
        let version = outcome.as_ref().ok().inspect(|version| self.turn.see(**version));
        lane.settle(
            &core.heap,
            version.map_or_else(|| core.heap.epoch(), |version| version.epoch()),
        );
        core.pay_debt(lane, self.turn);
        outcome
    }

    fn lock_and_install(
        &self,
        changes: &[Change],
        entries: &[Entry<'t>],
        is_valid: impl FnOnce() -> bool,
    ) -> Result<Version, Refusal> {
        let Tenant { core, space, .. } = self.tenant;
        let (mut locked, mut highest, mut growth) = (0, Version::ABSENT, Growth::default());
        let mut counts = Vec::new();
        let outcome = changes.iter().zip(entries).try_for_each(|(change, entry)| {
            if locked % PREFETCH_KEYS == 0 {
                self.prefetch(&changes[locked..]);
            }
            let old = self.lock(&change.key, *entry)?;
            highest = highest.max(self.version_of(old));
            let own = Growth::between(old.map(|old| old.entry), Some(*entry));
            growth = growth + own;
            counts.extend((own.records != 0).then_some((change.key.table, own.records)));
            locked += 1;
            Ok(())
        });
        let outcome = outcome.and_then(|()| {
            // Of two commits that each read what the other writes, one sees the other's lock.
            fence(SeqCst);
            let version = core.heap.version_after(highest);
            if !is_valid() {
                return Err(Refusal::Stale);
            }
            // What is locked keeps its size: the cleaner neither drops nor replaces it.
            space.stock().try_grow(growth)?;
            if !counts.is_empty() {
                let mut census = space.census();
                counts.iter().for_each(|(table, records)| census.add(*table, *records));
            }
            Ok(version)
        });
        for (change, entry) in changes[..locked].iter().zip(entries) {
            self.unlock(&change.key, *entry, outcome.as_ref().ok().copied());
            space.note_expiry(change.expires_at_ms);
        }
        if outcome.is_ok() {
            changes.iter().for_each(|change| space.watches.note_write(change.key.hash));
        }
        outcome
    }

    /// Locks a key that `entry` is to be installed under, and returns what it has now.
    fn lock(&self, key: &Key, entry: Entry) -> Result<Option<Found<'t>>, Refusal> {
        let (mut latched, old) = self.latch_unlocked(key)?;
        match old {
            Some(old) => latched.replace(old.slot, old.entry.with_lock(true)),
            None => latched.insert(key.hash, entry.with_lock(true)),
        }
        Ok(old)
    }

    /// Installs `entry` with `version` or, with none, leaves the key as it was.
    fn unlock(&self, key: &Key, entry: Entry<'t>, version: Option<Version>) {
        let Tenant { core, space, .. } = self.tenant;
        // The entry is looked up afresh: its page may have split.
        let mut latched = space.index.latch(key.hash, self.turn);
        let held = space.find(&core.heap, latched.page(), key).expect("a locked entry stays");
        let old = Some(held.entry.with_lock(false)).filter(|old| *old != entry);
        match (version, old) {
            (Some(version), _) => {
                core.heap.own_record(entry).stamp(version);
                latched.replace(held.slot, entry);
                old.into_iter().for_each(|old| core.heap.discard(old));
            }
            (None, Some(old)) => latched.replace(held.slot, old),
            (None, None) => latched.remove(held.slot),
        }
    }

    /// Latches the key's page once no other commit has the key, with room for it if it is new.
    #[inline]
    fn latch_unlocked(&self, key: &Key) -> Result<(Latched<'t>, Option<Found<'t>>), Refusal> {
        let Tenant { core, space, .. } = self.tenant;
        let backoff = Backoff::default();
        loop {
            let latched = space.index.latch(key.hash, self.turn);
            space.check_not_removed()?;
            if !self.is_reserving && space.reservations.is_reserved(key.hash) {
                return Err(Refusal::Reserved);
            }
            match space.find(&core.heap, latched.page(), key) {
                Some(found) if found.entry.is_locked() => {
                    drop(latched);
                    backoff.wait();
                }
                None if latched.is_full() => space.index.grow(latched, key.hash, self.turn)?,
                found => return Ok((latched, found)),
            }
        }
    }

    #[inline]
    fn version_of(&self, found: Option<Found>) -> Version {
        found.map_or_else(|| self.tenant.space.purged_version(), |found| found.stored.version())
    }

    fn append_all(&self, lane: &mut Lane, changes: &[Change]) -> Result<Vec<Entry<'t>>> {
        let mut entries = Vec::with_capacity(changes.len());
        for change in changes {
            let entry = self.append(lane, change).inspect_err(|_| {
                entries.iter().for_each(|entry| self.tenant.core.heap.discard(*entry));
            })?;
            entries.push(entry);
        }
        Ok(entries)
    }

    #[inline]
    fn append(&self, lane: &mut Lane, change: &Change) -> Result<Entry<'t>> {
        let core = &self.tenant.core;
        // A delete may pass the limits: it is the way back under them.
        let spare_bytes = || change.value.map(|_| core.spare_bytes());
        let draft = self.draft(change);
        let entry = lane.append(&core.heap, Stream::New, &draft, spare_bytes, self.turn)?;
        lane.cleaning.owe_for(entry);
        Ok(entry.with_slot(self.tenant.space.slot(&change.key)))
    }

    #[cold]
    fn make_room(&self, lane: &mut Lane, changes: &[Change]) -> Result<(), Refusal> {
        let core = &self.tenant.core;
        let bytes: usize = changes.iter().map(|change| self.draft(change).size()).sum();
        let bytes = (bytes + bytes / 7 + core.heap.segment_bytes) as u64;
        lane.settle(&core.heap, core.heap.epoch());
        if core.heap.log.is_some() {
            return Err(Refusal::Crowded(bytes));
        }
        core.make_room(lane, bytes, self.turn);
        Ok(())
    }

    #[inline]
    fn draft<'c>(&self, change: &Change<'c>) -> Draft<'c> {
        let Change { key, value, expires_at_ms } = *change;
        Draft { tenant: self.tenant.id(), table: key.table, key: key.bytes, value, expires_at_ms }
    }

    fn prefetch(&self, changes: &[Change]) {
        let keys = changes.iter().take(PREFETCH_KEYS).map(|change| change.key);
        self.tenant.prefetch(&mut keys.collect::<ArrayVec<_, PREFETCH_KEYS>>(), true, self.turn);
    }
}
