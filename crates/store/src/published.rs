//! A value that is replaced whole, and read during a turn at no cost.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use crate::turn::{Turn, with_turn};

/// How long [`Published::replace`] waits for the turns that may see the old value, in steps.
const WAIT_STEP: Duration = Duration::from_micros(100);
const WAIT_STEPS: usize = 100;

/// A value that is replaced whole. A turn may keep the one that it has read.
pub struct Published<T: Send + Sync + 'static>(AtomicPtr<T>);

/// A box that others may still be reading, so that it cannot be one yet.
struct Replaced<T>(*mut T);

// SAFETY: it stands for a `Box<T>`.
unsafe impl<T: Send> Send for Replaced<T> {}

impl<T> Drop for Replaced<T> {
    fn drop(&mut self) {
        // SAFETY: it came from `Box::into_raw`, and is dropped only when no turn can see it.
        drop(unsafe { Box::from_raw(self.0) });
    }
}

impl<T: Send + Sync> Published<T> {
    /// Starts with `value`.
    pub fn new(value: T) -> Self {
        Self(AtomicPtr::new(Box::into_raw(Box::new(value))))
    }

    /// The value as it is now.
    #[inline]
    pub fn get<'t>(&'t self, _: &'t Turn) -> &'t T {
        // SAFETY: a replaced value lives until all turns that were open then have ended.
        unsafe { &*self.0.load(Ordering::Acquire) }
    }

    /// Publishes `value`, and returns the old one, which some thread drops after the open turns.
    pub fn swap<'t>(&'t self, value: T, turn: &'t Turn) -> &'t T {
        let old = self.0.swap(Box::into_raw(Box::new(value)), Ordering::SeqCst);
        let replaced = Replaced(old);
        turn.after_all(move || drop(replaced));
        // SAFETY: it lives until this turn has ended.
        unsafe { &*old }
    }

    /// Publishes `value`. The old one is dropped on this thread unless some turn takes very long.
    pub fn replace(&self, value: T) {
        let (sender, unseen) = mpsc::channel();
        with_turn(|turn| {
            let old = Replaced(self.0.swap(Box::into_raw(Box::new(value)), Ordering::SeqCst));
            turn.after_all(move || _ = sender.send(old));
        });
        _ = (0..WAIT_STEPS).any(|_| {
            Turn::collect_all();
            unseen.recv_timeout(WAIT_STEP).is_ok()
        });
    }
}

impl<T: Send + Sync> Drop for Published<T> {
    fn drop(&mut self) {
        drop(Replaced(*self.0.get_mut()));
    }
}
