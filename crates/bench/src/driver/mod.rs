//! Runs a workload against a target: shares out the connections, and watches the threads.

mod direct;
mod follow;
mod lane;
mod spin;
mod tally;
mod tasks;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::HumanCount;
pub use tally::{TIMELINE_STEP, Tally};

use crate::codec::EchoCodec;
use crate::exchange::Composer;
use crate::socket::Socket;
use crate::target::{Opened, Target};
use crate::workload::Workload;
use crate::{Interrupt, Options, progress};

/// How often progress is shown and Ctrl-C is looked for.
const TICK: Duration = Duration::from_millis(100);

/// Operations in flight on each connection while records are loaded or removed.
const SWEEP_DEPTH: u32 = 256;

/// Or fewer, so that they have about this many bytes.
const SWEEP_BYTES: u32 = 16 << 20;

/// One phase of a benchmark.
pub struct Plan<'a> {
    pub options: &'a Options,
    pub composer: &'a Composer,
    pub interrupt: &'a Interrupt,
    pub phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// The warm-up and the measured time, at the pace that the options set.
    Measure,
    /// As fast as it goes, until the workload has run out after so many operations.
    Sweep { name: &'static str, operations: u64 },
}

/// A [`Workload`] with its type erased. The loops under it are compiled for each one.
pub trait Job: Send + Sync {
    fn drive(self: Arc<Self>, target: &Target, plan: &Plan) -> Result<Tally>;
}

impl<W: Workload> Job for W {
    fn drive(self: Arc<Self>, target: &Target, plan: &Plan) -> Result<Tally> {
        match target {
            Target::Tenon(tenants) if plan.options.client && plan.phase == Phase::Measure => {
                tasks::drive(&self, tenants, plan)
            }
            Target::Tenon(tenants) if plan.options.follow && plan.phase == Phase::Measure => {
                follow::drive(&*self, tenants, plan)
            }
            Target::Tenon(tenants) if plan.options.peer && plan.phase == Phase::Measure => {
                spin::drive(&*self, plan, |some| tenants.connect_to_peers(some))
            }
            Target::Tenon(tenants) => match (&plan.options.door, plan.phase) {
                (Some(door), Phase::Measure) => spin::drive(&*self, plan, |one| {
                    tenants.connect_door(door, one[0]).map(|it| Opened::alone(one, it))
                }),
                _ => spin::drive(&*self, plan, |some| tenants.connect(some)),
            },
            Target::Embedded(tenants) => direct::drive(&*self, tenants, plan),
            Target::Resp(server) => {
                spin::drive(&*self, plan, |all| Ok(Opened::alone(all, server.connect()?)))
            }
            Target::Echo { address } => spin::drive(&*self, plan, |all| {
                let socket = Socket::connect(address, None, plan.options.stall_timeout)?;
                Ok(Opened::alone(all, (socket, EchoCodec::default())))
            }),
        }
    }
}

/// What the threads of one phase share. Times count from its start.
struct Run {
    start: Instant,
    /// The measured time. No operation starts after it.
    window_ns: Range<u64>,
    /// Set on a failure or Ctrl-C: start nothing more, and wait for what is in flight.
    stop: AtomicBool,
    finished: AtomicU64,
}

impl Run {
    #[inline]
    fn now_ns(&self) -> u64 {
        self.start.elapsed().as_nanos() as u64
    }

    #[inline]
    fn is_over(&self, now_ns: u64) -> bool {
        now_ns >= self.window_ns.end || self.stop.load(Relaxed)
    }

    /// Adds to the progress shown. It does so only now and then, since all threads write the count.
    #[inline]
    fn publish(&self, tally: &Tally, published: &mut u64) {
        if tally.finished - *published > (tally.finished / 1024).min(4096) {
            self.finished.fetch_add(tally.finished - *published, Relaxed);
            *published = tally.finished;
        }
    }
}

impl Plan<'_> {
    fn depth(&self) -> u32 {
        match self.phase {
            Phase::Measure => self.options.depth,
            Phase::Sweep { .. } => (SWEEP_BYTES / self.options.value_size).clamp(1, SWEEP_DEPTH),
        }
    }

    /// The connections of `thread`, each with its tenants. Every tenant has at least one.
    fn connections_of(&self, thread: u32) -> impl Iterator<Item = (u32, Vec<u32>)> {
        let Options { connections, tenants, threads, .. } = *self.options;
        (thread..connections).step_by(threads as usize).map(move |connection| {
            (connection, (connection % tenants..tenants).step_by(connections as usize).collect())
        })
    }

    /// Prepares each thread's share, starts the clock, and runs `work` on all shares at once.
    fn on_threads<S: Send>(
        &self,
        prepare: impl Fn(u32) -> Result<S>,
        work: impl Fn(S, &Arc<Run>) -> Result<Tally> + Sync,
    ) -> Result<Tally> {
        let Options { threads, warmup, duration, .. } = *self.options;
        let shares = (0..threads).map(prepare).collect::<Result<Vec<_>>>()?;
        let window_ns = match self.phase {
            Phase::Measure => warmup.as_nanos() as u64..(warmup + duration).as_nanos() as u64,
            Phase::Sweep { .. } => 0..u64::MAX,
        };
        let (stop, finished) = Default::default();
        let run = Arc::new(Run { start: Instant::now(), window_ns, stop, finished });
        thread::scope(|scope| {
            let (sender, tallies) = mpsc::channel();
            let spawn = |share| {
                let (sender, run, work) = (sender.clone(), &run, &work);
                thread::Builder::new()
                    .spawn_scoped(scope, move || sender.send(work(share, run)).ok())
            };
            let spawned = shares.into_iter().try_for_each(|share| spawn(share).map(drop));
            drop(sender);
            let total =
                spawned.context("cannot start a thread").and_then(|()| self.watch(&run, tallies));
            run.stop.store(true, Relaxed);
            total
        })
    }

    /// Shows progress until every thread has sent its tally, or the run has failed.
    fn watch(&self, run: &Run, tallies: mpsc::Receiver<Result<Tally>>) -> Result<Tally> {
        let bar = match self.phase {
            Phase::Measure => progress::bar(self.options, "running", run.window_ns.end),
            Phase::Sweep { name, operations } => progress::bar(self.options, name, operations),
        };
        let mut total = Tally::new(run.window_ns.clone());
        loop {
            self.interrupt.check()?;
            match tallies.recv_timeout(TICK) {
                Ok(tally) => total.add(tally?),
                Err(mpsc::RecvTimeoutError::Disconnected) => return Ok(total),
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    let (now_ns, finished) = (run.now_ns(), run.finished.load(Relaxed));
                    let per_sec = finished as f64 * 1e9 / now_ns as f64;
                    bar.set_message(format!("{}/s", HumanCount(per_sec as u64)));
                    bar.set_position(if self.phase == Phase::Measure { now_ns } else { finished });
                }
            }
        }
    }
}
