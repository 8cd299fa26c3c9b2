//! Runs one future on one thread. A timer is only a bound on how long that thread is parked, so
//! arming one costs no lock and no system call.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_lite::future::or;
use parking_lot::{Condvar, Mutex};
use rustix::time::{ClockId, clock_gettime};

thread_local! {
    /// During a poll: when the first timer that it has met is due.
    static ALARM: Cell<Option<Duration>> = const { Cell::new(None) };
}

/// Not the thread's own token, which a blocking call of the store's may take during a poll.
#[derive(Default)]
struct Bell {
    has_rung: Mutex<bool>,
    rung: Condvar,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        *self.has_rung.lock() = true;
        self.rung.notify_one();
    }
}

/// The time since the machine started, with that for which it was suspended.
#[inline]
pub fn now() -> Duration {
    let time = clock_gettime(ClockId::Boottime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Ready after `time`. Only [`block_on`] may poll it.
pub fn sleep(time: Duration) -> impl Future<Output = ()> + Send {
    let due = now().saturating_add(time);
    poll_fn(move |_| {
        if now() >= due {
            return Poll::Ready(());
        }
        ALARM.set(Some(ALARM.get().expect("a timer is polled by its own executor").min(due)));
        Poll::Pending
    })
}

/// Gives nothing if `event` comes before `work` is done.
pub async fn unless<T>(
    event: impl Future<Output = ()>,
    work: impl Future<Output = T>,
) -> Option<T> {
    let interrupted = async {
        event.await;
        None
    };
    or(interrupted, async { Some(work.await) }).await
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    let (mut work, bell) = (pin!(work), Arc::<Bell>::default());
    let waker = Waker::from(bell.clone());
    loop {
        let outer = ALARM.replace(Some(Duration::MAX));
        let poll = work.as_mut().poll(&mut Context::from_waker(&waker));
        let alarm = ALARM.replace(outer).expect("it was set above");
        if let Poll::Ready(value) = poll {
            return value;
        }
        let mut has_rung = bell.has_rung.lock();
        if !*has_rung {
            bell.rung.wait_for(&mut has_rung, alarm.saturating_sub(now()));
        }
        *has_rung = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_of_two_timers_wakes_the_thread() {
        let (began, short) = (now(), Duration::from_millis(5));
        assert_eq!(block_on(unless(sleep(Duration::MAX), sleep(short))), Some(()));
        assert_eq!(block_on(unless(sleep(short), sleep(Duration::MAX))), None);
        assert!(now() - began >= 2 * short);
    }

    #[test]
    fn a_wake_outlasts_a_wait_inside_the_poll() {
        let mut is_first = true;
        block_on(poll_fn(|context| {
            if !std::mem::take(&mut is_first) {
                return Poll::Ready(());
            }
            context.waker().wake_by_ref();
            block_on(sleep(Duration::from_millis(1)));
            Poll::Pending
        }));
    }
}
