//! What requests saw and did, and whether some order of them explains it.
//!
//! A request is given less time than its client saw it take, which is stricter and keeps the search
//! short: a read from when it reached a node until it ran, and a write only the instant of its commit.
//! One that was never acknowledged has taken effect then, or not at all.

use std::collections::{BTreeMap, BTreeSet};

use porcupine_rs::{Model, Operation};
use tenon_store::TenantId;

use crate::executor::{now, trace};
use crate::keys::{GROUP_KEYS, Group, Value};
use crate::machine::SKEW_MS;

/// What one request has done with the keys of one group.
#[derive(Clone, Debug, Default)]
pub struct Effect {
    pub reads: Vec<(usize, Found)>,
    pub writes: Vec<(usize, Option<Value>)>,
    /// That of the writes. Clearing gives none.
    pub version: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    Absent,
    Version(u64),
    Record(u64, Value),
}

#[derive(Clone, Debug)]
pub struct Event {
    effect: Effect,
    /// No clock was past this when it ran.
    latest_ms: u64,
    is_acknowledged: bool,
}

/// Each key's last version, and its value.
type Keys = [(u64, Option<Value>); GROUP_KEYS];

impl Event {
    fn apply(&self, mut keys: Keys) -> Option<Keys> {
        for &(key, found) in &self.effect.reads {
            let (version, value) = &mut keys[key];
            let is_right = match found {
                // Once it has been seen to expire, it stays absent.
                Found::Absent => value.take().is_none_or(|it| it.expires_at_ms <= self.latest_ms),
                Found::Version(found) => value.is_some() && found == *version,
                Found::Record(found, record) => (found, Some(record)) == (*version, *value),
            };
            is_right.then_some(())?;
        }
        for &(key, value) in &self.effect.writes {
            let version = self
                .effect
                .version
                .map_or(Some(keys[key].0), |new| Some(new).filter(|new| *new > keys[key].0));
            keys[key] = (version?, value);
        }
        Some(keys)
    }
}

#[derive(Clone)]
struct Registers;

impl Model for Registers {
    /// All that the keys may be.
    type State = BTreeSet<Keys>;
    type Op = Event;
    type Metadata = ();

    fn init() -> Self::State {
        [Keys::default()].into()
    }

    fn step(before: &Self::State, event: &Event) -> (bool, Self::State) {
        let unchanged = before.iter().copied().filter(|_| !event.is_acknowledged);
        let after = Self::State::from_iter(
            before.iter().filter_map(|it| event.apply(*it)).chain(unchanged),
        );
        (!after.is_empty(), after)
    }
}

#[derive(Default)]
pub struct History {
    ticks: i64,
    groups: BTreeMap<(TenantId, Group), Vec<Operation<Registers>>>,
}

pub struct Entry((TenantId, Group), usize);

impl History {
    pub fn tick(&mut self) -> i64 {
        self.ticks += 1;
        self.ticks
    }

    pub fn record(&mut self, group: (TenantId, Group), came_at: i64, effect: Effect) -> Entry {
        let (call_time, return_time) = match (effect.writes.is_empty(), effect.version) {
            (true, _) => (came_at, self.tick()),
            (false, Some(_)) => (self.tick(), self.tick()),
            // A clearing has only begun.
            (false, None) => (self.tick(), i64::MAX),
        };
        let latest_ms = now().as_millis() as u64 + SKEW_MS;
        let op = Event { effect, latest_ms, is_acknowledged: false };
        let all = self.groups.entry(group).or_default();
        all.push(Operation { client_id: None, call_time, return_time, op, metadata: None });
        Entry(group, all.len() - 1)
    }

    pub fn acknowledge(&mut self, Entry(group, at): Entry) {
        let (tick, all) = (self.tick(), self.groups.get_mut(&group).unwrap());
        (all[at].return_time, all[at].op.is_acknowledged) = (all[at].return_time.min(tick), true);
        trace!("{group:?} acknowledges number {at}");
    }

    /// Returns how many requests were acknowledged, and how many writes were not.
    pub fn check(&mut self) -> (u64, u64) {
        let (mut known, mut unknown) = (0, 0);
        for (group, all) in &mut self.groups {
            all.retain(|it| it.op.is_acknowledged || !it.op.effect.writes.is_empty());
            if !porcupine_rs::check_operations(all) {
                all.iter()
                    .for_each(|it| trace!("{}..{} {:?}", it.call_time, it.return_time, it.op));
                panic!("the history of {group:?} is not linearizable");
            }
            known += all.iter().filter(|it| it.op.is_acknowledged).count() as u64;
            unknown += all.iter().filter(|it| !it.op.is_acknowledged).count() as u64;
        }
        (known, unknown)
    }
}
