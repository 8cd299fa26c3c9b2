//! Runs all the tasks of one seed on this thread, in an order that the seed chooses, on virtual time.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_lite::future::{or, poll_fn};
use tenon_cluster::Soon;
use tokio::sync::oneshot;

/// The machine that a task runs on. The network, etcd, clients and operators are on none.
pub type Place = Option<usize>;

#[derive(Default)]
struct Executor {
    now: Duration,
    random: fastrand::Rng,
    ids: u64,
    tasks: BTreeMap<u64, Task>,
    /// A set, since tokio's `watch` wakes in an order of its own.
    ready: BTreeSet<u64>,
    timers: BTreeMap<(Duration, u64), Waker>,
    paused_until: BTreeMap<Place, Duration>,
    stalls_one_in: Option<u32>,
    digest: DefaultHasher,
}

struct Task {
    place: Place,
    waker: Waker,
    stalled_until: Duration,
    /// Taken out while it runs.
    future: Option<Soon<'static, ()>>,
}

thread_local!(static EXECUTOR: RefCell<Executor> = RefCell::default());

struct Id(u64);

impl Wake for Id {
    fn wake(self: Arc<Self>) {
        EXECUTOR.with_borrow_mut(|it| it.ready.extend(it.tasks.get(&self.0).map(|_| self.0)));
    }
}

impl Executor {
    fn new_id(&mut self) -> u64 {
        self.ids += 1;
        self.ids
    }

    /// Takes a task that is ready, unless it turns out to be held up.
    fn choose(&mut self) -> Option<(u64, Place, Waker, Soon<'static, ()>)> {
        let id = *self.ready.iter().nth(self.random.usize(..self.ready.len()))?;
        self.ready.remove(&id);
        let (timer, task) = (self.new_id(), self.tasks.get_mut(&id)?);
        if task.place.and(self.stalls_one_in).is_some_and(|it| self.random.u32(..it) == 0) {
            let most_us = 1000 << self.random.u32(..10);
            task.stalled_until = self.now + Duration::from_micros(self.random.u64(..most_us));
        }
        let paused_until = self.paused_until.get(&task.place).copied().unwrap_or_default();
        let until = paused_until.max(task.stalled_until);
        if self.now < until {
            self.timers.insert((until, timer), task.waker.clone());
            return None;
        }
        (id, self.now).hash(&mut self.digest);
        Some((id, task.place, task.waker.clone(), task.future.take()?))
    }
}

pub fn begin(seed: u64) {
    EXECUTOR.with_borrow_mut(|it| it.random.seed(seed));
}

/// Runs one task until it waits, and returns where.
pub fn step() -> Place {
    loop {
        while let Some(waker) = EXECUTOR.with_borrow_mut(|it| {
            let due = it.timers.first_entry();
            let due = due.filter(|due| it.ready.is_empty() || due.key().0 <= it.now)?;
            it.now = due.key().0;
            Some(due.remove())
        }) {
            waker.wake();
        }
        let Some((id, place, waker, mut future)) = EXECUTOR.with_borrow_mut(Executor::choose)
        else {
            continue;
        };
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(()) => EXECUTOR.with_borrow_mut(|it| {
                it.tasks.remove(&id);
                it.ready.remove(&id);
            }),
            Poll::Pending => EXECUTOR.with_borrow_mut(|it| {
                it.tasks.get_mut(&id).expect("no task stops its own machine").future = Some(future)
            }),
        }
        return place;
    }
}

pub fn spawn(place: Place, future: impl Future<Output = ()> + Send + 'static) {
    EXECUTOR.with_borrow_mut(|it| {
        let (id, future) = (it.new_id(), Some(Box::pin(future) as Soon<()>));
        let waker = Arc::new(Id(id)).into();
        it.tasks.insert(id, Task { place, waker, stalled_until: Duration::ZERO, future });
        it.ready.insert(id);
    });
}

/// Runs `work` elsewhere, whether or not anybody still waits. Gives nothing if its machine stops.
pub fn run_at<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
    place: Place,
    work: F,
) -> impl Future<Output = Option<T>> + use<T, F> {
    let (sender, outcome) = oneshot::channel();
    spawn(place, async move { _ = sender.send(work.await) });
    async { outcome.await.ok() }
}

/// Ends the tasks of the places that pass.
pub fn kill(is_killed: impl Fn(Place) -> bool) {
    let killed: Vec<_> = EXECUTOR.with_borrow_mut(|it| {
        it.paused_until.retain(|place, _| !is_killed(*place));
        let ids = it.tasks.iter().filter(|(_, task)| is_killed(task.place)).map(|(id, _)| *id);
        Vec::from_iter(ids).iter().filter_map(|id| it.tasks.remove(id)).collect()
    });
    drop(killed);
}

/// Stops all tasks of a machine for a time.
pub fn pause(machine: usize, time: Duration) {
    EXECUTOR.with_borrow_mut(|it| it.paused_until.insert(Some(machine), it.now + time));
}

/// Has a machine's task be passed over for a while, once in so many steps.
pub fn stall(one_in: Option<u32>) {
    EXECUTOR.with_borrow_mut(|it| it.stalls_one_in = one_in);
}

/// Stands for all that has run, and when.
pub fn digest() -> u64 {
    EXECUTOR.with_borrow(|it| it.digest.finish())
}

pub fn now() -> Duration {
    EXECUTOR.with_borrow(|it| it.now)
}

pub async fn sleep(time: Duration) {
    struct Timer((Duration, u64));
    impl Drop for Timer {
        fn drop(&mut self) {
            EXECUTOR.with_borrow_mut(|it| it.timers.remove(&self.0));
        }
    }
    let timer = EXECUTOR.with_borrow_mut(|it| Timer((it.now + time, it.new_id())));
    poll_fn(|context| {
        if now() >= timer.0.0 {
            return Poll::Ready(());
        }
        EXECUTOR.with_borrow_mut(|it| it.timers.insert(timer.0, context.waker().clone()));
        Poll::Pending
    })
    .await
}

/// Gives nothing after `time`, and not before.
pub async fn within<T>(time: Duration, work: impl Future<Output = Option<T>>) -> Option<T> {
    let work = async {
        match work.await {
            None => std::future::pending().await,
            value => value,
        }
    };
    or(work, async {
        sleep(time).await;
        None
    })
    .await
}

pub fn random(range: Range<u64>) -> u64 {
    EXECUTOR.with_borrow_mut(|it| it.random.u64(range))
}

pub fn below(count: usize) -> usize {
    random(0..count as u64) as usize
}

pub fn one_in(count: usize) -> bool {
    below(count) == 0
}

pub fn pick<T>(items: impl IntoIterator<Item = T>) -> Option<T> {
    let mut items = Vec::from_iter(items);
    (!items.is_empty()).then(|| items.swap_remove(below(items.len())))
}

/// Some time in a range of milliseconds.
pub fn millis(range: Range<u64>) -> Duration {
    Duration::from_micros(random(range.start * 1000..range.end * 1000))
}

pub static IS_TRACING: LazyLock<bool> = LazyLock::new(|| std::env::var("TENON_TRACE").is_ok());

/// Tells what happens, if `TENON_TRACE` is set.
macro_rules! trace {
    ($($text:tt)*) => {
        if *$crate::executor::IS_TRACING {
            println!("{:9.4} {}", $crate::executor::now().as_secs_f64(), format_args!($($text)*));
        }
    };
}
pub(crate) use trace;
