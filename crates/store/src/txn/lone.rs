//! Lone writes: one key, no buffering, and the same meaning as a transaction of their own.

use super::commit::{Change, Commit, Refusal};
use crate::error::Abort;
use crate::turn::Turn;
use crate::{Error, Tenant, Version};

impl Tenant {
    /// The [`engine`](crate::engine)'s lone write. With `if_version`, the record must have that
    /// version. Returns the new version, or [`Abort::Retry`] if the key is reserved.
    #[inline]
    pub fn write(
        &self,
        change: &Change,
        if_version: Option<Version>,
        turn: &Turn,
    ) -> Result<Version, Abort> {
        let outcome = Commit { tenant: self, turn, is_reserving: false }.one(change, |newest| {
            let Some(expected) = if_version else { return Ok(()) };
            let present = newest.filter(|record| record.is_present(|| self.now_ms()));
            let found = present.map_or(Version::ABSENT, |record| record.version());
            Ok(expect_version(found, expected)?)
        });
        outcome.map_err(|refusal| match refusal {
            Refusal::Stale | Refusal::Reserved => Abort::Retry,
            Refusal::Failed(error) => Abort::Failed(error),
        })
    }
}

pub fn expect_version(found: Version, expected: Version) -> Result<(), Error> {
    if found == expected { Ok(()) } else { Err(Error::VersionMismatch(found)) }
}
