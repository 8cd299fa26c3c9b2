//! Counts a tenant's calls that were ended at a limit, for a scheduler to hold against it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tenon_protocol::{Error, ErrorKind};

use crate::rate::uptime_ns;

/// How long a kill counts as recent.
const REMEMBERED: Duration = Duration::from_secs(10);

/// The calls of a tenant that passed their limit on time, memory or stack.
#[derive(Debug, Default)]
pub struct Kills {
    count: AtomicU64,
    /// Zero once it has passed, so that a tenant with no kills costs no look at the clock.
    recent_until_ns: AtomicU64,
}

impl Kills {
    /// How many there have been.
    pub fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }

    /// Whether there has been one in the last ten seconds.
    #[inline]
    pub fn is_any_recent(&self) -> bool {
        let until_ns = self.recent_until_ns.load(Relaxed);
        until_ns != 0
            && (uptime_ns() < until_ns
                || self.recent_until_ns.compare_exchange(until_ns, 0, Relaxed, Relaxed).is_err())
    }

    /// Counts one, and returns the error for its caller.
    #[cold]
    pub(crate) fn note(&self, message: String) -> Error {
        self.count.fetch_add(1, Relaxed);
        self.recent_until_ns.store(uptime_ns() + REMEMBERED.as_nanos() as u64, Relaxed);
        Error::new(ErrorKind::Limit, message)
    }
}
