//! Parks a thread until a transaction may go on.

use std::cell::Cell;
use std::sync::Arc;
use std::task::{Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use crate::{Error, Result};

thread_local! {
    /// Whether a transaction further up this thread's stack is in a queue for a reservation.
    static IS_QUEUED: Cell<bool> = const { Cell::new(false) };
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Polls until `poll` is ready, and parks this thread until the waker is woken in between.
///
/// Fails with [`Error::Nested`] where the thread might be waiting for itself.
#[inline]
pub fn block_on<T>(mut poll: impl FnMut(&Waker) -> Poll<T>) -> Result<T> {
    block_on_for(|waker, _| poll(waker))
}

/// Polls until `poll` is ready, and parks this thread in between: until the waker is woken, or for the
/// time that `poll` has set. Fails with [`Error::Nested`] where the thread might be waiting for itself.
#[inline]
pub fn block_on_for<T>(
    mut poll: impl FnMut(&Waker, &mut Option<Duration>) -> Poll<T>,
) -> Result<T> {
    if let Poll::Ready(value) = poll(Waker::noop(), &mut None) {
        return Ok(value);
    }
    if IS_QUEUED.get() {
        return Err(Error::Nested);
    }
    Ok(park_for(poll))
}

/// [`block_on`] for what no transaction can hold up, such as the disk.
pub fn park_on<T>(mut poll: impl FnMut(&Waker) -> Poll<T>) -> T {
    park_for(|waker, _| poll(waker))
}

fn park_for<T>(mut poll: impl FnMut(&Waker, &mut Option<Duration>) -> Poll<T>) -> T {
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    loop {
        let mut timeout = None;
        match poll(&waker, &mut timeout) {
            Poll::Ready(value) => return value,
            Poll::Pending => timeout.map_or_else(thread::park, thread::park_timeout),
        }
    }
}

/// Marks this thread as being in a queue for a reservation, until it is dropped.
pub struct Queued(bool);

impl Queued {
    pub fn enter() -> Self {
        Self(IS_QUEUED.replace(true))
    }
}

impl Drop for Queued {
    fn drop(&mut self) {
        IS_QUEUED.set(self.0);
    }
}
