//! Turns: the short stretches during which a thread may look at shared memory with no lock.
//!
//! Memory that has left the index is reused only after every turn that could have seen it has
//! ended. Whatever must last longer takes a pin on its one segment instead.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};

use crossbeam_epoch::{Collector, Guard, LocalHandle};
use tenon_slot::Slot;

use crate::{Error, Version};

/// Ours alone, so that another library's long critical section holds back none of our memory.
#[cfg(not(test))]
fn register() -> LocalHandle {
    static COLLECTOR: std::sync::LazyLock<Collector> = std::sync::LazyLock::new(Collector::new);
    COLLECTOR.register()
}

/// A unit test's threads all run on one real thread, and no other test may disturb its schedule.
#[cfg(test)]
fn register() -> LocalHandle {
    thread_local!(static COLLECTOR: Collector = Collector::new());
    COLLECTOR.with(Collector::register)
}

/// One thread's access to the stores of this process.
pub struct Session {
    handle: LocalHandle,
    lane: usize,
}

impl Session {
    /// Threads that write at the same time should differ in `lane`, the log tail that they prefer.
    pub fn new(lane: usize) -> Self {
        Self { handle: register(), lane }
    }

    /// Begins a turn. No store frees memory until it ends, so keep it to a millisecond or so.
    #[inline]
    pub fn turn(&self) -> Turn {
        Turn {
            guard: self.handle.pin(),
            lane: self.lane,
            seen: Cell::default(),
            moved: Cell::default(),
        }
    }
}

/// While it lives, every record that this thread reads stays in place.
pub struct Turn {
    guard: Guard,
    pub(crate) lane: usize,
    seen: Cell<Version>,
    moved: Cell<Option<Slot>>,
}

impl Turn {
    /// The latest epoch that lone operations, and transactions that have ended, wrote or saw since
    /// this was last asked. Show their results only once it is [released](crate::Tenant::poll_released).
    #[inline]
    pub fn take_seen_epoch(&self) -> u64 {
        self.seen.take().epoch()
    }

    /// The slot of the last [`Error::Moved`] that an attempt has met since this was last asked.
    #[inline(always)]
    pub fn take_moved(&self) -> Option<Slot> {
        self.moved.get().inspect(|_| self.moved.set(None))
    }

    #[cold]
    pub(crate) fn moved(&self, slot: Slot) -> Error {
        self.moved.set(Some(slot));
        Error::Moved(slot)
    }

    #[inline(always)]
    pub(crate) fn see(&self, version: Version) {
        self.seen.set(self.seen.get().max(version));
    }
    /// Runs `free` on some thread, once all turns now open have ended.
    ///
    /// This may run earlier ones, so hold no lock that they take.
    pub(crate) fn after_all(&self, free: impl FnOnce() + Send + 'static) {
        self.guard.defer(free);
        self.collect();
    }

    /// Runs what is due of the work given to [`after_all`](Self::after_all).
    pub(crate) fn collect(&self) {
        self.guard.flush();
    }

    /// Returns when all turns now open have ended. This thread must be in none.
    pub(crate) fn await_open() {
        let (sender, ended) = std::sync::mpsc::channel::<()>();
        with_turn(|turn| turn.after_all(move || drop(sender)));
        let is_open = || ended.try_recv() == Err(std::sync::mpsc::TryRecvError::Empty);
        Self::collect_all();
        while is_open() {
            std::thread::sleep(std::time::Duration::from_micros(20));
            Self::collect_all();
        }
    }

    /// Runs all of that work which no other thread's turn holds back. It is due two rounds on.
    pub(crate) fn collect_all() {
        (0..3).for_each(|_| with_turn(Self::collect));
    }
}

/// Runs `work` in a turn of this thread's own session.
#[inline(always)]
pub fn with_turn<T>(work: impl FnOnce(&Turn) -> T) -> T {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local! {
        static SESSION: Session = Session::new(THREADS.fetch_add(1, Ordering::Relaxed));
    }
    // The thread's session is gone when another thread-local's destructor uses the store.
    work(&SESSION.try_with(Session::turn).unwrap_or_else(|_| Session::new(0).turn()))
}
