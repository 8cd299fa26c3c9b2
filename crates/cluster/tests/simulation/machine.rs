//! One machine: its clocks, its disks, and the process that runs a node on them.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use parking_lot::{Mutex, MutexGuard};
use tenon_cluster::{Card, Error, Message, Node, Priority, Settings, Shelf, Soon, StoreId, World};
use tenon_store::engine::{self, Disk, Step};
use tenon_store::{Clock, Options, Store};
use tokio::sync::Notify;

use crate::cluster::{Cluster, LEASE, Sabotage};
use crate::coverage::Event;
use crate::disk::{JOURNAL_BYTES, SimulatedDisk, SyncOf};
use crate::executor::{self, millis, now, one_in, random, sleep, spawn, trace};
use crate::faults::Fault;

pub const SEGMENT_BYTES: u64 = 16 << 10;
/// How far apart two machines' times of day may be.
pub const SKEW_MS: u64 = 400;

#[derive(Clone)]
pub struct Machine {
    pub cluster: Arc<Cluster>,
    pub at: usize,
}

pub struct State {
    /// Of its clock, against etcd's.
    rate: f64,
    pub disk: Arc<SimulatedDisk>,
    pub shelf: BTreeMap<StoreId, Arc<SimulatedDisk>>,
    has_joined: bool,
    pub is_up: bool,
    node: Option<Node>,
    /// Wake the store's flusher and its keeper.
    bells: [Arc<Notify>; 2],
    /// Why the process is to start again.
    exit: Option<Error>,
    pub sync: Syncing,
    /// Each change that etcd may still take from it has a clone.
    pub changes_under_way: Arc<()>,
}

/// A sync takes no time, so a crash while the backup is being sent the same epoch must be staged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syncing {
    Ends,
    WillHang,
    /// With the epoch that was released before.
    Hangs(u64),
}

impl State {
    pub fn new() -> Mutex<Self> {
        Mutex::new(Self {
            rate: [0.96, 1.04, 0.96 + random(0..800) as f64 / 1e4][executor::below(3)],
            disk: formatted_disk(),
            shelf: BTreeMap::new(),
            has_joined: false,
            is_up: false,
            node: None,
            bells: Default::default(),
            exit: None,
            sync: Syncing::Ends,
            changes_under_way: Arc::default(),
        })
    }

    pub fn disks(&self) -> impl Iterator<Item = &Arc<SimulatedDisk>> {
        self.shelf.values().chain([&self.disk])
    }

    pub fn lose_disks(&mut self) {
        (self.disk, self.shelf, self.has_joined) = (formatted_disk(), BTreeMap::new(), false);
    }
}

fn formatted_disk() -> Arc<SimulatedDisk> {
    let disk = SimulatedDisk::new(random(0..u64::MAX));
    engine::format(&disk, Some(random(0..u64::MAX)), JOURNAL_BYTES).unwrap();
    Arc::new(disk)
}

impl Machine {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.cluster.states[self.at].lock()
    }

    pub fn node(&self) -> Option<Node> {
        self.state().node.clone()
    }

    pub fn boot(&self) {
        self.state().is_up = true;
        spawn(Some(self.at), self.clone().run_process());
    }

    /// Call it from another machine's task, or from none.
    pub fn crash(&self, downtime: Duration) {
        if !self.stop() {
            return;
        }
        let (mut state, has_lost_power) = (self.state(), !one_in(4));
        trace!("{self:?} stops for {downtime:?}, with {:?}", state.exit);
        for disk in state.disks() {
            assert_eq!(Arc::strong_count(disk), 1, "a store outlives its node's tasks");
            disk.state().restart(has_lost_power);
        }
        if state.exit.take() == Some(Error::Retired) {
            state.disk = formatted_disk();
            self.cluster.note(Event::Takeover, 1);
        }
        let machine = self.clone();
        spawn(None, async move {
            sleep(downtime).await;
            machine.boot();
        });
    }

    /// Returns whether it was up.
    pub fn stop(&self) -> bool {
        let mut state = self.state();
        let (was_up, node) = (std::mem::take(&mut state.is_up), state.node.take());
        state.disks().filter(|_| was_up).for_each(|disk| disk.state().fuse = 0);
        state.sync = Syncing::Ends;
        drop((state, node));
        executor::kill(|place| place == Some(self.at));
        was_up
    }

    /// Call it whenever one of its tasks has run.
    pub fn look_after(&self) {
        let state = self.state();
        let released = state.node.as_ref().map(|node| node.store().released_epoch());
        let has_blown = state.disks().any(|disk| disk.state().fuse == 0)
            || matches!(state.sync, Syncing::Hangs(epoch) if Some(epoch) != released);
        let has_exited = state.exit.is_some();
        drop(state);
        if has_blown {
            self.cluster.count(Fault::CrashInDisk, self.at);
            self.crash(crate::faults::downtime());
        } else if has_exited {
            self.crash(millis(0..200));
        }
    }

    /// For a task that may give the store's threads work.
    pub fn ringing<F: Future>(&self, task: F) -> impl Future<Output = F::Output> + use<F> {
        let (bells, mut task) = (self.state().bells.clone(), Box::pin(task));
        std::future::poll_fn(move |context| {
            bells.iter().for_each(|bell| bell.notify_one());
            task.as_mut().poll(context)
        })
    }

    async fn run_process(self) {
        let (store, options) = match self.open_store() {
            Ok(opened) => opened,
            Err(_) if self.state().disk.state().fuse == 0 => return,
            Err(error) => panic!("{self:?} cannot open its store: {error}"),
        };
        if let Some(mirror) = store.membership().mirror() {
            spawn(Some(self.at), self.clone().flush(store.clone()));
            spawn(Some(self.at), self.clone().keep(store.clone()));
            if self.cluster.plan.sabotage == Some(Sabotage::AnswerEarly) {
                mirror.confirm(u64::MAX);
            }
        }
        let name = format!("{self:?}");
        let settings = Settings {
            last_run_ends: Duration::ZERO,
            card: Card { peer_address: name.clone(), name, ..Card::default() },
            lease: LEASE,
            pulls: 1 + executor::below(3),
            options,
            has_joined: self.state().has_joined,
            charter: Vec::new(),
        };
        let seams = Arc::new(self.clone());
        let exit = loop {
            let seams = (seams.clone() as _, seams.clone() as _, seams.clone() as _);
            match Node::start(store.clone(), settings.clone(), seams).await {
                Ok(node) => break self.run_node(node).await,
                Err(Error::Registry(_) | Error::Refused(_)) => sleep(millis(0..100)).await,
                Err(Error::Foreign) if store.membership().is_blank() => break Error::Foreign,
                Err(Error::Retired) => break Error::Retired,
                Err(error) => panic!("{self:?} cannot start: {error}"),
            }
        };
        self.state().exit = Some(exit);
    }

    async fn run_node(&self, node: Node) -> Error {
        trace!("{self:?} runs store {}", node.id());
        self.state().has_joined = true;
        self.state().node = Some(node.clone());
        spawn(Some(self.at), crate::server::take_catalog(node.clone()));
        node.retired().await;
        Error::Retired
    }

    fn open_store(&self) -> tenon_store::Result<(Store, Options)> {
        let (cluster, plan) = (&self.cluster, &self.cluster.plan);
        let secret = cluster.etcd.lock().map.as_ref().map(|map| map.secret);
        let clock = Arc::new(TimeOfDay { ahead_ms: random(0..SKEW_MS) });
        let mut options = Options::default().clock(clock).lanes(NonZeroUsize::MIN).member(secret);
        options = match plan.is_durable {
            true => (options.simulated(self.state().disk.clone(), SEGMENT_BYTES as usize))
                .memory_bytes(plan.memory_bytes),
            false => options.seed(random(0..u64::MAX)).memory_bytes(256 << 20),
        };
        if let Some(cache_bytes) = plan.cache_bytes.filter(|_| plan.is_durable) {
            options = options.shared_tier(Arc::new(self.clone()), cache_bytes);
        }
        Ok((Store::open(options.clone())?, options))
    }

    async fn flush(self, store: Store) {
        let [bell, _] = self.state().bells.clone();
        let disk = self.state().disk.clone();
        while self.state().sync == Syncing::Ends {
            _ = store.step(Step::Flush);
            bell.notified().await;
            sleep(millis(0..3)).await;
        }
        self.state().sync = Syncing::Hangs(store.released_epoch());
        disk.state().skips = Some(SyncOf::Marker);
        _ = store.step(Step::Flush);
        disk.state().skips = None;
        sleep(millis(0..6)).await;
        disk.state().fuse = 0;
    }

    async fn keep(self, store: Store) {
        let [flusher, bell] = self.state().bells.clone();
        loop {
            bell.notified().await;
            sleep(millis(0..40)).await;
            while store.step(Step::Keep) == Ok(true) || store.step(Step::Upload) == Ok(true) {
                flusher.notify_one();
                sleep(millis(0..3)).await;
            }
        }
    }
}

impl fmt::Debug for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "n{}", self.at)
    }
}

impl World for Machine {
    fn now(&self) -> Duration {
        let state = self.state();
        let is_lying = self.cluster.plan.sabotage == Some(Sabotage::LyingClock);
        now().mul_f64(state.rate) / if is_lying { 8 } else { 1 }
    }

    fn sleep(&self, time: Duration) -> Soon<'_, ()> {
        Box::pin(sleep(time.div_f64(self.state().rate) + Duration::from_micros(1)))
    }

    fn random(&self) -> u64 {
        random(0..u64::MAX)
    }

    fn spawn(&self, _: &'static str, _: Priority, task: Soon<'static, ()>) {
        spawn(Some(self.at), self.ringing(task));
    }

    fn call<'a>(
        &'a self,
        address: &'a str,
        _: Priority,
        message: Message,
        timeout: Duration,
    ) -> Soon<'a, io::Result<Message>> {
        let timeout = timeout.div_f64(self.state().rate) + Duration::from_micros(1);
        Box::pin(self.send(self.cluster.named(address), message, timeout))
    }
}

impl Shelf for Machine {
    fn list(&self) -> Vec<StoreId> {
        self.state().shelf.keys().copied().collect()
    }

    fn open(&self, store: StoreId) -> tenon_store::Result<Arc<dyn Disk>> {
        let (mut state, new) = (self.state(), || SimulatedDisk::new(random(0..u64::MAX)).into());
        let disk = state.shelf.entry(store).or_insert_with(new);
        assert_eq!(Arc::strong_count(disk), 1, "a copy is opened twice");
        Ok(disk.clone())
    }

    fn remove(&self, store: StoreId) -> io::Result<()> {
        trace!("{self:?} deletes its copy of {store}");
        self.state().shelf.remove(&store);
        Ok(())
    }
}

/// It is set anew with each start, so it may come back behind.
#[derive(Debug)]
struct TimeOfDay {
    ahead_ms: u64,
}

impl Clock for TimeOfDay {
    fn now_ms(&self) -> u64 {
        now().as_millis() as u64 + self.ahead_ms
    }
}
