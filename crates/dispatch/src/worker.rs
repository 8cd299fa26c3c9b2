//! A worker's loop: receive, run, send. It spins briefly when work runs out, then sleeps.

use std::io::ErrorKind;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use mio::{Events, Poll, Token};

use crate::datagrams::{Receiver, Transmitter};
use crate::fair_queue::Line;
use crate::held::Held;
use crate::pool::Crew;
use crate::reader::Reader;
use crate::replies::{KEPT_BYTES, Replies};
use crate::sleepers::Sleepers;
use crate::station::{Charge, LETTERS, Letter, Station, Unpark};
use crate::{Lookout, Next, Service, Slice, Task, Wire};

pub const LISTENER: Token = Token(usize::MAX - 1);
pub const DATAGRAMS: Token = Token(usize::MAX - 2);

/// How long a task runs before the next, and how long tasks run before the sockets are looked at.
const SLICE: Duration = Duration::from_micros(100);

/// How long a worker with no work goes on looking before it sleeps.
const SPIN: Duration = Duration::from_micros(100);

/// How often a worker that is stopping looks at all its connections.
const DRAIN_POLL: Duration = Duration::from_millis(10);

/// The numbers under which held replies and reviews wait. Tasks wait under those after them.
const HELD: u64 = 0;
const REVIEW: u64 = 1;

/// A worker that has other work does a step of housekeeping after this many rounds.
const ROUNDS_PER_TIDYING: u32 = 8;

const SECOND: Duration = Duration::from_secs(1);

/// What waits for its account is tried again after this long, and longer for each thing that waits,
/// so that trying never takes much of the worker.
const RETRY: Duration = Duration::from_micros(500);
const RETRY_EACH: Duration = Duration::from_micros(5);

pub struct Worker<S: Service> {
    number: usize,
    crew: Arc<Crew<S>>,
    station: Arc<Station<S>>,
    /// The waker of the next task to wait, and the number that it will wait under.
    waker: (Waker, u64),
    local: S::Local,
    poll: Poll,
    reader: Reader<S>,
    receiver: Option<Receiver<S>>,
    /// Tasks on their way to the station's queue.
    runnable: Vec<Task<S>>,
    waiting: HashMap<u64, Task<S>>,
    sleepers: Sleepers<S>,
    replies: Replies<S>,
    /// Those of a stream's slice, which must reach their connection before its next slice runs.
    stream_replies: Vec<u8>,
    /// Tasks whose account has no room for more, and when they and the connections like them are next tried.
    deferred: Vec<Task<S>>,
    retry_at: Option<Instant>,
    held: Held<S>,
    stop_at: Option<Instant>,
    lookout: Rc<Lookout>,
}

impl<S: Service> Worker<S> {
    pub fn new(number: usize, crew: Arc<Crew<S>>, poll: Poll, reader: Reader<S>) -> Self {
        let station = crew.stations[number].clone();
        let sockets = poll.registry().try_clone().expect("a new worker gets a descriptor");
        let lookout = Rc::new(Lookout::new(sockets));
        Self {
            number,
            waker: waker_for(&station, REVIEW + 1),
            held: Held::new(waker_for(&station, HELD).0),
            local: crew.service.local(number, waker_for(&station, REVIEW).0, lookout.clone()),
            receiver: Receiver::new(number, &crew),
            replies: Replies::new(Transmitter::new(number, &crew)),
            station,
            crew,
            poll,
            reader,
            runnable: Vec::new(),
            waiting: HashMap::new(),
            sleepers: Sleepers::new(),
            stream_replies: Vec::new(),
            deferred: Vec::new(),
            retry_at: None,
            stop_at: None,
            lookout,
        }
    }

    pub fn run(mut self) {
        let mut events = Events::with_capacity(1024);
        let (mut now, mut last_work) = (Instant::now(), Instant::now());
        // The first worker also does the housekeeping.
        let (mut second_ends, mut is_tidying) = (now + SECOND, false);
        let (mut has_worked, mut poll_ends, mut busy_rounds) = (false, now, 0);
        while self.stop_at.is_none_or(|at| now < at && !self.is_drained()) {
            // While the disk is awaited, the threads that serve it may need this very core. Only for a
            // lone request is it worth keeping the core awake.
            let awaited = self.held.len() + self.waiting.len();
            if awaited == 1 && !has_worked {
                std::thread::yield_now();
            }
            let stop_poll = self.stop_at.map(|_| now + DRAIN_POLL);
            let timeout = match has_worked
                || is_tidying
                || (awaited <= 1 && now - last_work < SPIN * (1 + awaited as u32))
            {
                true => Some(Duration::ZERO),
                false => [
                    Some(second_ends),
                    self.retry_at,
                    self.sleepers.next_alarm(),
                    stop_poll,
                    self.held.due_at,
                    self.receiver.as_ref().and_then(|receiver| receiver.next_poll(now)),
                ]
                .into_iter()
                .flatten()
                .min()
                .map(|at| at.saturating_duration_since(now)),
            };
            self.wait(&mut events, timeout);
            if timeout != Some(Duration::ZERO) {
                self.lookout.note_idle(Instant::now());
            }
            self.held.release(&self.crew.service, &mut self.replies, false);
            has_worked = self.receive_datagrams(now, has_worked)
                | self.reader.receive(&mut self.runnable)
                | self.run_tasks();
            has_worked |= self.reader.forgive();
            self.held.release(&self.crew.service, &mut self.replies, !has_worked);
            now = Instant::now();
            if has_worked || !events.is_empty() {
                last_work = now;
            }
            if !has_worked {
                self.lookout.note_idle(now);
            }
            self.runnable.extend(std::iter::from_fn(|| self.sleepers.next_due(now)));
            has_worked |= self.retry(now) || !self.runnable.is_empty();
            if self.stop_at.is_some() && poll_ends <= now {
                self.reader.list_all();
                poll_ends = now + DRAIN_POLL;
            }
            if second_ends <= now {
                self.reader.pass_second();
                for task in self.deferred.iter_mut().chain(&mut self.runnable) {
                    self.crew.service.release(&mut task.work, false);
                }
                (second_ends, is_tidying, has_worked) = (now + SECOND, self.number == 0, true);
            }
            busy_rounds = if has_worked { (busy_rounds + 1) % ROUNDS_PER_TIDYING } else { 0 };
            if is_tidying && busy_rounds == 0 {
                is_tidying = self.crew.service.tidy(&mut self.local);
            }
        }
    }

    /// Takes one burst, so that no flood keeps it from its connections. Returns whether there was any.
    fn receive_datagrams(&mut self, now: Instant, is_busy: bool) -> bool {
        let (Some(receiver), Some(transmitter)) =
            (&mut self.receiver, &mut self.replies.transmitter)
        else {
            return false;
        };
        let has_any = receiver.receive(
            (now, is_busy),
            &mut self.reader,
            &mut self.runnable,
            &mut transmitter.out,
        );
        transmitter.flush();
        has_any
    }

    /// Returns whether anything was tried again.
    fn retry(&mut self, now: Instant) -> bool {
        let count = self.deferred.len() + self.reader.throttled();
        if count > 0 {
            self.retry_at.get_or_insert(now + RETRY + RETRY_EACH * count as u32);
        }
        let is_due = self.retry_at.take_if(|at| *at <= now).is_some();
        if is_due {
            self.reader.retry();
            self.runnable.append(&mut self.deferred);
        }
        is_due
    }

    fn is_drained(&mut self) -> bool {
        let (_, queued) = self.station.exchange(None, &mut self.runnable, false);
        queued.all == 0
            && self.reader.is_empty()
            && self.deferred.is_empty()
            && self.waiting.is_empty()
            && self.sleepers.is_empty()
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
                LISTENER => self.reader.is_acceptable = true,
                DATAGRAMS => self.receiver.iter_mut().for_each(|it| it.is_readable = true),
                LETTERS => self.read_letters(),
                Token(number) => self.reader.note_event(number, event),
            }
        }
    }

    fn read_letters(&mut self) {
        let mut is_review_due = false;
        for letter in self.station.clone().letters() {
            match letter {
                Letter::Adopt(inbound) => _ = self.reader.adopt(*inbound),
                Letter::Attend(number) => _ = self.reader.list(number),
                Letter::Unpark(HELD) => self.held.is_due = true,
                Letter::Unpark(REVIEW) => is_review_due = true,
                Letter::Unpark(number) => self
                    .runnable
                    .extend(self.waiting.remove(&number).or_else(|| self.sleepers.wake(number))),
                Letter::Stop(by) => {
                    (self.stop_at, self.receiver) = (Some(by), None);
                    self.reader.stop(by);
                }
            }
        }
        if is_review_due {
            self.reader.review();
        }
    }

    /// Runs tasks, its own or else a neighbour's, for about a slice. Returns whether there was any.
    fn run_tasks(&mut self) -> bool {
        let (first, mut waiting) = self.station.exchange(None, &mut self.runnable, true);
        let Some(mut task) = first.or_else(|| self.steal()) else { return false };
        let started = Instant::now();
        let (mut began, mut has_run) = (started, false);
        self.lookout.begin_round(started);
        let backlog = loop {
            let (account, is_aside) = (task.account.clone(), task.next == Next::Aside);
            if is_aside || task.next == Next::Resume {
                self.replies.send();
            }
            self.lookout.note_queued(waiting.new > 0);
            has_run |= self.run_slice(task, began);
            let now = Instant::now();
            let charge = Charge::new(&*account, now - began, is_aside);
            let goes_on = !is_aside && !self.lookout.has_seen() && now - started < SLICE;
            began = now;
            match self.station.exchange(Some(charge), &mut self.runnable, goes_on) {
                (Some(next), rest) => (task, waiting) = (next, rest),
                (None, rest) => break rest.all,
            }
        };
        self.replies.send();
        self.crew.counters[self.number].add_busy(began - started);
        // Only a backlog that outlasts a round is worth another core's cold cache.
        if backlog > 1 && has_run {
            self.neighbours().any(|station| station.rouse());
        }
        has_run || backlog > 0
    }

    /// Returns whether the task could run.
    fn run_slice(&mut self, task: Task<S>, began: Instant) -> bool {
        let connection = task.claim.connection.clone();
        let Some((mut task, has_room)) = connection.admit(task) else { return false };
        let may_begin = || self.crew.service.may_begin(&task.work, &task.account);
        if !has_room || (task.next == Next::Continue && !may_begin()) {
            self.deferred.push(task);
            return false;
        }

        let buffer = match connection.wire {
            Wire::Frames => self.replies.buffer_for(&task.claim),
            Wire::Stream => &mut self.stream_replies,
        };
        let start = buffer.len();
        let mut slice = Slice {
            replies: buffer,
            waker: &self.waker.0,
            claim: &task.claim,

            deadline: began + SLICE,
            withheld: &mut self.held.current,
            spawned: &mut self.runnable,
            sleep_for: None,
        };
        let outcome = self.crew.service.run(&mut self.local, &mut task.work, &mut slice);
        let alarm = slice.sleep_for.and_then(|time| Instant::now().checked_add(time));
        let slices = &self.crew.counters[self.number].slices;
        slices.store(slices.load(Relaxed) + 1, Relaxed);
        let next = outcome.unwrap_or_else(|error| {
            connection.drain(Some(&error));
            Next::Done
        });
        let is_handed_back = next == Next::Sleep && connection.is_handing_back();
        let next = if is_handed_back { Next::Done } else { next };
        if connection.wire == Wire::Frames {
            self.held.end_slice(&task.claim, buffer, start);
        } else {
            let epoch = self.held.end_stream_slice(&task.claim);
            self.runnable.extend(connection.send_in_order(buffer, epoch, next == Next::Done));
            buffer.shrink_to(KEPT_BYTES);
        }
        task.line = match (std::mem::replace(&mut task.next, next), next) {
            (_, Next::Done) => {
                self.replies.end(task.claim);
                return true;
            }
            (Next::Aside, Next::Aside) => task.line,
            (_, Next::Continue) => Line::Front,
            _ => Line::Back,
        };
        // Another worker may finish the task before this one has sent its replies so far.
        self.replies.end(task.claim.defer());
        match next {
            Next::Wait => _ = self.waiting.insert(self.waker.1, task),
            Next::Sleep => self.runnable.extend(self.sleepers.add(task, &self.waker, alarm)),
            _ => self.runnable.push(task),
        }
        if matches!(next, Next::Wait | Next::Sleep) {
            self.waker = waker_for(&self.station, self.waker.1 + 1);
        }
        true
    }

    fn steal(&self) -> Option<Task<S>> {
        let task = self.neighbours().find_map(|station| station.steal())?;
        self.crew.counters[self.number].stolen.fetch_add(1, Relaxed);
        Some(task)
    }

    fn neighbours(&self) -> impl Iterator<Item = &Arc<Station<S>>> {
        self.crew.neighbours_of(self.number).map(|other| &self.crew.stations[other])
    }
}

fn waker_for<S: Service>(station: &Arc<Station<S>>, number: u64) -> (Waker, u64) {
    (Arc::new(Unpark(station.clone(), number)).into(), number)
}
