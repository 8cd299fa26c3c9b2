//! What the operator may limit for each tenant.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind};

/// One thing that is limited. New ones go at the end: the position is sent, and stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Quota {
    /// The bytes of its records and extensions. By default, most of what the others leave free.
    StoredBytes,
    /// Its share of a busy worker, against the weights of the others. 1 by default.
    CpuWeight,
    /// Requests a second, of which a second's worth may come at once. No limit by default.
    RequestsPerSec,
    /// Connections on which it signed in first. By default, most of what the others leave free.
    Connections,
    /// Calls that have begun and not ended. By default, half of what the others leave free.
    Calls,
    /// The memory of its requests that have begun and not ended, with the same default.
    MemoryBytes,
    /// Its extensions. 256 by default.
    Extensions,
    /// What its calls may log in a second. 1 MiB by default.
    LogBytesPerSec,
    /// The CPU time of one call. 1,000 ms by default.
    CallTimeMs,
}

/// A value for some of the quotas.
pub type Quotas = BTreeMap<Quota, u64>;

/// For each quota that is to change, its new value, or `None` for its default.
pub type QuotaChanges = BTreeMap<Quota, Option<u64>>;

impl Quota {
    /// Its name in logs, as in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::StoredBytes => "stored_bytes",
            Self::CpuWeight => "cpu_weight",
            Self::RequestsPerSec => "requests_per_sec",
            Self::Connections => "connections",
            Self::Calls => "calls",
            Self::MemoryBytes => "memory_bytes",
            Self::Extensions => "extensions",
            Self::LogBytesPerSec => "log_bytes_per_sec",
            Self::CallTimeMs => "call_time_ms",
        }
    }

    /// Fails unless the quota can have this value.
    pub fn check(self, value: u64) -> Result<(), Error> {
        const MOST: u64 = 1 << 60;
        let (what, range): (_, RangeInclusive<u64>) = match self {
            Self::StoredBytes => ("stored bytes", 0..=MOST),
            Self::CpuWeight => ("CPU weight", 1..=1000),
            Self::RequestsPerSec => ("requests a second", 1..=1_000_000_000),
            Self::Connections => ("connections", 1..=MOST),
            Self::Calls => ("calls in flight", 1..=MOST),
            Self::MemoryBytes => ("memory in flight, in bytes,", 1 << 20..=MOST),
            Self::Extensions => ("extensions", 0..=4096),
            Self::LogBytesPerSec => ("log bytes a second", 0..=1_000_000_000),
            Self::CallTimeMs => ("a call's time, in milliseconds,", 1..=3_600_000),
        };
        if range.contains(&value) {
            return Ok(());
        }
        let (least, most) = range.into_inner();
        let bound = if value < least { format!("least {least}") } else { format!("most {most}") };
        let message = format!("the quota on {what} cannot be {value}; it must be at {bound}");
        Err(Error::new(ErrorKind::Invalid, message))
    }
}
