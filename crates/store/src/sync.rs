//! The atomics and locks of the store.
//!
//! They are the ordinary ones, with a point before each operation at which the tests in
//! `interleavings` may switch threads. Shuttle's own atomics cannot lie in a memory mapping.

use std::sync::atomic;
pub use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release, SeqCst};

pub use parking_lot::MutexGuard;

#[cfg(test)]
use crate::interleavings::{is_exploring, switch_point};

#[cfg(not(test))]
#[inline(always)]
fn switch_point() {}

macro_rules! atomics {
    ($($name:ident($word:ty)),*) => {$(
        #[derive(Debug, Default)]
        #[repr(transparent)]
        pub struct $name(atomic::$name);

        #[allow(dead_code, reason = "not every width uses every operation")]
        impl $name {
            pub const fn new(word: $word) -> Self {
                Self(atomic::$name::new(word))
            }

            #[inline]
            pub fn load(&self, order: Ordering) -> $word {
                switch_point();
                self.0.load(order)
            }

            #[inline]
            pub fn store(&self, word: $word, order: Ordering) {
                switch_point();
                self.0.store(word, order);
            }

            /// Wraps around, so a negative amount cast to the word subtracts.
            #[inline]
            pub fn fetch_add(&self, amount: $word, order: Ordering) -> $word {
                switch_point();
                self.0.fetch_add(amount, order)
            }

            #[inline]
            pub fn fetch_sub(&self, amount: $word, order: Ordering) -> $word {
                switch_point();
                self.0.fetch_sub(amount, order)
            }

            #[inline]
            pub fn fetch_or(&self, bits: $word, order: Ordering) -> $word {
                switch_point();
                self.0.fetch_or(bits, order)
            }

            #[inline]
            pub fn fetch_max(&self, word: $word, order: Ordering) -> $word {
                switch_point();
                self.0.fetch_max(word, order)
            }

            #[inline]
            pub fn fetch_min(&self, word: $word, order: Ordering) -> $word {
                switch_point();
                self.0.fetch_min(word, order)
            }

            #[inline]
            pub fn swap(&self, word: $word, order: Ordering) -> $word {
                switch_point();
                self.0.swap(word, order)
            }

            /// Whether the word was `old` and is now `new`.
            #[inline]
            pub fn replace(&self, old: $word, new: $word) -> bool {
                switch_point();
                self.0.compare_exchange(old, new, SeqCst, Relaxed).is_ok()
            }
        }
    )*};
}

atomics!(AtomicU32(u32), AtomicU64(u64));

#[derive(Debug, Default)]
pub struct Mutex<T>(parking_lot::Mutex<T>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(parking_lot::Mutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        #[cfg(test)]
        while is_exploring() {
            match self.try_lock() {
                Some(guard) => return guard,
                None => shuttle::thread::yield_now(),
            }
        }
        self.0.lock()
    }

    #[inline]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        switch_point();
        self.0.try_lock()
    }
}

/// Waits for a commit on another thread: spins at first, then lets that thread have the core.
#[derive(Default)]
pub struct Backoff(crossbeam_utils::Backoff);

impl Backoff {
    #[cold]
    pub fn wait(&self) {
        #[cfg(test)]
        if is_exploring() {
            return shuttle::thread::yield_now();
        }
        self.0.snooze();
    }
}
