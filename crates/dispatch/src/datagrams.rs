//! A worker's two queues on the port: datagrams become tasks as frames do, and replies leave in bursts.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use tenon_protocol::control::DatagramCounts;
use tenon_protocol::datagram::Output;

use crate::pool::Crew;
use crate::reader::Reader;
use crate::station::Counters;
use crate::{BURST_DATAGRAMS, Intake, Path, Port, Service, Task};

/// A queue with no descriptor is polled without a break for this long after a datagram, and then this often.
const VIGIL: Duration = Duration::from_millis(100);
const NAP: Duration = Duration::from_millis(1);

/// One with a descriptor is polled too for this long, which finds the next datagram a system call sooner.
const SHORT_VIGIL: Duration = Duration::from_micros(100);

/// Only the worker itself adds to it.
#[derive(Default)]
pub struct Tally {
    received: AtomicU64,
    rejected: AtomicU64,
    stolen: AtomicU64,
    sent: AtomicU64,
    resent: AtomicU64,
}

impl Tally {
    pub fn read(&self) -> DatagramCounts {
        let Self { received, rejected, stolen, sent, resent } = self;
        let [received, rejected, stolen, sent, resent] =
            [received, rejected, stolen, sent, resent].map(|count| count.load(Relaxed));
        DatagramCounts { received, rejected, stolen, sent, resent }
    }
}

fn add(count: &AtomicU64, more: u64) {
    count.store(count.load(Relaxed) + more, Relaxed);
}

pub struct Receiver<S: Service> {
    worker: usize,
    crew: Arc<Crew<S>>,
    port: Arc<dyn Port>,
    is_polled: bool,
    /// Whether its descriptor has said that something has come.
    pub is_readable: bool,
    last_heard: Instant,
}

impl<S: Service> Receiver<S> {
    pub fn new(worker: usize, crew: &Arc<Crew<S>>) -> Option<Self> {
        let (port, crew) = (crew.settings.port.clone()?, crew.clone());
        let is_polled = port.descriptor(worker).is_none();
        Some(Self { worker, crew, port, is_polled, is_readable: true, last_heard: Instant::now() })
    }

    /// When the worker must look at its queue again, even if nothing wakes it.
    pub fn next_poll(&self, now: Instant) -> Option<Instant> {
        let is_vigilant = || self.is_readable || now < self.last_heard + VIGIL;
        match self.is_polled {
            true => Some(if is_vigilant() { now } else { now + NAP }),
            false => self.is_readable.then_some(now),
        }
    }

    /// Takes a burst from its own queue or, with nothing else to do, from that of a neighbour who is
    /// behind. Returns whether there was any.
    pub fn receive(
        &mut self,
        (now, is_busy): (Instant, bool),
        reader: &mut Reader<S>,
        tasks: &mut Vec<Task<S>>,
        out: &mut Output<Path>,
    ) -> bool {
        let mut count = 0;
        if self.is_polled || self.is_readable || now < self.last_heard + SHORT_VIGIL {
            (count, self.is_readable) = self.take_burst(self.worker, reader, tasks, out);
            // Looking at a polled queue costs next to nothing, so it is worth it on less evidence.
            let is_behind =
                count == BURST_DATAGRAMS as u64 || (self.is_polled && (is_busy || count > 0));
            let flag = &self.crew.stations[self.worker].is_behind;
            if flag.load(Relaxed) != is_behind {
                flag.store(is_behind, Relaxed);
            }
            if count == BURST_DATAGRAMS as u64 {
                self.neighbours().any(|other| self.crew.stations[other].rouse());
            }
        }
        if count == 0
            && !is_busy
            && let Some(queue) = self.neighbour_behind()
        {
            (count, _) = self.take_burst(queue, reader, tasks, out);
            add(&self.crew.counters[self.worker].datagrams.stolen, count);
        }
        count > 0
    }

    fn neighbour_behind(&self) -> Option<usize> {
        self.neighbours().find(|queue| self.crew.stations[*queue].is_behind.load(Relaxed))
    }

    fn neighbours(&self) -> impl Iterator<Item = usize> {
        self.crew.neighbours_of(self.worker)
    }

    /// Returns how many datagrams there were, and whether more may be waiting.
    fn take_burst(
        &mut self,
        queue: usize,
        reader: &mut Reader<S>,
        tasks: &mut Vec<Task<S>>,
        out: &mut Output<Path>,
    ) -> (u64, bool) {
        let (mut count, mut began) = (0, Instant::now());
        let counters = &self.crew.counters[self.worker];
        let has_more = self.port.receive(queue, &mut |path, datagram| {
            count += 1;
            add(&counters.datagrams.received, 1);
            match self.take((path, datagram), reader, tasks, out) {
                Some(payer) => reader.charge(&payer, &mut began),
                // Anyone can name a tenant's channel, so nobody pays for what is not authentic.
                None => {
                    add(&counters.datagrams.rejected, 1);
                    let since = std::mem::replace(&mut began, Instant::now());
                    counters.add_busy(began - since);
                }
            }
        });
        if count > 0 {
            self.last_heard = began;
        }
        (count, has_more)
    }

    /// Returns who pays for a datagram, unless it is rejected.
    fn take(
        &self,
        datagram: (Path, &[u8]),
        reader: &Reader<S>,
        tasks: &mut Vec<Task<S>>,
        out: &mut Output<Path>,
    ) -> Option<Arc<S::Account>> {
        let channel = self.crew.channels.find(datagram.1)?;
        let (connection, queued) = (&channel.connection, tasks.len());
        let knock = channel.knock(datagram.1, !reader.is_debtor(&channel.account));
        // It is held from accepting a message to queueing it, so that no frame of the connection's
        // that comes after a copy of the message takes effect before it.
        if let Some(mut peer) = knock.lock(&channel.peer).ok()?
            && let Some(message) = connection.receive_datagram(datagram, &knock, out).ok()?
        {
            let mut answers = Vec::new();
            let outcome = Intake::new(connection, tasks, &mut answers)
                .take_message((&self.crew.service, &mut peer), message);
            connection.conclude(answers, outcome);
        }
        Some(tasks[queued..].last().map_or(&channel.account, |task| &task.account).clone())
    }
}

pub struct Transmitter {
    worker: usize,
    port: Arc<dyn Port>,
    counters: Arc<[CachePadded<Counters>]>,
    pub out: Output<Path>,
}

impl Transmitter {
    pub fn new<S: Service>(worker: usize, crew: &Crew<S>) -> Option<Self> {
        let (port, counters) = (crew.settings.port.clone()?, crew.counters.clone());
        Some(Self { worker, port, counters, out: Output::default() })
    }

    pub fn flush(&mut self) {
        if !self.out.burst.is_empty() {
            let tally = &self.counters[self.worker].datagrams;
            add(&tally.sent, self.out.burst.iter().len() as u64);
            add(&tally.resent, std::mem::take(&mut self.out.resent));
            self.port.send(self.worker, &self.out.burst);
            self.out.burst.clear();
        }
    }
}
