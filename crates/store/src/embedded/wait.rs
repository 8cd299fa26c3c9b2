//! Parks a thread until a transaction may go on.

use std::cell::Cell;
use std::sync::Arc;
use std::task::{Poll, Wake, Waker};
use std::thread::{self, Thread};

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
    if let Poll::Ready(value) = poll(Waker::noop()) {
        return Ok(value);
    }
    if IS_QUEUED.get() {
        return Err(Error::Nested);
    }
    Ok(park_on(poll))
}

/// The same for what no transaction can hold up, such as the disk.
pub fn park_on<T>(mut poll: impl FnMut(&Waker) -> Poll<T>) -> T {
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    loop {
        match poll(&waker) {
            Poll::Ready(value) => return value,
            Poll::Pending => thread::park(),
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
