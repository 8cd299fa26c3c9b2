//! The small values that address and describe a record.

use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The longest key: 64 KiB.
pub const MAX_KEY_BYTES: usize = 64 << 10;

/// The longest value: 64 MiB.
pub const MAX_VALUE_BYTES: usize = 64 << 20;

/// The expiry time of a record that has none.
pub const NEVER: u64 = u64::MAX;

/// One of a tenant's key spaces. It needs no creating.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Table(u32);

impl Table {
    /// Table 0.
    pub const DEFAULT: Self = Self(0);

    pub(crate) const ALL: RangeInclusive<Self> = Self(0)..=Self(u32::MAX);

    /// The table with this number.
    pub const fn new(number: u32) -> Self {
        Self(number)
    }

    /// This table's number.
    pub const fn number(self) -> u32 {
        self.0
    }
}

/// Names a tenant. A store never gives the same id twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TenantId(pub u32);

impl TenantId {
    /// The space in which the server and the runtime keep tenants and extensions.
    pub const RESERVED: Self = Self(0);

    /// The tenant that a [`Store`](crate::Store) stands for.
    pub const DEFAULT: Self = Self(1);
}

/// Rises with each write to a key, also across a delete. Versions of different keys may be equal.
///
/// The high 44 bits are the commit epoch, and the low 20 a sequence within it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(pub u64);

impl Version {
    /// No record has this version, so it stands for "absent".
    pub const ABSENT: Self = Self(0);

    const SEQUENCE_BITS: u32 = 20;

    pub(crate) fn first_of(epoch: u64) -> Self {
        Self(epoch << Self::SEQUENCE_BITS)
    }

    pub(crate) fn epoch(self) -> u64 {
        self.0 >> Self::SEQUENCE_BITS
    }
}

/// When a record becomes absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Expiry {
    /// It stays until it is deleted.
    #[default]
    Never,
    /// At this many milliseconds since the Unix epoch.
    AtMs(u64),
    /// This long after the write.
    After(Duration),
}

impl Expiry {
    /// The time in milliseconds since the Unix epoch, or [`NEVER`]. Reads the clock only if need be.
    #[inline]
    pub(crate) fn resolve(self, now_ms: impl FnOnce() -> u64) -> u64 {
        match self {
            Self::Never => NEVER,
            Self::AtMs(unix_ms) => unix_ms,
            Self::After(delay) => {
                let delay_ms = delay.as_nanos().div_ceil(1_000_000);
                now_ms().saturating_add(delay_ms.try_into().unwrap_or(NEVER))
            }
        }
    }
}

/// Where a scan goes on. It stays valid whatever is written in between.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor(pub u32);

impl Cursor {
    /// The start of a scan.
    pub const START: Self = Self(0);
}
