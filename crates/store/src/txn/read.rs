//! An attempt's reads: of its own writes, of records in memory, and of cold ones.

use std::sync::Arc;
use std::task::{Poll, Waker};

use super::Txn;
use super::sets::Observed;
use crate::handover::Access;
use crate::heap::{Entry, Loaded, Record, Stored};
use crate::names::NEVER;
use crate::space::Key;
use crate::tenant::Newest;
use crate::turn::Turn;
use crate::{Error, ReadBuf, Result, Tenant, Version};

/// What a transaction reads under a key.
#[derive(Clone, Copy)]
pub enum Seen<'t, 'x> {
    /// A committed record, in place for the turn, or for the attempt after [`Txn::pin_reads`].
    Stored(Record<'t>),
    /// The transaction's copy of a cold record, in place until the transaction is over.
    Fetched(&'x Arc<Loaded>),
    /// The transaction's own write.
    Written {
        /// Its value.
        value: &'x [u8],
        /// Its expiry time, or [`NEVER`].
        expires_at_ms: u64,
    },
}

impl Seen<'_, '_> {
    /// The value, its expiry time or [`NEVER`], and its version if it is committed.
    #[inline(always)]
    pub fn parts(&self) -> (&[u8], u64, Version) {
        let record = match *self {
            Self::Stored(record) => record,
            Self::Fetched(loaded) => loaded.record(),
            Self::Written { value, expires_at_ms } => {
                return (value, expires_at_ms, Version::ABSENT);
            }
        };
        (record.value(), record.expires_at_ms(), record.version())
    }

    /// The value.
    #[inline(always)]
    pub fn value(&self) -> &[u8] {
        self.parts().0
    }

    #[inline]
    pub(crate) fn to_read_buf(self, tenant: &Tenant, turn: &Turn) -> ReadBuf {
        match self {
            Self::Stored(record) => tenant.read_buf(record, turn),
            Self::Fetched(loaded) => ReadBuf::fetched(loaded.clone()),
            Self::Written { value, expires_at_ms } => ReadBuf::written(value, expires_at_ms),
        }
    }
}

/// A read that has not found out yet.
pub enum Miss {
    /// The record is cold or on another node, and is being read. Ask again after [`Txn::poll_fetches`].
    Cold,
    /// It cannot be read.
    Failed(Error),
}

impl Txn {
    /// Reads a record, or the attempt's own write. Until the attempt has ended, what it reads under
    /// different keys may be from different times.
    #[inline(always)]
    pub fn try_get<'t>(
        &mut self,
        tenant: &'t Tenant,
        key: &Key,
        turn: &'t Turn,
    ) -> Result<Option<Seen<'t, '_>>, Miss> {
        let Some(position) = self.writes.position(key) else {
            return self.get_stored(tenant, key, turn);
        };
        let expires_at_ms = self.writes.at(position).expires_at_ms;
        if expires_at_ms != NEVER && expires_at_ms <= self.now_ms(tenant) {
            return Ok(None);
        }
        Ok(self.writes.at(position).value.map(|value| Seen::Written { value, expires_at_ms }))
    }

    /// The same for a caller that cannot wait: `look` is not shown a cold record, and the attempt
    /// will be run again when that has come. So one attempt can ask for many.
    #[inline]
    pub fn get(
        &mut self,
        tenant: &Tenant,
        key: &Key,
        turn: &Turn,
        look: impl FnOnce(Option<Seen>),
    ) -> Result<()> {
        let miss = self.try_get(tenant, key, turn).map(look).err();
        self.note_miss(miss)
    }

    /// Whether there is a record. A cold one is read only if it is about to expire, or has, and then
    /// looks absent in an attempt that will be run again.
    pub fn contains(&mut self, tenant: &Tenant, key: &Key, turn: &Turn) -> Result<bool> {
        if tenant.core.heap.has_cold() && self.writes.position(key).is_none() {
            if self.is_guarded()
                && let Err(miss) = self.guard(tenant, key, Access::Read, turn)
            {
                return self.note_miss(Some(miss)).map(|()| false);
            }
            if self.is_reserving {
                self.reserve(tenant, key, turn);
            }
            if let Some(Newest { stored: Stored::Cold(cold), entry, hint }) =
                tenant.newest(key, turn)
                && entry.live_bytes() != 0
                && cold.lasts_until_ms() > self.now_ms(tenant)
            {
                self.first_expiry_ms = self.first_expiry_ms.min(cold.lasts_until_ms());
                let (version, entry) = (cold.version, entry.word());
                self.reads
                    .add(key, Observed { version, is_present: true, segment: None, entry, hint });
                return Ok(true);
            }
        }
        let mut is_present = false;
        self.get(tenant, key, turn, |seen| is_present = seen.is_some())?;
        Ok(is_present)
    }

    pub(super) fn note_miss(&mut self, miss: Option<Miss>) -> Result<()> {
        match miss {
            Some(Miss::Failed(error)) => return Err(error),
            Some(Miss::Cold) => self.doom(),
            None => {}
        }
        Ok(())
    }

    /// Ready when every cold record that has been asked for has come, or has failed to.
    pub fn poll_fetches(&self, waker: &Waker) -> Poll<()> {
        self.fetches.as_ref().map_or(Poll::Ready(()), |fetches| fetches.poll(waker))
    }

    /// Makes the attempt be run again, once the cold records that it has asked for have come.
    pub fn doom(&mut self) {
        self.is_doomed = true;
    }

    pub(crate) fn fetch_for_scan(
        &mut self,
        tenant: &Tenant,
        entry: Entry,
    ) -> Option<Result<Arc<Loaded>>> {
        let fetched = self.fetches.get_or_insert_default().get(tenant, entry, false).cloned();
        self.is_doomed |= fetched.is_none();
        fetched
    }

    /// As [`try_get`](Self::try_get), past the attempt's own writes.
    #[inline(always)]
    pub(super) fn get_stored<'t>(
        &mut self,
        tenant: &'t Tenant,
        key: &Key,
        turn: &'t Turn,
    ) -> Result<Option<Seen<'t, '_>>, Miss> {
        if self.is_guarded() {
            self.guard(tenant, key, Access::Read, turn)?;
        }
        if self.is_reserving {
            self.reserve(tenant, key, turn);
        }
        loop {
            let Some(Newest { stored, entry, hint }) = tenant.newest(key, turn) else {
                self.reads.add(key, Observed::default());
                self.reads.rest_on(tenant.space.cleared_version());
                return Ok(None);
            };
            let mut read = Observed {
                version: stored.version(),
                entry: entry.word(),
                hint,
                ..Observed::default()
            };
            match stored {
                Stored::Warm(record) if self.sees(tenant, record) => {
                    (read.is_present, read.segment) = (true, Some(record.segment));
                    self.reads.add(key, read);
                    return Ok(Some(Seen::Stored(record)));
                }
                _ if entry.live_bytes() == 0 => {}
                Stored::Warm(record) if self.sees_lapse(tenant, key, record, turn) => {}
                Stored::Warm(_) => continue,
                Stored::Cold(_) => {
                    let loaded = self.fetch(tenant, entry)?;
                    read.is_present = self.sees(tenant, loaded.record());
                    if read.is_present {
                        self.reads.add(key, read);
                        return Ok(Some(Seen::Fetched(self.last_fetched.insert(loaded))));
                    } else if !self.sees_lapse(tenant, key, loaded.record(), turn) {
                        continue;
                    }
                }
            }
            self.reads.add(key, read);
            return Ok(None);
        }
    }

    /// Whether the record is present at the attempt's time.
    #[inline(always)]
    fn sees(&mut self, tenant: &Tenant, record: Record) -> bool {
        let is_present = record.is_present(|| self.now_ms(tenant));
        if is_present {
            self.first_expiry_ms = self.first_expiry_ms.min(record.expires_at_ms());
        }
        is_present
    }

    fn sees_lapse(&mut self, tenant: &Tenant, key: &Key, expired: Record, turn: &Turn) -> bool {
        self.last_lapse_ms = self.last_lapse_ms.max(expired.expires_at_ms());
        tenant.has_lapsed(key, expired, turn)
    }

    #[cold]
    fn fetch(&mut self, tenant: &Tenant, entry: Entry) -> Result<Arc<Loaded>, Miss> {
        let fetched = self.fetches.get_or_insert_default().get(tenant, entry, true);
        fetched.cloned().ok_or(Miss::Cold)?.map_err(Miss::Failed)
    }

    #[cold]
    fn reserve(&self, tenant: &Tenant, key: &Key, turn: &Turn) {
        let ticket = self.contention.as_ref().and_then(|it| it.ticket.as_ref());
        ticket.expect("a reserving attempt has a ticket").reserve(Some(key.hash));
        // A writer that missed the reservation has locked or written the key once this is past.
        drop(tenant.space.index.latch(key.hash, turn));
    }
}
