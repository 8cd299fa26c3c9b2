//! The operations that are made of a read and a write.

use super::lone::expect_version;
use super::{Change, Seen, Txn};
use crate::names::NEVER;
use crate::space::Key;
use crate::turn::Turn;
use crate::{Error, Result, Tenant, Version};

impl Txn {
    /// Fails unless the record has this version, which may be [`Version::ABSENT`]. It looks past
    /// the transaction's own writes, which have no version yet.
    pub fn check(
        &mut self,
        tenant: &Tenant,
        key: &Key,
        version: Version,
        turn: &Turn,
    ) -> Result<()> {
        match self.get_stored(tenant, key, turn).map(|seen| seen.map(|seen| seen.parts().2)) {
            Ok(found) => expect_version(found.unwrap_or(Version::ABSENT), version),
            Err(miss) => self.note_miss(Some(miss)),
        }
    }

    /// What [`Tenant::write`] does, as a part of this transaction.
    pub fn write_if(
        &mut self,
        tenant: &Tenant,
        change: &Change,
        if_version: Option<Version>,
        turn: &Turn,
    ) -> Result<()> {
        if let Some(version) = if_version {
            self.check(tenant, &change.key, version, turn)?;
        }
        self.write(change);
        Ok(())
    }

    /// Removes a record, and returns whether there was one.
    pub fn take(&mut self, tenant: &Tenant, key: &Key, turn: &Turn) -> Result<bool> {
        let is_present = self.contains(tenant, key, turn)?;
        if is_present {
            self.write(&Change::delete(*key));
        }
        Ok(is_present)
    }

    /// Adds to a decimal `i64`, which is 0 if absent, keeps its expiry, and returns the sum.
    pub fn increment(
        &mut self,
        tenant: &Tenant,
        key: &Key,
        delta: i64,
        turn: &Turn,
    ) -> Result<i64> {
        let (mut number, mut expires_at_ms) = (Some(0i64), NEVER);
        self.get(tenant, key, turn, |seen| {
            if let Some((value, at_ms, _)) = seen.as_ref().map(Seen::parts) {
                (number, expires_at_ms) = (parse_number(value), at_ms);
            }
        })?;
        let sum = number.ok_or(Error::NotANumber)?.checked_add(delta).ok_or(Error::Overflow)?;
        self.write(&Change::put(*key, itoa::Buffer::new().format(sum).as_bytes(), expires_at_ms)?);
        Ok(sum)
    }

    /// Gives a record another expiry time, which may be [`NEVER`]. Returns whether there was one.
    pub fn expire(
        &mut self,
        tenant: &Tenant,
        key: &Key,
        expires_at_ms: u64,
        turn: &Turn,
    ) -> Result<bool> {
        let mut record = None;
        self.get(tenant, key, turn, |seen| {
            record = seen.map(|seen| seen.to_read_buf(tenant, turn))
        })?;
        if let Some(value) = &record {
            self.write(&Change { key: *key, value: Some(value), expires_at_ms });
        }
        Ok(record.is_some())
    }
}

fn parse_number(value: &[u8]) -> Option<i64> {
    /// Far more than any number needs, so that a large value is refused without being read.
    const MOST_BYTES: usize = 1024;
    str::from_utf8(Some(value).filter(|it| it.len() <= MOST_BYTES)?).ok()?.parse().ok()
}
