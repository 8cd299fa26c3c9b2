//! Holds something to so much a second, with no lock and no timer.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

const SECOND_NS: u64 = 1_000_000_000;

/// The time by which all that has been let through is paid for. A second's worth may come at once.
#[derive(Debug, Default)]
pub struct Rate(AtomicU64);

impl Rate {
    /// Lets `amount` through, unless that would pass `per_sec`.
    #[must_use]
    pub fn try_take(&self, amount: u64, per_sec: u64) -> bool {
        self.try_take_at(amount, per_sec, uptime_ns())
    }

    fn try_take_at(&self, amount: u64, per_sec: u64, now_ns: u64) -> bool {
        let Some(cost_ns) = amount.saturating_mul(SECOND_NS).checked_div(per_sec) else {
            return false;
        };
        let pay = |paid_ns: u64| {
            // What costs more than a second passes when nothing is owed, or it never would.
            let next_ns = paid_ns.max(now_ns).saturating_add(cost_ns);
            (next_ns <= now_ns + SECOND_NS || paid_ns <= now_ns).then_some(next_ns)
        };
        self.0.fetch_update(Relaxed, Relaxed, pay).is_ok()
    }
}

/// A monotonic time that fits an atomic.
pub(crate) fn uptime_ns() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seconds_worth_passes_at_once_and_then_the_rate() {
        let rate = Rate::default();
        let passing = |now_ms: u64| {
            (0..1000).filter(|_| rate.try_take_at(1, 100, now_ms * 1_000_000)).count()
        };
        assert_eq!([0, 0, 250, 60_000].map(passing), [100, 0, 25, 100]);
        assert!(!Rate::default().try_take(1, 0));
    }
}
