//! Something that tenants share and none may use up.
//!
//! A tenant with no quota may hold a fixed part of what the others leave free. So one can have most
//! of an idle server, and something always remains. A fiftieth is kept apart besides, and divided
//! equally, for when several greedy tenants have brought the remainder close to nothing.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

const RESERVE_SHARE: u64 = 50;

/// The reserve is divided by at least this, so that tenants yet to come find some of it.
const LEAST_TENANTS: u64 = 16;

const NO_QUOTA: u64 = u64::MAX;

/// A capacity, and how much of it is held. Shuttle need not see its counts, which order nothing.
#[derive(Debug)]
pub struct Commons {
    capacity: AtomicU64,
    percent: u64,
    held: AtomicU64,
    tenants: AtomicU64,
}

impl Commons {
    /// A tenant may hold `percent` of what the others leave of `capacity`.
    pub fn new(capacity: u64, percent: u64) -> Arc<Self> {
        Arc::new(Self { capacity: capacity.into(), percent, held: 0.into(), tenants: 0.into() })
    }

    /// A new tenant's part, of which it holds nothing yet.
    pub fn join(self: &Arc<Self>) -> Share {
        self.tenants.fetch_add(1, Relaxed);
        Share { commons: self.clone(), held: 0.into(), quota: NO_QUOTA.into() }
    }

    /// What the tenants hold together.
    pub fn held(&self) -> u64 {
        self.held.load(Relaxed)
    }

    /// Whether the tenants together hold twice the capacity. Where an amount is known only once it
    /// has been taken, each of many can overshoot its limit once.
    pub fn is_overrun(&self) -> bool {
        self.held() / 2 > self.capacity.load(Relaxed)
    }

    pub(crate) fn set_capacity(&self, capacity: u64) {
        self.capacity.store(capacity, Relaxed);
    }
}

/// What one tenant holds of a [`Commons`].
#[derive(Debug)]
pub struct Share {
    commons: Arc<Commons>,
    held: AtomicU64,
    quota: AtomicU64,
}

impl Share {
    /// What it holds.
    #[inline]
    pub fn held(&self) -> u64 {
        self.held.load(Relaxed)
    }

    /// The most that it may hold now.
    #[inline]
    pub fn limit(&self) -> u64 {
        match self.quota.load(Relaxed) {
            NO_QUOTA => self.fair_limit(),
            quota => quota,
        }
    }

    /// Gives it a fixed limit, or none but the fair one.
    pub fn set_quota(&self, quota: Option<u64>) {
        self.quota.store(quota.unwrap_or(NO_QUOTA), Relaxed);
    }

    /// Takes `amount`, whatever the limit. A negative one is given back.
    #[inline]
    pub fn add(&self, amount: i64) {
        self.held.fetch_add(amount as u64, Relaxed);
        self.commons.held.fetch_add(amount as u64, Relaxed);
    }

    /// Takes `amount` unless that would pass the limit.
    #[must_use]
    pub fn try_take(&self, amount: u64) -> bool {
        self.add(amount as i64);
        let fits = self.held() <= self.limit();
        if !fits {
            self.add(-(amount as i64));
        }
        fits
    }

    /// What it is a part of.
    pub fn commons(&self) -> &Commons {
        &self.commons
    }

    fn fair_limit(&self) -> u64 {
        let Commons { capacity, percent, held, tenants } = &*self.commons;
        // The two counts change one after the other, so either may be ahead.
        let others = (held.load(Relaxed) as i64 - self.held() as i64).max(0) as u64;
        let capacity = capacity.load(Relaxed);
        let reserve = capacity / RESERVE_SHARE;
        let free = (capacity - reserve).saturating_sub(others);
        let least = reserve.div_ceil(tenants.load(Relaxed).max(LEAST_TENANTS));
        (free / 100 * percent + free % 100 * percent / 100).max(least)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.commons.held.fetch_sub(*self.held.get_mut(), Relaxed);
        self.commons.tenants.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_tenant_gets_most_and_any_number_of_greedy_ones_leave_some() {
        let commons = Commons::new(1_000_000, 90);
        let shares: Vec<_> = (0..100).map(|_| commons.join()).collect();
        for share in &shares {
            assert!(share.limit() >= 200 && share.try_take(share.limit()));
            assert!(!share.try_take(1));
        }
        assert_eq!(shares[0].held(), 882_000);
        assert!(shares.iter().map(Share::held).sum::<u64>() <= 1_000_000);
        drop(shares);
        assert_eq!(commons.join().limit(), 882_000);
    }

    #[test]
    fn a_quota_takes_the_place_of_the_fair_limit() {
        let share = Commons::new(1000, 50).join();
        share.set_quota(Some(900));
        assert!(share.try_take(900) && !share.try_take(1));
        share.set_quota(None);
        assert_eq!(share.limit(), 490);
    }
}
