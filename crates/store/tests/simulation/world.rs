//! One seed: lives of the production store, each ended by a crash, held to a model.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::task::{Poll, Waker};

use tenon_store::engine::{self, Abort, Change, Clearing, NEVER, Session, Step, Turn, Txn};
use tenon_store::{Clock, Error, ManualClock, Options, Store, Table, Tenant, TenantId};

use crate::disk::{JOURNAL_BYTES, SimulatedDisk, SimulatedTier, SyncOf};

const SEGMENT_BYTES: usize = 16 << 10;
const KEYS: u16 = 240;
const LIVES: usize = 5;

/// A value is told by its tag and length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Value {
    tag: u32,
    len: usize,
    expires_at_ms: u64,
}

impl Value {
    fn bytes(self) -> Vec<u8> {
        self.tag.to_le_bytes().repeat(self.len / 4)
    }
}

type Model = BTreeMap<u16, Value>;
type Found = Vec<Option<Vec<u8>>>;
type Writes = Vec<(u16, Option<Value>)>;

/// What has happened over all seeds, to show that the simulation reaches it.
#[derive(Debug, Default)]
pub struct Coverage {
    pub commits: u64,
    pub lost_unacknowledged: u64,
    pub crashes_in_recovery: u64,
    pub cold_reads: u64,
    pub full_disks: u64,
    pub stopped_stores: u64,
    pub uploads: u64,
}

impl Coverage {
    pub fn has_reached_all(&self) -> bool {
        let faults = [
            self.lost_unacknowledged,
            self.crashes_in_recovery,
            self.full_disks,
            self.stopped_stores,
        ];
        faults
            .into_iter()
            .chain([self.commits, self.cold_reads, self.uploads])
            .all(|count| count > 10)
    }
}

/// A transaction that is over, but whose outcome may not be shown yet.
struct Unacknowledged {
    epoch: u64,
    writes: Writes,
    /// The latest expiry time that it saw pass.
    lapse_ms: u64,
}

pub struct World<'a> {
    random: fastrand::Rng,
    disk: Arc<SimulatedDisk>,
    tier: Option<Arc<SimulatedTier>>,
    clock: Arc<ManualClock>,
    sessions: [Session; 2],
    /// With every commit, and with those that have been acknowledged.
    model: Model,
    acknowledged: Model,
    pending: Vec<Unacknowledged>,
    acknowledged_lapse_ms: u64,
    removed_tenants: Vec<TenantId>,
    tags: u32,
    coverage: &'a mut Coverage,
}

pub fn run(seed: u64, skips: Option<SyncOf>, coverage: &mut Coverage) {
    let mut random = fastrand::Rng::with_seed(seed);
    let disk = Arc::new(SimulatedDisk::new(random.u64(..)));
    engine::format(&*disk, Some(seed), JOURNAL_BYTES).unwrap();
    disk.state().skips = skips;
    let (model, acknowledged, pending, removed_tenants, clock) = Default::default();
    let (tier, sessions) = (random.bool().then(Arc::default), [0, 1].map(Session::new));
    let mut world = World {
        random,
        disk,
        tier,
        clock,
        sessions,
        model,
        acknowledged,
        pending,
        acknowledged_lapse_ms: 0,
        removed_tenants,
        tags: 0,
        coverage,
    };
    for _ in 0..LIVES {
        let store = world.recover();
        world.live(&store);
        world.crash(store);
    }
    let store = world.recover();
    world.empty(&store);
}

fn apply(model: &mut Model, writes: &Writes) {
    for (key, value) in writes {
        match value {
            Some(value) => model.insert(*key, *value),
            None => model.remove(key),
        };
    }
}

fn present(model: &Model, key: u16, now_ms: u64) -> Option<Vec<u8>> {
    model.get(&key).filter(|value| now_ms < value.expires_at_ms).map(|value| value.bytes())
}

impl World<'_> {
    fn one_in(&mut self, count: u32) -> bool {
        self.random.u32(..count) == 0
    }

    fn open(&mut self) -> Result<Store, Error> {
        let memory_segments = [20, 24, 200][self.random.usize(..3)];
        let options = Options::default()
            .simulated(self.disk.clone(), SEGMENT_BYTES)
            .clock(self.clock.clone());
        let options = options
            .lanes(NonZeroUsize::new(2).unwrap())
            .memory_bytes(memory_segments * SEGMENT_BYTES as u64);
        Store::open(match &self.tier {
            Some(tier) => options.shared_tier(tier.clone(), 4 * SEGMENT_BYTES as u64),
            None => options,
        })
    }

    fn set_tier_down(&self, is_down: bool) {
        self.tier.iter().for_each(|tier| *tier.is_down.lock().unwrap() = is_down);
    }

    /// Opens the store, perhaps after crashes while opening it, and checks what it has.
    fn recover(&mut self) -> Store {
        self.set_tier_down(false);
        while self.one_in(3) {
            self.disk.state().fuse = self.random.u64(..120);
            let opened = self.open();
            assert!(matches!(opened, Ok(_) | Err(Error::Io(_) | Error::DiskFull)), "{opened:?}");
            self.coverage.crashes_in_recovery += u64::from(opened.is_err());
            self.crash(opened);
        }
        let store = self.open().unwrap();
        assert!(store.now_ms() >= self.acknowledged_lapse_ms, "an expired record may return");
        assert!(self.removed_tenants.iter().all(|id| store.tenant(*id).is_none()));
        let keys: Vec<_> = (0..KEYS).collect();
        let read = |keys| self.transact(&store, keys, &Vec::new()).unwrap().0;
        let found: Vec<_> = keys.chunks(20).flat_map(read).collect();

        // Commits ran one at a time, so what is left must be all of them up to some point.
        let (mut pending, now_ms) = (std::mem::take(&mut self.pending).into_iter(), store.now_ms());
        while !keys
            .iter()
            .zip(&found)
            .all(|(key, found)| present(&self.acknowledged, *key, now_ms) == *found)
        {
            let next =
                pending.next().expect("an acknowledged write is lost, or a transaction is partial");
            apply(&mut self.acknowledged, &next.writes);
        }
        self.coverage.lost_unacknowledged +=
            pending.filter(|it| !it.writes.is_empty()).count() as u64;
        // What has expired stays absent from here on, so states that differ only in that are one.
        store.step(Step::Flush).unwrap();
        self.acknowledged.retain(|_, value| now_ms < value.expires_at_ms);
        self.model = self.acknowledged.clone();
        store
    }

    fn crash(&mut self, store: impl Sized) {
        self.disk.state().fuse = 0;
        drop(store);
        let has_lost_power = !self.one_in(4);
        self.disk.state().restart(has_lost_power);
        // The machine's clock may come back behind.
        self.clock.set_ms(self.clock.now_ms().saturating_sub(self.random.u64(..3000)));
    }

    fn live(&mut self, store: &Store) {
        let (fuse, is_failing) = (self.random.u64(..1200), self.one_in(4));
        (self.disk.state().fuse, self.disk.state().fails_one_in) =
            (fuse, if is_failing { 500 } else { u32::MAX });
        for _ in 0..1500 {
            match self.random.u32(..100) {
                _ if self.disk.state().fuse == 0 => return,
                0..72 => self.commit_something(store),
                72..82 => _ = store.step(Step::Flush),
                82..88 => _ = store.step(Step::Keep),
                88..93 => self.coverage.uploads += u64::from(store.step(Step::Upload) == Ok(true)),
                93..97 => self.clock.set_ms(self.clock.now_ms() + self.random.u64(..800)),
                97 => {
                    let is_down = self.one_in(3);
                    self.set_tier_down(is_down);
                }
                98 => {
                    let (is_full, mut state) = (self.random.u32(..3) == 0, self.disk.state());
                    state.capacity_blocks =
                        if is_full { state.reserved_blocks() } else { usize::MAX };
                }
                _ if self.one_in(4) => self.use_a_tenant(store),
                _ if self.one_in(6) => self.clear(store),
                _ if self.one_in(20) => return drop(store.close()),
                _ => {}
            }
            self.acknowledge(store);
        }
    }

    fn acknowledge(&mut self, store: &Store) {
        // A commit that is acknowledged vouches for all before it, whose epochs are no later.
        let is_released = |it: &Unacknowledged| it.epoch <= store.released_epoch();
        let count = self
            .pending
            .iter()
            .rposition(|it| is_released(it) && !it.writes.is_empty())
            .map_or(0, |at| at + 1);
        let lapses = self.pending.iter().filter(|it| is_released(it)).map(|it| it.lapse_ms);
        self.acknowledged_lapse_ms = lapses.fold(self.acknowledged_lapse_ms, u64::max);
        self.pending.drain(..count).for_each(|done| apply(&mut self.acknowledged, &done.writes));
    }

    fn commit_something(&mut self, store: &Store) {
        let key = |random: &mut fastrand::Rng| {
            if random.bool() { random.u16(..12) } else { random.u16(..KEYS) }
        };
        let reads: Vec<_> = (0..self.random.u8(..3)).map(|_| key(&mut self.random)).collect();
        let mut writes = Writes::new();
        for _ in 0..self.random.u8(..5) {
            self.tags += 1;
            let len = if self.one_in(40) {
                self.random.usize(500..5000)
            } else {
                self.random.usize(1..450)
            } * 4;
            let expires_at_ms =
                if self.one_in(5) { store.now_ms() + self.random.u64(1..4000) } else { NEVER };
            let value = (!self.one_in(5)).then_some(Value { tag: self.tags, len, expires_at_ms });
            writes.push((key(&mut self.random), value));
        }
        match self.transact(store, &reads, &writes) {
            Ok((found, epoch)) => {
                let now_ms = store.now_ms();
                assert!(reads.iter().zip(&found).all(|(key, found)| present(
                    &self.model,
                    *key,
                    now_ms
                ) == *found));
                let expiries =
                    reads.iter().filter_map(|key| Some(self.model.get(key)?.expires_at_ms));
                let lapse_ms = expiries.filter(|at_ms| *at_ms <= now_ms).max().unwrap_or(0);
                // A read whose result may be shown at once shows only what is durable.
                if writes.is_empty() && epoch <= store.released_epoch() {
                    self.acknowledge(store);
                    assert!(reads.iter().zip(&found).all(|(key, found)| {
                        found.is_none() || present(&self.acknowledged, *key, now_ms) == *found
                    }));
                }
                apply(&mut self.model, &writes);
                self.coverage.commits += 1;
                self.pending.push(Unacknowledged { epoch, writes, lapse_ms });
            }
            Err(Error::DiskFull) => self.coverage.full_disks += 1,
            Err(Error::Stopped(_)) => self.coverage.stopped_stores += 1,
            Err(Error::Io(_) | Error::Full) => {}
            Err(error) => panic!("{error}"),
        }
    }

    /// Returns what it read, and the epoch that its outcome waits for.
    fn transact(
        &mut self,
        store: &Store,
        reads: &[u16],
        writes: &Writes,
    ) -> Result<(Found, u64), Error> {
        let (mut txn, session) = (Txn::default(), &self.sessions[self.random.usize(..2)]);
        for _ in 0..1000 {
            if txn.begin(store, Waker::noop()).is_pending() {
                _ = store.step(Step::Keep);
                continue;
            }
            let turn = session.turn();
            let found = attempt(&mut txn, store, (reads, writes), &turn)?;
            self.coverage.cold_reads += u64::from(txn.memory_bytes() > 1000 && writes.is_empty());
            match txn.commit(store, &turn) {
                Ok(_) => return Ok((found, turn.take_seen_epoch())),
                Err(Abort::Failed(error)) => return Err(error),
                Err(Abort::Retry) => {}
            }
        }
        panic!("a transaction makes no progress");
    }

    /// The store's threads go on between the steps, and the power may fail in any of them.
    fn clear(&mut self, store: &Store) {
        let (mut clearing, mut epoch) = (Clearing::new(store, Table::DEFAULT..=Table::DEFAULT), 0);
        loop {
            let turn = self.sessions[0].turn();
            let Poll::Ready(Ok(has_more)) = clearing.step(&turn, Waker::noop()) else { return };
            epoch = epoch.max(turn.take_seen_epoch());
            drop(turn);
            if !has_more {
                break;
            }
            _ = store.step([Step::Flush, Step::Keep][self.random.usize(..2)]);
        }
        self.model.clear();
        let writes = (0..KEYS).map(|key| (key, None)).collect();
        self.pending.push(Unacknowledged { epoch, writes, lapse_ms: 0 });
    }

    /// A tenant that has been removed never returns, and its id is not given again.
    fn use_a_tenant(&mut self, store: &Store) {
        let Ok(tenant) = store.create_tenant() else { return };
        assert!(!self.removed_tenants.contains(&tenant.id()));
        let change =
            Change::put(tenant.key(Table::DEFAULT, &[0, 0]).unwrap(), &[1; 1000], NEVER).unwrap();
        _ = tenant.write(&change, None, &self.sessions[0].turn());
        self.removed_tenants.extend(store.remove_tenant(tenant.id()).map(|()| tenant.id()));
    }

    /// With the faults over, deleting everything gives the space back on every tier.
    fn empty(&mut self, store: &Store) {
        self.disk.state().capacity_blocks = usize::MAX;
        for key in 0..KEYS {
            self.transact(store, &[], &vec![(key, None)]).unwrap();
        }
        for step in [Step::Flush, Step::Keep, Step::Upload].repeat(80) {
            _ = store.step(step);
        }
        let uploaded = self
            .tier
            .iter()
            .flat_map(|tier| Vec::from_iter(tier.objects.lock().unwrap().values().map(Vec::len)));
        let (local, uploaded) =
            (self.disk.state().reserved_blocks() * 4096, uploaded.sum::<usize>());
        assert!(
            local < 40 * SEGMENT_BYTES && uploaded < 16 * SEGMENT_BYTES,
            "{local} and {uploaded} bytes are left"
        );
    }
}

fn attempt(
    txn: &mut Txn,
    tenant: &Tenant,
    (reads, writes): (&[u16], &Writes),
    turn: &Turn,
) -> Result<Found, Error> {
    let mut found = Vec::new();
    for key in reads.iter().map(|key| key.to_le_bytes()) {
        let key = tenant.key(Table::DEFAULT, &key)?;
        txn.get(tenant, &key, turn, |seen| found.push(seen.map(|seen| seen.value().to_vec())))?;
    }
    for (key, value) in writes {
        let (key, bytes) = (key.to_le_bytes(), value.map(Value::bytes).unwrap_or_default());
        let key = tenant.key(Table::DEFAULT, &key)?;
        txn.write(&value.map_or(Ok(Change::delete(key)), |value| {
            Change::put(key, &bytes, value.expires_at_ms)
        })?);
    }
    Ok(found)
}
