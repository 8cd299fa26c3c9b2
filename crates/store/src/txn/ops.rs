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
        let found = self.get_stored(tenant, key, turn).map(|record| record.version());
        expect_version(found.unwrap_or(Version::ABSENT), version)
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
    pub fn take(&mut self, tenant: &Tenant, key: &Key, turn: &Turn) -> bool {
        let is_present = self.get(tenant, key, turn).is_some();
        if is_present {
            self.write(&Change::delete(*key));
        }
        is_present
    }

    /// Adds to a decimal `i64`, which is 0 if absent, keeps its expiry, and returns the sum.
    pub fn increment(
        &mut self,
        tenant: &Tenant,
        key: &Key,
        delta: i64,
        turn: &Turn,
    ) -> Result<i64> {
        let (number, expires_at_ms) = match self.get(tenant, key, turn) {
            Some(seen) => {
                let number = str::from_utf8(seen.value()).ok().and_then(|text| text.parse().ok());
                (number.ok_or(Error::NotANumber)?, seen.expires_at_ms())
            }
            None => (0i64, NEVER),
        };
        let sum = number.checked_add(delta).ok_or(Error::Overflow)?;
        self.write(&Change::put(*key, itoa::Buffer::new().format(sum).as_bytes(), expires_at_ms)?);
        Ok(sum)
    }

    /// Gives a record another expiry time, which may be [`NEVER`]. Returns whether there was one.
    pub fn expire(&mut self, tenant: &Tenant, key: &Key, expires_at_ms: u64, turn: &Turn) -> bool {
        let written;
        let value = match self.get(tenant, key, turn) {
            None => return false,
            Some(Seen::Stored(record)) => record.value(),
            Some(Seen::Written { value, .. }) => {
                written = value.to_vec();
                &written
            }
        };
        self.write(&Change { key: *key, value: Some(value), expires_at_ms });
        true
    }
}
