//! Lone writes: one key, no buffering, and the same meaning as a transaction of their own.

use super::commit::{Change, Commit, Refusal};
use crate::error::Abort;
use crate::handover::Access;
use crate::heap::Stored;
use crate::marks::Marks;
use crate::turn::Turn;
use crate::{Error, Tenant, Version};

impl Tenant {
    /// The [`engine`](crate::engine)'s lone write. With `if_version`, the record must have that
    /// version. Returns the new version, or [`Abort::Retry`] if it needs a transaction, to wait in.
    #[inline]
    pub fn write(
        &self,
        change: &Change,
        if_version: Option<Version>,
        turn: &Turn,
    ) -> Result<Version, Abort> {
        if self.space.marks().has_any(Marks::PARTIAL | Marks::MOVING | Marks::SAMPLING) {
            self.pass_alone(&change.key, if_version.map_or(Access::Write, |_| Access::Read), turn)?;
        }
        let outcome = Commit { tenant: self, turn, is_reserving: false }.one(change, |newest| {
            let Some(expected) = if_version else { return Ok(()) };
            let found = match newest.filter(|old| old.entry.live_bytes() != 0).map(|old| old.stored)
            {
                Some(Stored::Warm(record)) if record.is_present(|| self.now_ms()) => {
                    record.version()
                }
                // A transaction deals with a record that has expired, or may have.
                Some(_) => return Err(Refusal::Cold),
                None => Version::ABSENT,
            };
            Ok(expect_version(found, expected)?)
        });
        outcome.map_err(|refusal| match refusal {
            Refusal::Failed(error) => Abort::Failed(error),
            _ => Abort::Retry,
        })
    }
}

pub fn expect_version(found: Version, expected: Version) -> Result<(), Error> {
    if found == expected { Ok(()) } else { Err(Error::VersionMismatch(found)) }
}
