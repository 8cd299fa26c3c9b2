//! One move, from the target's first question to its last change of the map.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tenon_store::engine::{Arrival, SideLog};

use super::tap::Tap;
use crate::error::{Error, Result};
use crate::node::Spawned;
use crate::{Move, Node, Priority};

/// The pause after a first failure. Requests may be waiting, so it is short, and grows up to `LONG_PAUSE`.
const SHORT_PAUSE: Duration = Duration::from_millis(2);
const LONG_PAUSE: Duration = Duration::from_millis(100);
/// What has failed this often in a row is logged.
const FAILURES_TO_LOG: u32 = 100;

/// How far a move has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// The target waits for its sources to stop serving.
    #[default]
    Opening,
    /// It serves, and records are on their way.
    Pulling,
    /// It has them all, and makes them durable.
    Saving,
}

/// What the target of a move knows of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// Its phase.
    pub phase: Phase,
    /// About how many records there are.
    pub all_records: u64,
    /// How many of them bulk pulls have brought.
    pub records: u64,
    /// How many of those have stayed in the shared tier.
    pub borrowed_records: u64,
    /// The bytes that they took on the way.
    pub bytes: u64,
    /// The keys that requests have had to wait for.
    pub priority_keys: u64,
    /// How often it has failed since it last got anywhere.
    pub failures: u32,
    /// Why it last did, if so.
    pub trouble: Option<String>,
}

pub struct Job {
    pub node: Node,
    pub order: Move,
    pub arrival: Arc<Arrival>,
    /// The first is for priority pulls, and one more is for each bulk pull that runs at once.
    pub(super) logs: Vec<Mutex<SideLog>>,
    pub(super) progress: Mutex<Progress>,
}

/// A job that the map wants.
pub struct Running {
    pub job: Arc<Job>,
    task: Option<Spawned<()>>,
}

impl Running {
    pub fn new(node: &Node, order: Move) -> Self {
        let arrival = Arrival::new(order.parts.clone());
        let logs =
            (0..=node.settings.pulls).map(|_| SideLog::new(&node.store, &arrival).into()).collect();
        Self {
            job: Arc::new(Job {
                node: node.clone(),
                order,
                arrival,
                logs,
                progress: Mutex::default(),
            }),
            task: None,
        }
    }

    /// Call it once the store's custody has its arrival.
    pub fn begin(&mut self) {
        let job = self.job.clone();
        self.task.get_or_insert_with(|| self.job.node.spawn("move", Priority::Urgent, job.run()));
    }
}

/// A node's jobs, for others than their custodian.
#[derive(Default)]
pub struct Jobs {
    running: Vec<std::sync::Weak<Job>>,
    /// The side logs of those that have ended early. A later job may rely on records in them.
    pub(super) orphans: Vec<Arc<Mutex<SideLog>>>,
}

impl Jobs {
    /// The store's custody has none of `ended` any more.
    pub fn replace(&mut self, running: &[Running], ended: Vec<Running>) {
        self.running = running.iter().map(|it| Arc::downgrade(&it.job)).collect();
        for Running { job, .. } in ended {
            let take = |log: &Mutex<_>| {
                std::mem::replace(&mut *log.lock(), SideLog::new(&job.node.store, &job.arrival))
            };
            self.orphans.extend(job.logs.iter().map(|log| Arc::new(take(log).into())));
        }
    }
}

impl Node {
    /// The moves of which it is the target.
    pub fn progress(&self) -> Vec<(Move, Progress)> {
        let jobs: Vec<_> =
            self.jobs.lock().running.iter().filter_map(|job| job.upgrade()).collect();
        jobs.iter().map(|job| (job.order.clone(), job.progress.lock().clone())).collect()
    }

    /// Makes a side log durable, one segment with each epoch, so that no commit waits for much of it.
    pub(super) async fn save(&self, log: &Mutex<SideLog>) -> Result<()> {
        log.lock().seal();
        while log.lock().flush_one() {
            self.durable().await?;
        }
        Ok(())
    }
}

impl Job {
    async fn run(self: Arc<Self>) {
        let (node, began) = (&self.node, self.node.world.now());
        while !self.arrival.prepare(&node.store) {
            self.pause_after(&Error::Refused("a table is being cleared".into())).await;
        }
        let mut taps = self.open_sources().await;
        self.arrival.open(&node.store, self.order.sources.len() > 1);
        self.progress.lock().phase = Phase::Pulling;
        let puller =
            node.spawn("priority-pull", Priority::Urgent, self.clone().pull_wants(taps.clone()));
        while let Err(trouble) = self.pull_all(taps).await {
            self.pause_after(&trouble).await;
            taps = self.open_sources().await;
        }
        self.arrival.note_all();
        drop(puller);

        self.progress.lock().phase = Phase::Saving;
        // Nothing has been replayed since it was closed.
        if self.save().await.is_ok() && !self.arrival.is_closed() {
            let Progress { records, borrowed_records, bytes, .. } = *self.progress.lock();
            let (tenants, took) = (self.order.parts.len(), node.world.now() - began);
            tracing::info!(
                tenants,
                records,
                borrowed_records,
                bytes,
                ?took,
                "has all that was moved here"
            );
            node.insist(|map| map.complete(&self.order)).await;
        }
    }

    async fn save(&self) -> Result<()> {
        for log in &self.logs {
            self.node.save(log).await?;
        }
        self.node.save_orphans().await?;
        self.node.durable().await
    }

    pub(super) async fn open_sources(&self) -> Vec<Tap> {
        let mut taps = Vec::new();
        for source in self.order.sources.iter().filter(|it| **it != self.node.id) {
            taps.push(Tap::open(self, *source).await);
        }
        taps
    }

    /// Has a side log take something in, when there is room. Returns how many records that was.
    pub(super) async fn take_in(
        &self,
        log: usize,
        mut take: impl FnMut(&mut SideLog) -> tenon_store::Result<u64>,
    ) -> Result<u64> {
        loop {
            let outcome = take(&mut self.logs[log].lock());
            match outcome {
                Err(lack @ (tenon_store::Error::Full | tenon_store::Error::DiskFull)) => {
                    self.pause_after(&lack.into()).await
                }
                outcome => {
                    let records = outcome?;
                    self.relieve(&self.logs[log]).await?;
                    let mut progress = self.progress.lock();
                    (progress.failures, progress.trouble) = (0, None);
                    return Ok(records);
                }
            }
        }
    }

    pub(super) async fn pause_after(&self, trouble: &Error) {
        let failures = {
            let mut progress = self.progress.lock();
            (progress.failures, progress.trouble) =
                (progress.failures.saturating_add(1), Some(trouble.to_string()));
            progress.failures
        };
        if failures == FAILURES_TO_LOG {
            tracing::warn!(cause = %trouble, "a move is held up");
        }
        for log in &self.logs {
            // Moves that each hold a few segments could wait for one another for good.
            Some(log.lock()).filter(|it| it.is_cramped()).into_iter().for_each(|mut it| it.seal());
            _ = self.relieve(log).await;
        }
        self.node.world.sleep(LONG_PAUSE.min(SHORT_PAUSE.saturating_mul(failures))).await;
    }

    /// A segment can leave memory only once it is durable.
    async fn relieve(&self, log: &Mutex<SideLog>) -> Result<()> {
        let flush_one = |log: &mut SideLog| log.is_behind() && log.flush_one();
        while flush_one(&mut log.lock()) {
            self.node.durable().await?;
        }
        Ok(())
    }
}
