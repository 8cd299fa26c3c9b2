//! The server's part: it runs a request on a node's store, and holds the answer until it is durable.

use std::future::poll_fn;

use tenon_cluster::Node;
use tenon_slot::{Slot, Slots};
use tenon_store::engine::{Abort, Change, Clearing, NEVER, Turn, Txn, with_turn};
use tenon_store::{Cursor, Error, Tenant, TenantId, Version};

use crate::cluster::Sabotage;
use crate::coverage::Event;
use crate::executor::{below, millis, one_in, sleep, trace};
use crate::history::{Effect, Entry, Found};
use crate::keys::{BALLAST, GROUP_KEYS, Group, SCRATCH, Value, ballast_key, padded};
use crate::machine::Machine;

#[derive(Clone, Debug)]
pub enum Command {
    /// One transaction, which reads no key after it has written it.
    Run(Group, Vec<(usize, Step)>),
    /// Writes the ballast of some slots.
    Load(Slots),
    /// One page of all tables.
    Scan(Slots, Cursor),
    Clear,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Get,
    /// A put or a delete, perhaps only of a record with some version.
    Write(Option<Value>, Option<Version>),
    Increment,
}

#[derive(Default)]
pub struct Answer {
    pub effects: Vec<(Group, Effect)>,
    pub ballast: Vec<u16>,
    pub next: Option<Cursor>,
}

struct Request {
    machine: Machine,
    node: Node,
    tenant: Tenant,
    came_at: i64,
    /// What the answer waits for.
    epoch: u64,
    answer: Answer,
    entries: Vec<Entry>,
}

/// With no `view` it is as through the Redis door, where only the store tells what has moved.
pub async fn serve(
    (machine, node): (Machine, Node),
    (tenant, view): (TenantId, Option<u32>),
    command: Command,
) -> Option<Answer> {
    let cluster = machine.cluster.clone();
    let came_at = cluster.history.lock().tick();
    if cluster.plan.sabotage != Some(Sabotage::IgnoreView) {
        node.view().filter(|own| view.is_none_or(|view| view == *own))?;
    }
    if cluster.pauses_after_view(machine.at) || one_in(8) {
        sleep(millis(0..3)).await;
    }
    let (tenant, (answer, entries)) = (node.store().tenant(tenant)?, Default::default());
    let mut request = Request { machine, node, tenant, came_at, epoch: 0, answer, entries };
    let outcome = match &command {
        Command::Run(group, steps) => request.run(*group, steps).await,
        Command::Load(slots) => request.load(slots).await,
        Command::Scan(slots, cursor) => request.scan(slots, *cursor).await,
        Command::Clear => request.clear().await,
    };
    if let Err(error) = outcome {
        trace!("{:?} fails {command:?}: {error}", request.machine);
        let is_member = cluster.map()?.nodes().any(|(store, _)| store == request.node.id());
        assert!(!is_member || !matches!(error, Error::Damaged(_)), "{error}");
        return None;
    }
    let Request { tenant, epoch, answer, entries, .. } = request;
    poll_fn(|context| tenant.poll_released(epoch, context.waker())).await.ok()?;
    entries.into_iter().for_each(|entry| cluster.history.lock().acknowledge(entry));
    Some(answer)
}

impl Request {
    fn record(&mut self, group: Group, effect: Effect) {
        let (name, history) = ((self.tenant.id(), group), &self.machine.cluster.history);
        trace!("{:?} has run {name:?} {effect:?}", self.machine);
        self.entries.push(history.lock().record(name, self.came_at, effect.clone()));
        self.answer.effects.push((group, effect));
    }

    fn in_turn<T>(&mut self, work: impl FnOnce(&Tenant, &Turn) -> T) -> T {
        with_turn(|turn| {
            let value = work(&self.tenant, turn);
            self.epoch = self.epoch.max(turn.take_seen_epoch());
            value
        })
    }

    /// Runs `parts` calls of `work` as a transaction, with pauses between them, until that ends.
    async fn transact<T: Default>(
        &mut self,
        parts: usize,
        work: impl Fn(usize, &mut T, &mut Txn, &Tenant, &Turn) -> Result<(), Error>,
    ) -> Result<(T, Result<Version, Error>), Error> {
        let mut txn = Txn::default();
        for attempt in 1.. {
            poll_fn(|context| txn.begin(&self.tenant, context.waker())).await;
            let (mut value, mut outcome) = (T::default(), Ok(()));
            for part in 0..parts {
                outcome = outcome.and_then(|()| {
                    self.in_turn(|tenant, turn| work(part, &mut value, &mut txn, tenant, turn))
                });
                if one_in(6) {
                    sleep(millis(0..15)).await;
                }
            }
            match self.in_turn(|tenant, turn| match outcome {
                Ok(()) => txn.commit(tenant, turn).map(Ok),
                Err(error) => txn.abort(tenant, turn).map(|()| Err(error)),
            }) {
                Ok(outcome) => return Ok((value, outcome)),
                Err(Abort::Failed(error)) => return Err(error),
                Err(Abort::Retry) => assert!(attempt < 2000, "a transaction makes no progress"),
            }
            // What follows a later conflict goes by the real clock.
            if attempt % 2 == 0 {
                txn = Txn::default();
                sleep(millis(0..attempt.min(50))).await;
            }
        }
        unreachable!("the attempts do not end")
    }

    async fn run(&mut self, group: Group, steps: &[(usize, Step)]) -> Result<(), Error> {
        let zeros = self.machine.cluster.plan.value_bytes;
        let zeros = if one_in(30) { 5000 } else { below(2 * zeros) };
        let mut effect = Effect::default();
        let alone = match steps {
            [step] => {
                self.in_turn(|it, turn| run_alone(it, group, *step, zeros, &mut effect, turn))
            }
            _ => Err(Abort::Retry),
        };
        let (mut effect, outcome) = match alone {
            Ok(version) => (effect, Ok(version)),
            Err(Abort::Failed(error)) => (effect, Err(error)),
            Err(Abort::Retry) => {
                self.transact(steps.len(), |at, effect, txn, tenant, turn| {
                    run_step((txn, tenant), group, steps[at], zeros, effect, turn)
                })
                .await?
            }
        };
        match outcome {
            Ok(version) => effect.version = Some(version.0),
            // The last read was the condition.
            Err(Error::VersionMismatch(version)) => {
                effect.reads.last_mut().unwrap().1 = with_version(version);
                effect.writes.clear();
            }
            Err(error) => return Err(error),
        }
        self.record(group, effect);
        Ok(())
    }

    async fn load(&mut self, slots: &Slots) -> Result<(), Error> {
        let plan = self.machine.cluster.plan;
        for number in (0..plan.ballast).filter(|it| slots.contains(Slot::of(&ballast_key(*it)))) {
            let (key, value) = (ballast_key(number), padded(number.into(), plan.value_bytes));
            let put = |tenant: &Tenant, txn: Option<&mut Txn>, turn: &Turn| {
                let change =
                    Change::put(tenant.key(BALLAST, &key).unwrap(), &value, NEVER).unwrap();
                txn.map_or_else(
                    || tenant.write(&change, None, turn).is_ok(),
                    |txn| {
                        txn.write(&change);
                        true
                    },
                )
            };
            if !self.in_turn(|tenant, turn| put(tenant, None, turn)) {
                let work = |_, done: &mut bool, txn: &mut Txn, tenant: &Tenant, turn: &Turn| {
                    *done = put(tenant, Some(txn), turn);
                    Ok(())
                };
                self.transact(1, work).await?.1?;
            }
        }
        Ok(())
    }

    async fn scan(&mut self, slots: &Slots, cursor: Cursor) -> Result<(), Error> {
        let limit = [8, 40, 1000][below(3)];
        let work = |_, page: &mut _, txn: &mut Txn, tenant: &Tenant, turn: &Turn| {
            let scanned = txn.scan_slots(tenant, (None, Some(slots)), cursor, limit, turn);
            let records = scanned.records.iter().map(|it| {
                let value = Value::read(it, it.expires_at().unwrap_or(NEVER));
                (it.table(), it.key().to_vec(), it.version(), value)
            });
            *page = (records.collect::<Vec<_>>(), scanned.next);
            scanned.failures.into_iter().next().map_or(Ok(()), Err)
        };
        let ((records, next), outcome) = self.transact(1, work).await?;
        outcome?;
        self.answer.next = next;
        for (table, key, version, value) in records {
            assert!(slots.contains(Slot::of(&key)), "a scan shows a slot that was not asked for");
            if table == BALLAST {
                assert_eq!(key, ballast_key(value.number as u16));
                self.answer.ballast.push(value.number as u16);
            } else {
                let (group, at) = Group::of(&key);
                let reads = vec![(at, Found::Record(version.0, value))];
                self.record(group, Effect { reads, ..Effect::default() });
            }
        }
        Ok(())
    }

    /// It takes in the slots that the node serves when it begins to remove records.
    async fn clear(&mut self) -> Result<(), Error> {
        let (mut clearing, mut has_begun) = (Clearing::new(&self.tenant, SCRATCH..=SCRATCH), false);
        loop {
            let has_more =
                poll_fn(|context| self.in_turn(|_, turn| clearing.step(turn, context.waker())));
            let has_more = has_more.await?;
            if (clearing.has_begun() || !has_more) && !std::mem::replace(&mut has_begun, true) {
                let placement = self.node.map().tenants[&self.tenant.id()].clone();
                let slots = placement.slots_where(|it| it.is_served_by(self.node.id()));
                let writes = Vec::from_iter((0..GROUP_KEYS).map(|at| (at, None)));
                for group in
                    Group::all().filter(|it| it.table() == SCRATCH && slots.contains(it.slot()))
                {
                    self.record(group, Effect { writes: writes.clone(), ..Effect::default() });
                }
            }
            if !has_more {
                self.machine.cluster.note(Event::TableCleared, 1);
                return Ok(());
            }
            sleep(millis(0..8)).await;
        }
    }
}

fn with_version(version: Version) -> Found {
    if version == Version::ABSENT { Found::Absent } else { Found::Version(version.0) }
}

fn found(parts: Option<(&[u8], u64, Version)>) -> Found {
    parts.map_or(Found::Absent, |(bytes, at_ms, it)| Found::Record(it.0, Value::read(bytes, at_ms)))
}

/// Notes a write in `effect`, and has `write` make it.
fn write<T>(
    key: tenon_store::engine::Key,
    (at, value, if_version): (usize, Option<Value>, Option<Version>),
    zeros: usize,
    effect: &mut Effect,
    write: impl FnOnce(&Change) -> T,
) -> T {
    effect.reads.extend(if_version.map(|version| (at, with_version(version))));
    effect.writes.push((at, value));
    match value {
        Some(it) => write(&Change::put(key, &padded(it.number, zeros), it.expires_at_ms).unwrap()),
        None => write(&Change::delete(key)),
    }
}

fn run_alone(
    tenant: &Tenant,
    group: Group,
    (at, step): (usize, Step),
    zeros: usize,
    effect: &mut Effect,
    turn: &Turn,
) -> Result<Version, Abort> {
    let key = group.key(at);
    let key = tenant.key(group.table(), &key)?;
    match step {
        Step::Get => {
            let record = tenant.read(&key, turn)?;
            let parts = record.map(|it| (it.value(), it.expires_at_ms(), it.version()));
            effect.reads.push((at, found(parts)));
            Ok(Version::ABSENT)
        }
        Step::Write(value, if_version) => {
            write(key, (at, value, if_version), zeros, effect, |it| {
                tenant.write(it, if_version, turn)
            })
        }
        Step::Increment => Err(Abort::Retry),
    }
}

fn run_step(
    (txn, tenant): (&mut Txn, &Tenant),
    group: Group,
    (at, step): (usize, Step),
    zeros: usize,
    effect: &mut Effect,
    turn: &Turn,
) -> Result<(), Error> {
    let key = group.key(at);
    let key = tenant.key(group.table(), &key)?;
    if let Step::Write(value, if_version) = step {
        return write(key, (at, value, if_version), zeros, effect, |change| {
            txn.write_if(tenant, change, if_version, turn)
        });
    }
    let mut expires_at_ms = NEVER;
    txn.get(tenant, &key, turn, |seen| {
        expires_at_ms = seen.as_ref().map_or(NEVER, |it| it.parts().1);
        effect.reads.push((at, found(seen.as_ref().map(|it| it.parts()))));
    })?;
    if let Step::Increment = step {
        let number = txn.increment(tenant, &key, 1, turn)?;
        effect.writes.push((at, Some(Value { number, expires_at_ms })));
    }
    Ok(())
}

/// A new owner of the catalog says when it has copied that from its source.
pub async fn take_catalog(node: Node) {
    loop {
        let is_due = |map: &tenon_cluster::Map| {
            map.catalog.owner == node.id() && map.catalog.source.is_some()
        };
        let catalog = node.map_where(is_due).await.catalog;
        sleep(millis(0..200)).await;
        let clear = |map: &mut tenon_cluster::Map| match map.catalog == catalog {
            true => Ok(map.catalog.source.take()),
            false => Err(tenon_cluster::Error::Refused("it has moved on".into())),
        };
        _ = node.change(clear).await;
    }
}
