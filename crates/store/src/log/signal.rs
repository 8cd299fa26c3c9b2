//! How the store's threads wake each other, and those who wait for them.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Poll, Waker};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::sync::AtomicU64;

/// Tells one thread that there is work.
#[derive(Default)]
pub struct Bell {
    has_rung: AtomicBool,
    lock: Mutex<()>,
    sleeper: Condvar,
}

impl Bell {
    pub fn ring(&self) {
        if !self.has_rung.swap(true, SeqCst) {
            drop(self.lock.lock());
            self.sleeper.notify_one();
        }
    }

    /// Returns when it has rung since the last wait, or after `timeout`.
    pub fn wait(&self, timeout: Duration) {
        let mut lock = self.lock.lock();
        if !self.has_rung.load(SeqCst) {
            self.sleeper.wait_for(&mut lock, timeout);
        }
        self.has_rung.swap(false, SeqCst);
    }
}

/// A rising count that tasks wait on.
#[derive(Default)]
pub struct Progress {
    count: AtomicU64,
    waiters: Mutex<Vec<Waker>>,
}

impl Progress {
    #[inline]
    pub fn get(&self) -> u64 {
        self.count.load(SeqCst)
    }

    /// Wakes every waiter, also if the count was that high already.
    pub fn raise_to(&self, count: u64) {
        self.count.fetch_max(count, SeqCst);
        let waiters = std::mem::take(&mut *self.waiters.lock());
        waiters.into_iter().for_each(Waker::wake);
    }

    pub fn poll(&self, count: u64, waker: &Waker) -> Poll<()> {
        let mut waiters = self.waiters.lock();
        if self.get() >= count {
            return Poll::Ready(());
        }
        if !waiters.last().is_some_and(|last| last.will_wake(waker)) {
            waiters.push(waker.clone());
        }
        Poll::Pending
    }
}
