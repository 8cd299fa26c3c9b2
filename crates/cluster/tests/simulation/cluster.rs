//! One seed: a cluster is founded, used and plagued, and then left alone and examined.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_lite::future::{block_on, poll_once};
use parking_lot::Mutex;
use tenon_cluster::Map;
use tenon_store::{Options, Store, TenantId, Version};

use crate::client::Client;
use crate::coverage::{Coverage, Event};
use crate::disk::SimulatedTier;
use crate::etcd::Etcd;
use crate::executor::{self, below, millis, now, one_in, run_at, sleep, spawn, trace};
use crate::faults::{Fault, Faults};
use crate::history::History;
use crate::keys::Group;
use crate::machine::{Machine, SEGMENT_BYTES, State};
use crate::network::Network;
use crate::operator::Order;
use crate::phases::Part;

pub const LEASE: Duration = Duration::from_secs(1);
/// Whatever takes longer has stopped for good.
const LONGEST_RUN: Duration = Duration::from_secs(200);

/// A part of the fencing that the simulated server or machine leaves out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    IgnoreView,
    /// It shows an eighth of the time that passes.
    LyingClock,
    /// Before the backup has the epoch.
    AnswerEarly,
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub machines: usize,
    pub tenants: usize,
    pub is_durable: bool,
    pub has_faults: bool,
    pub memory_bytes: u64,
    /// With none there is no shared tier.
    pub cache_bytes: Option<u64>,
    /// How many such records a tenant has.
    pub ballast: u16,
    pub value_bytes: usize,
    /// The longest pauses between an operator's orders, and between faults.
    pub order_pause_ms: u64,
    pub fault_pause_ms: u64,
    /// How long a change of the map mostly takes at most to be noticed.
    pub watch_ms: u64,
    /// For how many leases the faults go on.
    pub leases: u32,
    pub only_trap: Option<(Part, Fault)>,
    pub sabotage: Option<Sabotage>,
}

impl Plan {
    fn choose() -> Self {
        let (ballast, value_bytes) = [(10, 600), (60, 1200), (150, 300), (300, 100)][below(4)];
        Self {
            machines: [2, 3, 3, 3, 4, 5][below(6)],
            tenants: 2 + below(2),
            is_durable: !one_in(10),
            has_faults: true,
            memory_bytes: [14, 18, 60][below(3)] * SEGMENT_BYTES,
            cache_bytes: (!one_in(4)).then(|| [0, 4, 40][below(3)] * SEGMENT_BYTES),
            ballast,
            value_bytes,
            order_pause_ms: [300, 600, 1200][below(3)],
            fault_pause_ms: [400, 1000, 2000][below(3)],
            watch_ms: 3,
            leases: 7,
            only_trap: None,
            sabotage: None,
        }
    }
}

pub struct Cluster {
    pub plan: Plan,
    pub states: Vec<Mutex<State>>,
    pub etcd: Mutex<Etcd>,
    pub network: Mutex<Network>,
    pub tier: SimulatedTier,
    /// The objects that stores wrote after they were taken over. Nobody knows of them to delete them.
    pub late_uploads: Mutex<BTreeSet<String>>,
    pub faults: Mutex<Faults>,
    pub history: Mutex<History>,
    /// The versions that clients have last seen, and the tenants that have their ballast.
    pub versions: Mutex<BTreeMap<(TenantId, Group, usize), Version>>,
    pub loaded: Mutex<BTreeSet<TenantId>>,
    pub coverage: Mutex<Coverage>,
    is_calm: AtomicBool,
}

/// Returns a digest of all that has happened, or what has gone wrong.
pub fn run(
    seed: u64,
    adjust: impl FnOnce(&mut Plan) + Send,
    coverage: &mut Coverage,
) -> Result<u64, String> {
    // When memory is freed depends on the turns of all threads, and on how many this one has taken.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _alone = ONE_AT_A_TIME.lock();
    let run = || {
        let idle = Store::open(Options::default().memory_bytes(16 << 20)).unwrap();
        (0..8).for_each(|_| idle.clean());
        executor::begin(seed);
        let mut plan = Plan::choose();
        adjust(&mut plan);
        let cluster = Cluster::new(plan);
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| cluster.drive()));
        cluster.machines().for_each(|machine| _ = machine.stop());
        executor::kill(|_| true);
        coverage.add(&cluster.coverage.lock());
        outcome.map(|()| executor::digest()).map_err(|panic| {
            let text = panic.downcast_ref::<&str>().map(|it| it.to_string());
            text.or(panic.downcast_ref().cloned()).unwrap_or_default()
        })
    };
    std::thread::scope(|scope| scope.spawn(run).join().unwrap())
}

impl Cluster {
    fn new(plan: Plan) -> Arc<Self> {
        trace!("{plan:?}");
        Arc::new(Self {
            plan,
            states: (0..plan.machines).map(|_| State::new()).collect(),
            etcd: Mutex::default(),
            network: Mutex::default(),
            tier: SimulatedTier::default(),
            late_uploads: Mutex::default(),
            faults: Mutex::default(),
            history: Mutex::default(),
            versions: Mutex::default(),
            loaded: Mutex::default(),
            coverage: Mutex::default(),
            is_calm: false.into(),
        })
    }

    fn drive(self: &Arc<Self>) {
        let mut end = Box::pin(run_at(None, self.clone().live()));
        let mut instant = (now(), 0);
        while block_on(poll_once(&mut end)).is_none() {
            if let Some(machine) = executor::step().map(|at| self.machine(at)) {
                machine.look_after();
                self.spring_trap(&machine);
            }
            instant = (now(), if now() == instant.0 { instant.1 + 1 } else { 0 });
            assert!(instant.1 < 100_000 && now() < LONGEST_RUN, "the run does not end");
        }
        let (known, unknown) = self.history.lock().check();
        self.note(Event::Acknowledged, known);
        self.note(Event::UnknownOutcome, unknown);
        self.note(Event::Seed, 1);
    }

    async fn live(self: Arc<Self>) {
        // A node with no disk loses its records with its lease.
        if self.plan.is_durable {
            spawn(None, self.clone().end_leases());
        }
        for machine in self.machines() {
            machine.boot();
            sleep(millis(0..20)).await;
        }
        while self.machines().any(|it| it.node().is_none()) {
            sleep(millis(10..20)).await;
        }
        while self.map().unwrap().tenants.len() < self.plan.tenants {
            self.give(Order::AddTenant { is_spread: !one_in(4) }).await;
        }
        spawn(None, self.clone().load_tenants());
        spawn(None, self.clone().operate());
        (0..4).for_each(|at| spawn(None, Client::new(&self, at % 2 == 0).work()));
        if self.plan.has_faults {
            self.network.lock().mishaps_one_in = [None, Some(1000), Some(100)][below(3)];
            executor::stall([None, Some(2000), Some(200)][below(3)]);
            spawn(None, self.clone().cause_faults());
        }
        sleep(self.plan.leases * LEASE).await;

        trace!("the faults end");
        self.is_calm.store(true, Relaxed);
        self.end_faults();
        // What has been set off runs its course.
        sleep(3 * LEASE).await;
        self.examine().await;
        if self.plan.is_durable && one_in(2) {
            trace!("some machines stop, perhaps all");
            self.machines().filter(|_| !one_in(3)).for_each(|it| it.crash(millis(0..2500)));
            self.examine().await;
        }
    }

    pub fn is_calm(&self) -> bool {
        self.is_calm.load(Relaxed)
    }

    /// As etcd has it.
    pub fn map(&self) -> Option<Arc<Map>> {
        self.etcd.lock().map.clone()
    }

    pub fn machine(self: &Arc<Self>, at: usize) -> Machine {
        Machine { cluster: self.clone(), at }
    }

    pub fn machines(self: &Arc<Self>) -> impl Iterator<Item = Machine> {
        (0..self.plan.machines).map(|at| self.machine(at))
    }

    pub fn named(self: &Arc<Self>, name: &str) -> Machine {
        self.machine(Self::number_of(name))
    }

    pub fn number_of(name: &str) -> usize {
        name[1..].parse().unwrap()
    }

    pub fn note(&self, event: Event, count: u64) {
        self.coverage.lock().note(event, count);
    }
}
