//! The part of a worker that other threads reach: its queue of tasks and its letter box.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::task::Wake;
use std::time::{Duration, Instant};

use crossbeam_queue::SegQueue;
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use tenon_protocol::control::DatagramCounts;

use crate::datagrams::Tally;
use crate::fair_queue::{FairQueue, Party, Waiting};
use crate::inbound::Inbound;
use crate::{Account, Next, Service, Task};

/// The event that says that a station has letters.
pub const LETTERS: mio::Token = mio::Token(usize::MAX);

/// How many times as much an account's time counts when it is penalized, or its task set aside.
const PENALTY: u64 = 10;
const ASIDE: u64 = 30;

/// An account that is this far ahead of the others is not read while they have tasks. Reading while
/// they have none costs them nothing, so it never puts the account much further ahead than that.
const DEBT: Duration = Duration::from_millis(2);
const MOST_DEBT: Duration = Duration::from_millis(20);

/// There are at most a few for each connection and each waiting task.
pub enum Letter<S: Service> {
    /// Read this connection from now on.
    Adopt(Box<Inbound<S>>),
    /// Something has changed for the connection with this number.
    Attend(usize),
    /// The task that waits under this number may be able to go on.
    Unpark(u64),
    /// Answer what has been received, until this time at most.
    Stop(Instant),
}

/// What a worker has done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WorkerStats {
    /// The time slices that it has run.
    pub slices: u64,
    /// The tasks that it took from other workers.
    pub stolen: u64,
    /// The time that it has spent reading and running.
    pub busy: Duration,
    /// What it has done with datagrams.
    pub datagrams: DatagramCounts,
}

#[derive(Default)]
pub struct Counters {
    pub slices: AtomicU64,
    pub stolen: AtomicU64,
    pub busy_ns: AtomicU64,
    pub datagrams: Tally,
}

impl Counters {
    /// Only for the worker itself.
    pub fn add_busy(&self, time: Duration) {
        self.busy_ns.store(self.busy_ns.load(Relaxed) + time.as_nanos() as u64, Relaxed);
    }
}

/// What a stretch of a worker's time costs whom.
pub struct Charge(Party, Duration);

impl Charge {
    pub fn new(account: &impl Account, time: Duration, is_aside: bool) -> Self {
        account.charge(time);
        let factor = if is_aside {
            ASIDE
        } else if account.is_penalized() {
            PENALTY
        } else {
            1
        };
        let cost_ns = time.as_nanos() as u64 * factor / u64::from(account.weight());
        Self(Party { account: account.id(), is_aside }, Duration::from_nanos(cost_ns))
    }
}

pub struct Station<S: Service> {
    queue: Mutex<FairQueue<Task<S>>>,
    /// How many tasks wait behind the one that is running. Thieves look here before they lock.
    surplus: CachePadded<AtomicUsize>,
    is_asleep: CachePadded<AtomicBool>,
    /// Whether datagrams may be waiting in its receive queue while it is busy.
    pub is_behind: CachePadded<AtomicBool>,

    /// Whether the bell has rung since the worker last began to read its letters.
    has_rung: AtomicBool,
    letters: SegQueue<Letter<S>>,
    bell: mio::Waker,
}

impl<S: Service> Station<S> {
    pub fn new(registry: &mio::Registry) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            queue: Mutex::default(),
            surplus: CachePadded::default(),
            is_asleep: CachePadded::default(),
            is_behind: CachePadded::default(),

            has_rung: AtomicBool::new(false),
            letters: SegQueue::new(),
            bell: mio::Waker::new(registry, LETTERS)?,
        }))
    }

    pub fn post(&self, letter: Letter<S>) {
        self.letters.push(letter);
        if !self.has_rung.swap(true, SeqCst) {
            self.ring();
        }
    }

    pub fn letters(&self) -> impl Iterator<Item = Letter<S>> {
        self.has_rung.swap(false, SeqCst);
        std::iter::from_fn(|| self.letters.pop())
    }

    /// Charges the last slice, queues `tasks` and takes the next, all under one lock.
    pub fn exchange(
        &self,
        charge: Option<Charge>,
        tasks: &mut Vec<Task<S>>,
        take: bool,
    ) -> (Option<Task<S>>, Waiting) {
        let mut queue = self.queue.lock();
        if let Some(Charge(party, time)) = charge {
            queue.charge(party, time);
        }
        for task in tasks.drain(..) {
            let party = Party { account: task.account.id(), is_aside: task.next == Next::Aside };
            queue.push(party, task.line, task);
        }
        let task = if take { Self::pop(&mut queue) } else { None };
        // With none taken, the worker will be back for one itself.
        let surplus = queue.waiting().all.saturating_sub(usize::from(!take));
        if self.surplus.load(Relaxed) != surplus {
            self.surplus.store(surplus, Relaxed);
        }
        (task, queue.waiting())
    }

    pub fn steal(&self) -> Option<Task<S>> {
        if self.surplus.load(Relaxed) == 0 {
            return None;
        }
        let mut queue = self.queue.try_lock()?;
        self.surplus.store(self.surplus.load(Relaxed).checked_sub(1)?, Relaxed);
        Self::pop(&mut queue)
    }

    /// Charges for reading a connection, and returns whether the account [is in debt](Self::is_in_debt).
    pub fn charge_reading(&self, account: &S::Account, time: Duration) -> bool {
        let Charge(party, time) = Charge::new(account, time, false);
        let mut queue = self.queue.lock();
        let lead = queue.lead(party);
        queue.charge(party, time.min(MOST_DEBT.saturating_sub(lead)));
        Self::is_contended(&queue) && lead + time > DEBT
    }

    /// Whether the account has had more than its share, and others are waiting.
    pub fn is_in_debt(&self, account: u32) -> bool {
        let queue = self.queue.lock();
        Self::is_contended(&queue) && queue.lead(Party { account, is_aside: false }) > DEBT
    }

    /// Tasks that are set aside keep nobody from being read.
    fn is_contended(queue: &FairQueue<Task<S>>) -> bool {
        queue.waiting().all > queue.waiting().aside
    }

    fn pop(queue: &mut FairQueue<Task<S>>) -> Option<Task<S>> {
        queue.pop().map(|(task, line)| Task { line, ..task })
    }

    pub fn set_asleep(&self, is_asleep: bool) {
        self.is_asleep.store(is_asleep, Relaxed);
    }

    /// Wakes the worker if it sleeps, so that it looks for something to steal.
    pub fn rouse(&self) -> bool {
        let was_asleep = self.is_asleep.load(Relaxed) && self.is_asleep.swap(false, Relaxed);
        if was_asleep {
            self.ring();
        }
        was_asleep
    }

    /// Drops what is left when the workers have stopped. It may refer back to this station.
    pub fn clear(&self) {
        drop(std::mem::take(&mut *self.queue.lock()));
        while self.letters.pop().is_some() {}
    }

    fn ring(&self) {
        self.bell.wake().expect("an eventfd takes a write");
    }
}

/// Wakes the task that waits at a station under a number.
pub struct Unpark<S: Service>(pub Arc<Station<S>>, pub u64);

impl<S: Service> Wake for Unpark<S> {
    fn wake(self: Arc<Self>) {
        self.0.post(Letter::Unpark(self.1));
    }
}
