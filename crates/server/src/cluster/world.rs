//! This machine as a node's [`World`]: a thread for each task, all of which end when the node stops.

use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tenon_cluster::{Message, Priority, Soon, World};

use super::link::Dialer;
use super::{Latch, Topic, executor};

/// With this much more niceness, four threads get about two fifths of a core that a worker wants too.
const BULK_NICENESS: i32 = 8;

pub struct Machine {
    pub stopped: Latch,
    dialer: Dialer,
    threads: Mutex<Vec<JoinHandle<()>>>,
    /// Those of whoever made it. A thread would otherwise inherit the one core of a worker.
    cores: Option<CpuSet>,
}

impl Machine {
    pub fn new(dialer: Dialer) -> Self {
        let cores = sched_getaffinity(None).ok();
        Self { stopped: Latch::default(), dialer, threads: Mutex::default(), cores }
    }

    /// Starts a thread that [`stop`](Self::stop) waits for, unless that has been called.
    pub fn run(&self, name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let cores = self.cores;
        let work = move || {
            cores.inspect(|cores| _ = sched_setaffinity(None, cores));
            // A panic is a broken invariant, and others would wait for this thread for ever.
            panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| std::process::abort());
        };
        let mut threads = self.threads.lock();
        threads.retain(|thread| !thread.is_finished());
        if !self.stopped.is_set() {
            threads.push(thread::Builder::new().name(name.to_owned()).spawn(work)?);
        }
        Ok(())
    }

    /// Ends each task at its next pause, and returns when all have.
    pub fn stop(&self) {
        self.stopped.set();
        self.dialer.close();
        let threads = std::mem::take(&mut *self.threads.lock());
        threads.into_iter().for_each(|thread| _ = thread.join());
    }
}

/// Gives this thread a priority, for good.
pub fn adopt(priority: Priority) {
    if priority == Priority::Bulk {
        // On Linux each thread has its own. One that keeps its niceness still does its work.
        _ = rustix::process::nice(BULK_NICENESS);
    }
}

impl World for Machine {
    #[inline]
    fn now(&self) -> Duration {
        executor::now()
    }

    fn sleep(&self, time: Duration) -> Soon<'_, ()> {
        Box::pin(executor::sleep(time))
    }

    fn random(&self) -> u64 {
        getrandom::u64().expect("the system has randomness")
    }

    fn spawn(&self, name: &'static str, priority: Priority, task: Soon<'static, ()>) {
        let stopped = self.stopped.clone();
        let work = move || {
            adopt(priority);
            executor::block_on(stopped.unless_set(task));
        };
        self.run(name, work).expect("a node cannot go on without a thread for each task");
    }

    fn call<'a>(
        &'a self,
        address: &'a str,
        priority: Priority,
        message: Message,
        timeout: Duration,
    ) -> Soon<'a, io::Result<Message>> {
        Box::pin(async move {
            let answer = self.dialer.call((address, priority), Topic::Records, &message, timeout);
            // A task whose calls all succeed may never pause otherwise.
            if self.stopped.is_set() { std::future::pending().await } else { answer }
        })
    }
}
