//! Decides whether what an attempt has read still holds.

use super::Txn;
use super::commit::Refusal;
use super::sets::Observed;
use crate::error::Abort;
use crate::space::{Key, Space};
use crate::turn::Turn;
use crate::{Tenant, Version};

impl Txn {
    /// Validates an attempt that writes nothing.
    #[inline(always)]
    pub(super) fn validate_alone(&self, tenant: &Tenant, turn: &Turn) -> Result<Version, Refusal> {
        // One read, with no clock involved, was true at the instant of the read.
        let is_valid =
            (self.reads.len() <= 1 && self.now_ms.is_none()) || self.has_valid_reads(tenant, turn);
        let marks = tenant.space.marks();
        match marks.check_whole() {
            Ok(()) if is_valid && marks.has_custody_of(self.marks) => Ok(Version::ABSENT),
            Ok(()) => Err(Refusal::Stale),
            Err(Abort::Retry) => Err(Refusal::Reserved),
            Err(Abort::Failed(error)) => Err(Refusal::Failed(error)),
        }
    }

    #[inline(never)]
    pub(super) fn has_valid_reads(&self, tenant: &Tenant, turn: &Turn) -> bool {
        self.is_valid(tenant, |key, read| self.newest_version(tenant, key, read, turn))
    }

    /// The version of the key's newest record, or none if another transaction is committing one.
    #[inline]
    fn newest_version(
        &self,
        tenant: &Tenant,
        key: &Key,
        read: &Observed,
        turn: &Turn,
    ) -> Option<Version> {
        // The same entry is the same record, unless its segment has been used again.
        if tenant
            .space
            .index
            .follow(read.hint, turn)
            .is_some_and(|entry| entry.word() == read.entry)
            && tenant.core.heap.freed_segments() == self.freed_segments
        {
            return Some(read.version);
        }
        let page = tenant.space.index.page(key.hash, turn);
        match tenant.space.find(&tenant.core.heap, page, key) {
            None => Some(Version::ABSENT),
            Some(found) if found.entry.is_locked() && self.writes.position(key).is_none() => None,
            // The void record of our own insert has the version of an absent one.
            Some(found) => Some(found.stored.version()),
        }
    }

    /// Whether every read has been true from when it was made until now.
    #[inline]
    pub(super) fn is_valid(
        &self,
        tenant: &Tenant,
        newest: impl Fn(&Key, &Observed) -> Option<Version>,
    ) -> bool {
        if self.is_reserving {
            return true;
        }
        let is_unchanged = |(key, read): (Key, Observed)| match newest(&key, &read) {
            Some(Version::ABSENT) => !read.is_present && self.missed_no_purge(&tenant.space),
            newest => newest == Some(read.version),
        };
        self.reads.since(0).all(is_unchanged)
            && self.now_ms.is_none_or(|then| self.is_timely(then, tenant.now_ms()))
    }

    /// Whether the attempt's time still fits what it has read: nothing has expired since, and
    /// nothing can have been written by a transaction that had a later time.
    fn is_timely(&self, then_ms: u64, now_ms: u64) -> bool {
        let is_older = |(_, read): (Key, Observed)| read.version.epoch() <= self.clock_epoch;
        now_ms == then_ms || (now_ms < self.first_expiry_ms && self.reads.since(0).all(is_older))
    }

    /// A key with no entry may have come and gone unseen, unless all that the cleaner has purged
    /// was written before the attempt began, and had expired by the attempt's time.
    fn missed_no_purge(&self, space: &Space) -> bool {
        space.purged_version().epoch() < self.epoch
            && self.now_ms.is_none_or(|now_ms| space.purged_expiry_ms() <= now_ms)
    }
}
