//! Tells a long request when to cut its slice short for one that has just come.
//!
//! Short slices would do the same, but each costs microseconds, even when nobody is waiting. A worker
//! that is never idle keeps no lookout: there, every request waits anyway.

use std::cell::Cell;
use std::time::{Duration, Instant};

use mio::Registry;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// A worker keeps a lookout for this long after it was last idle, and looks this often at most.
const AFTER_IDLE: Duration = Duration::from_millis(2);
const INTERVAL: Duration = Duration::from_micros(3);

/// Looks at a worker's sockets while a task runs.
pub struct Lookout {
    sockets: Registry,
    until: Cell<Instant>,
    next_look: Cell<Instant>,
    has_seen: Cell<bool>,
    /// Whether a new task is queued already.
    has_queued: Cell<bool>,
}

impl Lookout {
    pub(crate) fn new(sockets: Registry) -> Self {
        let now = Instant::now();
        Self {
            sockets,
            until: now.into(),
            next_look: now.into(),
            has_seen: false.into(),
            has_queued: false.into(),
        }
    }

    /// Whether something has come that the running task should yield to.
    pub fn sees_arrival(&self, now: Instant) -> bool {
        if now >= self.until.get() || now < self.next_look.get() {
            return false;
        }
        self.next_look.set(now + INTERVAL);
        if self.has_queued.get() {
            return true;
        }
        let ready =
            poll(&mut [PollFd::new(&self.sockets, PollFlags::IN)], Some(&Timespec::default()));
        self.has_seen.set(ready == Ok(1));
        self.has_seen.get()
    }

    pub(crate) fn note_idle(&self, now: Instant) {
        self.until.set(now + AFTER_IDLE);
    }

    pub(crate) fn note_queued(&self, has_queued: bool) {
        self.has_queued.set(has_queued);
    }

    pub(crate) fn begin_round(&self, now: Instant) {
        self.next_look.set(now + INTERVAL);
        self.has_seen.set(false);
    }

    /// Whether the round should end, so that the sockets are read.
    pub(crate) fn has_seen(&self) -> bool {
        self.has_seen.get()
    }
}
