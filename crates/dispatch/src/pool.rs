//! Starts the workers, each pinned to a core, and stops them.

use std::io;
use std::net::TcpListener;
use std::num::NonZeroUsize;
use std::os::fd::AsRawFd;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use mio::unix::SourceFd;
use mio::{Interest, Poll};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::channels::Channels;
use crate::reader::Reader;
use crate::station::{Counters, Letter, Station};
use crate::worker::{DATAGRAMS, LISTENER, Worker};
use crate::{Port, Service, Wire, WorkerStats};

/// How long workers that are told to stop go on answering what they have received.
const DRAIN: Duration = Duration::from_secs(5);

/// What each of a number of workers has done. Clones share it.
#[derive(Clone)]
pub struct Stats(Arc<[CachePadded<Counters>]>);

impl Stats {
    /// For a pool of this many workers.
    pub fn new(workers: NonZeroUsize) -> Self {
        Self((0..workers.get()).map(|_| CachePadded::default()).collect())
    }

    /// The figures so far.
    pub fn read(&self) -> impl Iterator<Item = WorkerStats> {
        let read = |it: &Counters| WorkerStats {
            slices: it.slices.load(Relaxed),
            stolen: it.stolen.load(Relaxed),
            busy: Duration::from_nanos(it.busy_ns.load(Relaxed)),
            datagrams: it.datagrams.read(),
        };
        self.0.iter().map(move |counters| read(counters))
    }
}

/// How a pool serves.
#[derive(Clone, Debug)]
pub struct Settings {
    /// If given, every connection speaks TLS.
    pub tls: Option<Arc<rustls::ServerConfig>>,
    /// Whether an idle worker takes tasks from a busy one.
    pub steals: bool,
    /// Whether a connection goes to its account's home worker, and not to each worker in turn.
    pub steers: bool,
    /// If given, clients may open datagram channels. It must have a queue for each worker.
    pub port: Option<Arc<dyn Port>>,
}

/// What the workers share.
pub struct Crew<S: Service> {
    pub settings: Settings,
    pub service: S,
    pub stations: Box<[Arc<Station<S>>]>,
    pub counters: Arc<[CachePadded<Counters>]>,
    pub channels: Arc<Channels<S>>,
}

impl<S: Service> Crew<S> {
    /// The workers that one shares its work with, nearest first.
    pub fn neighbours_of(&self, worker: usize) -> impl Iterator<Item = usize> {
        (worker + 1..self.stations.len()).chain(0..worker).filter(|_| self.settings.steals)
    }
}

/// Running workers. Dropping it has them answer what they have received, for a few seconds at
/// most, and stop.
pub struct Pool<S: Service> {
    crew: Arc<Crew<S>>,
    threads: Vec<JoinHandle<()>>,
}

impl<S: Service> Pool<S> {
    /// Serves `listeners` with as many workers as `stats` is for, on the cores that this thread may use.
    pub fn start(
        service: S,
        mut listeners: Vec<(TcpListener, Wire)>,
        settings: Settings,
        stats: &Stats,
    ) -> io::Result<Self> {
        let polls = stats.0.iter().map(|_| Poll::new()).collect::<io::Result<Vec<_>>>()?;
        let stations =
            polls.iter().map(|poll| Station::new(poll.registry())).collect::<io::Result<_>>()?;
        for (listener, _) in &listeners {
            listener.set_nonblocking(true)?;
            let mut source = SourceFd(&listener.as_raw_fd());
            polls[0].registry().register(&mut source, LISTENER, Interest::READABLE)?;
        }
        for (queue, poll) in polls.iter().enumerate() {
            if let Some(socket) = settings.port.as_ref().and_then(|port| port.descriptor(queue)) {
                let mut source = SourceFd(&socket.as_raw_fd());
                poll.registry().register(&mut source, DATAGRAMS, Interest::READABLE)?;
            }
        }

        let (counters, channels) = (stats.0.clone(), Channels::new());
        let crew = Arc::new(Crew { settings, service, stations, counters, channels });
        let mut pool = Self { crew, threads: Vec::new() };

        let mut cores = allowed_cores().into_iter().cycle();
        for (number, poll) in polls.into_iter().enumerate() {
            let (crew, core) = (pool.crew.clone(), cores.next());
            let reader = Reader::new(
                number,
                &crew,
                poll.registry().try_clone()?,
                std::mem::take(&mut listeners),
            );
            let work = move || {
                if !core.is_some_and(pin_to) {
                    tracing::warn!(worker = number, "cannot pin a worker to a core");
                }
                // A panic here is a broken invariant, and may have left a lock held.
                let run = AssertUnwindSafe(|| Worker::new(number, crew, poll, reader).run());
                panic::catch_unwind(run).unwrap_or_else(|_| std::process::abort());
            };
            pool.threads.push(thread::Builder::new().name(format!("worker-{number}")).spawn(work)?);
        }
        Ok(pool)
    }
}

impl<S: Service> Drop for Pool<S> {
    fn drop(&mut self) {
        let by = Instant::now() + DRAIN;
        self.crew.stations.iter().for_each(|station| station.post(Letter::Stop(by)));
        self.threads.drain(..).for_each(|thread| thread.join().expect("a worker's panic aborts"));
        self.crew.stations.iter().for_each(|station| station.clear());
    }
}

fn allowed_cores() -> Vec<usize> {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core)).collect()
}

/// Returns whether this thread now runs on that core alone.
fn pin_to(core: usize) -> bool {
    let mut only = CpuSet::new();
    only.set(core);
    sched_setaffinity(None, &only).is_ok()
}
