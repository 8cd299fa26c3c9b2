//! Sends requests where a map says, which may be stale.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tenon_cluster::{Map, StoreId};
use tenon_slot::{Slot, Slots};
use tenon_store::engine::NEVER;
use tenon_store::{Cursor, TenantId, Version};

use crate::cluster::Cluster;
use crate::coverage::Event;
use crate::executor::{below, millis, now, one_in, pick, random, run_at, sleep, within};
use crate::history::Found;
use crate::keys::{GROUP_KEYS, Group, Value};
use crate::server::{Answer, Command, Step, serve};

pub struct Client {
    cluster: Arc<Cluster>,
    map: Arc<Map>,
    /// Whether it stays with its map for as long as any node answers by that.
    is_stubborn: bool,
}

impl Client {
    pub fn new(cluster: &Arc<Cluster>, is_stubborn: bool) -> Self {
        Self { cluster: cluster.clone(), map: cluster.map().unwrap(), is_stubborn }
    }

    pub async fn work(mut self) {
        while !self.cluster.is_calm() {
            sleep(millis(0..100)).await;
            self.act().await;
        }
    }

    pub async fn act(&mut self) {
        let tenant = *pick(self.map.tenants.keys()).unwrap();
        self.act_on(tenant).await;
    }

    pub async fn act_on(&mut self, tenant: TenantId) {
        let group = pick(Group::all()).unwrap();
        let command = match below(60) {
            0 => Command::Clear,
            1 if self.cluster.loaded.lock().contains(&tenant) => {
                return drop(self.scan(tenant).await);
            }
            2..20 => {
                let steps = (0..GROUP_KEYS).flat_map(|at| {
                    let step = self.step(tenant, group, at);
                    let read = (matches!(step, Step::Write(..)) && one_in(2)).then_some(Step::Get);
                    read.into_iter().chain([step]).map(move |step| (at, step))
                });
                Command::Run(group, steps.collect())
            }
            _ => {
                let at = below(GROUP_KEYS);
                Command::Run(group, vec![(at, self.step(tenant, group, at))])
            }
        };
        self.send(tenant, group.slot(), command).await;
    }

    fn step(&self, tenant: TenantId, group: Group, at: usize) -> Step {
        let is_brief = one_in(6);
        let value = Value {
            number: self.cluster.history.lock().tick() * 1000,
            expires_at_ms: if is_brief {
                now().as_millis() as u64 + random(0..1500)
            } else {
                NEVER
            },
        };
        let version = self.cluster.versions.lock().get(&(tenant, group, at)).copied();
        match below(20) {
            _ if self.is_stubborn && !one_in(4) => Step::Get,
            0..10 => Step::Get,
            10..14 => Step::Write(Some(value), None),
            14..16 => Step::Write(None, None),
            16..18 => Step::Write(Some(value), Some(version.unwrap_or_default())),
            _ => Step::Increment,
        }
    }

    /// Asks the owner of `slot` once. With no answer the outcome is unknown.
    pub async fn send(&mut self, tenant: TenantId, slot: Slot, command: Command) -> Option<Answer> {
        let member = &self.map.members[&self.holder(tenant, slot)?.0];
        let (machine, view) = (self.cluster.named(&member.card.name), member.view);
        let answer = run_at(None, async move {
            sleep(millis(0..2)).await;
            let route = (tenant, Some(view).filter(|_| one_in(2)));
            let work = machine.ringing(serve((machine.clone(), machine.node()?), route, command));
            run_at(Some(machine.at), work).await?
        });
        let patience = Duration::from_millis(if self.cluster.is_calm() { 2000 } else { 200 });
        let answer = within(patience, answer).await.flatten();
        if answer.is_none() && (!self.is_stubborn || one_in(6)) {
            let node = pick(self.cluster.machines().filter_map(|it| it.node()));
            let map = node.map(|it| it.map()).filter(|it| it.revision > self.map.revision);
            self.map = map.unwrap_or(self.map.clone());
        }
        for (group, effect) in answer.iter().flat_map(|it| &it.effects) {
            let read = effect.reads.iter().map(|(at, found)| match found {
                Found::Absent => (at, 0),
                Found::Version(version) | Found::Record(version, _) => (at, *version),
            });
            let written =
                effect.writes.iter().map(|(at, it)| (at, it.and(effect.version).unwrap_or(0)));
            let versions = read.chain(written).map(|(at, it)| ((tenant, *group, *at), Version(it)));
            self.cluster.versions.lock().extend(versions);
        }
        answer
    }

    /// Sends `command` until it is answered.
    pub async fn insist(&mut self, tenant: TenantId, group: Group, command: Command) -> Answer {
        for _ in 0..100 {
            match self.send(tenant, group.slot(), command.clone()).await {
                Some(answer) => return answer,
                None => sleep(millis(0..100)).await,
            }
        }
        panic!("no progress: {tenant:?} does not answer {command:?}");
    }

    /// The owner of `slot`, with all that it owns.
    fn holder(&self, tenant: TenantId, slot: Slot) -> Option<(StoreId, Slots)> {
        let placement = self.map.tenants.get(&tenant)?;
        let owner = placement.holdings.iter().find(|it| it.slots.contains(slot))?.owner;
        Some((owner, placement.slots_of(owner)))
    }

    /// Sends `command` for each part of a tenant, page by page, until all have answered. Gives
    /// nothing if the tenant is deleted.
    async fn send_everywhere(
        &mut self,
        tenant: TenantId,
        command: impl Fn(Slots, Cursor) -> Command,
    ) -> Option<Vec<Answer>> {
        let (mut due, mut answers) = (vec![(Slots::all(), Cursor::START)], Vec::new());
        while let Some((slots, cursor)) = due.pop() {
            self.cluster.map()?.tenants.get(&tenant)?;
            let Some(first) = slots.iter().next() else { continue };
            let part = &slots & &self.holder(tenant, first)?.1;
            match self.send(tenant, first, command(part.clone(), cursor)).await {
                Some(answer) => {
                    due.push((&slots - &part, cursor));
                    due.extend(answer.next.map(|next| (part, next)));
                    answers.push(answer);
                }
                None => {
                    due.push((slots, cursor));
                    sleep(millis(0..100)).await;
                }
            }
        }
        Some(answers)
    }

    pub async fn load(mut self, tenant: TenantId) {
        if self.send_everywhere(tenant, |slots, _| Command::Load(slots)).await.is_some() {
            self.cluster.loaded.lock().insert(tenant);
        }
    }

    /// Checks that the ballast comes exactly once, and returns the other records.
    pub async fn scan(&mut self, tenant: TenantId) -> Option<BTreeMap<(Group, usize), Found>> {
        let revision = self.cluster.map()?.moved_at;
        let answers = self.send_everywhere(tenant, Command::Scan).await?;
        let mut ballast = Vec::from_iter(answers.iter().flat_map(|it| it.ballast.iter().copied()));
        ballast.sort_unstable();
        let all = Vec::from_iter(0..self.cluster.plan.ballast);
        assert!(ballast == all, "a scan of {tenant:?} has lost or repeated a key: {ballast:?}");
        let has_moved = revision != self.cluster.map()?.moved_at;
        self.cluster.note(Event::ScanAcrossMove, has_moved.into());
        let effects = answers.iter().flat_map(|it| &it.effects);
        Some(effects.map(|(group, it)| ((*group, it.reads[0].0), it.reads[0].1)).collect())
    }
}
