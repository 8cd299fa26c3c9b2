//! A worker's loop: receive, run, send. It spins briefly when work runs out, then sleeps.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use slab::Slab;

use crate::connection::{Connection, Duty};
use crate::held::Held;
use crate::inbound::Inbound;
use crate::pool::Crew;
use crate::replies::Replies;
use crate::station::{LETTERS, Letter, Station, Unpark};
use crate::{Next, Service, Slice, Task};

pub const LISTENER: Token = Token(usize::MAX - 1);

/// How long a task runs before the next, and how long tasks run before the sockets are looked at.
const SLICE: Duration = Duration::from_micros(100);

/// How long a worker with no work goes on looking before it sleeps.
const SPIN: Duration = Duration::from_micros(100);

/// How long a worker that is told to stop goes on answering what it has received.
const DRAIN: Duration = Duration::from_secs(5);
const DRAIN_POLL: Duration = Duration::from_millis(10);

/// The number under which held replies wait. Tasks wait under those after it.
const HELD: u64 = 0;

const TIDY_INTERVAL: Duration = Duration::from_secs(1);

/// The most that one read takes, but for the body of a large frame.
const SCRATCH_BYTES: usize = 128 << 10;

pub struct Worker<S: Service> {
    number: usize,
    crew: Arc<Crew<S>>,
    station: Arc<Station<S>>,
    /// The waker of the next task to wait, and the number that it will wait under.
    waker: (Waker, u64),
    local: S::Local,
    poll: Poll,
    /// Only the first worker has it. That one also does the housekeeping.
    listener: Option<TcpListener>,
    connections: Slab<Inbound<S>>,
    /// The connections that have something to read or send.
    listed: VecDeque<usize>,
    /// Tasks on their way to the station's queue.
    runnable: Vec<Task<S>>,
    waiting: HashMap<u64, Task<S>>,
    replies: Replies<S>,
    scratch: Box<[u8]>,
    held: Held<S>,
    stop_at: Option<Instant>,
}

impl<S: Service> Worker<S> {
    pub fn new(
        number: usize,
        crew: Arc<Crew<S>>,
        poll: Poll,
        listener: Option<TcpListener>,
    ) -> Self {
        let station = crew.stations[number].clone();
        Self {
            number,
            waker: waker_for(&station, HELD + 1),
            held: Held::new(waker_for(&station, HELD).0),
            station,
            local: crew.service.local(number),
            crew,
            poll,
            listener,
            connections: Slab::new(),
            listed: VecDeque::new(),
            runnable: Vec::new(),
            waiting: HashMap::new(),
            replies: Replies::new(),
            scratch: vec![0; SCRATCH_BYTES].into(),
            stop_at: None,
        }
    }

    pub fn run(mut self) {
        let mut events = Events::with_capacity(1024);
        let (mut now, mut last_work) = (Instant::now(), Instant::now());
        let mut tidy_at = self.listener.as_ref().map(|_| now + TIDY_INTERVAL);
        let mut has_worked = false;
        while self.stop_at.is_none_or(|at| now < at && !self.is_drained()) {
            // While the disk is awaited, the threads that serve it may need this very core. Only for a
            // lone request is it worth keeping the core awake.
            let awaited = self.held.len() + self.waiting.len();
            if awaited == 1 && !has_worked {
                std::thread::yield_now();
            }
            let stop_poll = self.stop_at.map(|_| now + DRAIN_POLL);
            let timeout = match has_worked
                || (awaited <= 1 && now - last_work < SPIN * (1 + awaited as u32))
            {
                true => Some(Duration::ZERO),
                false => [tidy_at, stop_poll, self.held.due_at]
                    .into_iter()
                    .flatten()
                    .min()
                    .map(|at| at.saturating_duration_since(now)),
            };
            self.wait(&mut events, timeout);
            self.held.release(&self.crew.service, &mut self.replies, false);
            has_worked = self.receive() | self.run_tasks();
            self.held.release(&self.crew.service, &mut self.replies, !has_worked);
            now = Instant::now();
            if has_worked || !events.is_empty() {
                last_work = now;
            }
            if tidy_at.is_some_and(|at| at <= now) && !self.crew.service.tidy(&mut self.local) {
                tidy_at = Some(now + TIDY_INTERVAL);
                // In case accepting stopped for lack of descriptors.
                self.accept();
            }
        }
        self.connections.drain().for_each(|inbound| inbound.connection.close());
    }

    fn is_drained(&mut self) -> bool {
        let (_, queued) = self.station.exchange(None, &mut self.runnable, false);
        queued == 0
            && self.connections.is_empty()
            && self.waiting.is_empty()
            && self.held.len() == 0
    }

    fn wait(&mut self, events: &mut Events, timeout: Option<Duration>) {
        let sleeps = timeout != Some(Duration::ZERO);
        if sleeps {
            self.station.set_asleep(true);
        }
        if let Err(cause) = self.poll.poll(events, timeout) {
            assert_eq!(cause.kind(), ErrorKind::Interrupted, "cannot poll: {cause}");
        }
        if sleeps {
            self.station.set_asleep(false);
        }
        for event in events.iter() {
            match event.token() {
                LISTENER => self.accept(),
                LETTERS => self.read_letters(),
                Token(number) => {
                    if let Some(inbound) = self.list(number) {
                        inbound.is_ending |= event.is_read_closed() || event.is_error();
                        inbound.is_readable |= event.is_readable() || inbound.is_ending;
                    }
                }
            }
        }
    }

    fn accept(&mut self) {
        while let Some(listener) = &self.listener {
            let accepted = listener.accept().and_then(|(stream, _)| {
                stream.set_nonblocking(true)?;
                stream.set_nodelay(true)?;
                Ok(stream)
            });
            match accepted {
                Ok(stream) => self.adopt(Inbound::new(Connection::new(stream))),
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => return,
                Err(cause) if cause.kind() == ErrorKind::ConnectionAborted => {}
                Err(cause) => return tracing::warn!(%cause, "cannot accept a connection"),
            }
        }
    }

    fn adopt(&mut self, mut inbound: Inbound<S>) {
        let number = self.connections.vacant_key();
        let mut socket = SourceFd(&inbound.connection.stream.as_raw_fd());
        let interest = Interest::READABLE | Interest::WRITABLE;
        if let Err(cause) = self.poll.registry().register(&mut socket, Token(number), interest) {
            inbound.connection.close();
            return tracing::warn!(%cause, "cannot watch a connection");
        }
        inbound.connection.set_reader(&self.station, number);
        if self.stop_at.is_some() {
            inbound.connection.drain(None);
        }
        inbound.is_listed = false;
        self.connections.insert(inbound);
        self.list(number);
    }

    fn release(&mut self, number: usize) -> Inbound<S> {
        let inbound = self.connections.remove(number);
        let mut socket = SourceFd(&inbound.connection.stream.as_raw_fd());
        self.poll.registry().deregister(&mut socket).expect("an adopted socket is registered");
        inbound
    }

    fn read_letters(&mut self) {
        for letter in self.station.clone().letters() {
            match letter {
                Letter::Adopt(inbound) => self.adopt(inbound),
                Letter::Attend(number) => _ = self.list(number),
                Letter::Unpark(HELD) => self.held.is_due = true,
                Letter::Unpark(number) => self.runnable.extend(self.waiting.remove(&number)),
                Letter::Stop => {
                    (self.stop_at, self.listener) = (Some(Instant::now() + DRAIN), None);
                    self.connections.iter().for_each(|(_, inbound)| inbound.connection.drain(None));
                }
            }
        }
    }

    /// A late event or letter may name a connection that has gone, or another: attending is harmless.
    fn list(&mut self, number: usize) -> Option<&mut Inbound<S>> {
        let inbound = self.connections.get_mut(number)?;
        if !std::mem::replace(&mut inbound.is_listed, true) {
            self.listed.push_back(number);
        }
        Some(inbound)
    }

    /// Gives each listed connection one read. Returns whether there was any.
    fn receive(&mut self) -> bool {
        let count = self.listed.len();
        for _ in 0..count {
            let number = self.listed.pop_front().expect("counted");
            let inbound = &mut self.connections[number];
            inbound.is_listed = false;
            match inbound.connection.attend(&mut self.runnable) {
                Duty::Read if inbound.is_readable => {
                    inbound.receive(&self.crew.service, &mut self.scratch, &mut self.runnable);
                    let home =
                        inbound.home.take().map(|it| it.0 as usize % self.crew.stations.len());
                    if let Some(home) = home.filter(|home| *home != self.number) {
                        let inbound = self.release(number);
                        self.crew.stations[home].post(Letter::Adopt(inbound));
                    } else if inbound.is_readable {
                        self.list(number);
                    }
                }
                Duty::Read | Duty::Pause => {}
                Duty::Close => self.release(number).connection.close(),
            }
        }
        count > 0
    }

    /// Runs tasks, its own or else a neighbour's, for about a slice. Returns whether there was any.
    fn run_tasks(&mut self) -> bool {
        let (first, _) = self.station.exchange(None, &mut self.runnable, true);
        let Some(mut task) = first.or_else(|| self.steal()) else { return false };
        let mut began = Instant::now();
        let round_ends = began + SLICE;
        let backlog = loop {
            let account = task.account;
            self.run_slice(task, began + SLICE);
            let now = Instant::now();
            let charge = Some((account, now - began));
            match self.station.exchange(charge, &mut self.runnable, now < round_ends) {
                (Some(next), _) => (task, began) = (next, now),
                (None, backlog) => break backlog,
            }
        };
        self.replies.send();
        // Only a backlog that outlasts a round is worth another core's cold cache.
        if backlog > 1 {
            self.neighbours().any(|station| station.rouse());
        }
        true
    }

    fn run_slice(&mut self, task: Task<S>, deadline: Instant) {
        let connection = task.claim.connection.clone();
        let Some(mut task) = connection.admit(task) else { return };

        let buffer = self.replies.buffer_for(&task.claim);
        let start = buffer.len();
        let mut slice = Slice {
            replies: buffer,
            waker: &self.waker.0,
            claim: &task.claim,
            deadline,
            withheld: &mut self.held.current,
            spawned: &mut self.runnable,
        };
        let outcome = self.crew.service.run(&mut self.local, &mut task.work, &mut slice);
        self.held.end_slice(&task.claim, buffer, start);
        let slices = &self.crew.counters[self.number].slices;
        slices.store(slices.load(Relaxed) + 1, Relaxed);
        task.next = outcome.unwrap_or_else(|error| {
            self.replies.send();
            connection.drain(Some(&error));
            Next::Done
        });
        if task.next == Next::Done {
            return self.replies.end(task.claim);
        }
        // Another worker may finish the task before this one has sent its replies so far.
        self.replies.end(task.claim.defer());
        if task.next == Next::Wait {
            self.waiting.insert(self.waker.1, task);
            self.waker = waker_for(&self.station, self.waker.1 + 1);
        } else {
            self.runnable.push(task);
        }
    }

    fn steal(&self) -> Option<Task<S>> {
        let task = self.neighbours().find_map(|station| station.steal())?;
        self.crew.counters[self.number].stolen.fetch_add(1, Relaxed);
        Some(task)
    }

    /// The other workers, nearest first.
    fn neighbours(&self) -> impl Iterator<Item = &Arc<Station<S>>> {
        let (before, rest) = self.crew.stations.split_at(self.number);
        rest[1..].iter().chain(before)
    }
}

fn waker_for<S: Service>(station: &Arc<Station<S>>, number: u64) -> (Waker, u64) {
    (Arc::new(Unpark(station.clone(), number)).into(), number)
}
