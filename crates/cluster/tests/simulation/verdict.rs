//! Once the faults are over: all that was begun ends, every key reads, and nothing is left lying about.

use std::collections::BTreeSet;
use std::sync::Arc;

use tenon_cluster::{Map, Member};
use tenon_slot::Slot;
use tenon_store::engine::with_turn;
use tenon_store::{Table, TenantId};

use crate::client::Client;
use crate::cluster::{Cluster, LEASE};
use crate::etcd::describe;
use crate::executor::{millis, now, sleep};
use crate::history::Found;
use crate::keys::{BALLAST, GROUP_KEYS, Group, SCRATCH, ballast_key};
use crate::machine::Machine;
use crate::server::{Command, Step};

/// How many leases a cluster gets to come to rest.
const LEASES: u32 = 40;

macro_rules! require {
    ($holds:expr, $($why:tt)*) => {
        if !$holds {
            return Err(format!($($why)*));
        }
    };
}

impl Cluster {
    pub async fn examine(self: &Arc<Self>) {
        self.settle().await;
        for tenant in self.map().unwrap().tenants.keys() {
            self.read_all(*tenant).await;
        }
    }

    async fn settle(self: &Arc<Self>) {
        let deadline = now() + LEASES * LEASE;
        while let Err(unrest) = self.check_is_at_rest() {
            if now() > deadline {
                let progress =
                    Vec::from_iter(self.machines().map(|it| Some(it.node()?.progress())));
                panic!("no progress: {unrest}\n{}\n{progress:?}", describe(&self.map().unwrap()));
            }
            sleep(millis(100..200)).await;
        }
    }

    fn check_is_at_rest(self: &Arc<Self>) -> Result<(), String> {
        let map = self.map().unwrap();
        require!(map.members.values().all(Member::is_live), "a member is down or taken over");
        require!(map.catalog.source.is_none(), "the catalog is moving");
        for (tenant, holding) in map.holdings() {
            require!(!holding.is_moving(), "{tenant:?} is moving");
            require!(holding.leftovers.is_empty(), "{tenant:?} has leftovers");
            require!(self.loaded.lock().contains(&tenant), "{tenant:?} cannot be loaded");
        }
        self.machines().try_for_each(|it| it.check_is_at_rest(&map))?;
        let (listed, late) = (self.listed_objects(), self.late_uploads.lock());
        for name in self.tier.objects.lock().unwrap().keys().filter(|it| it.ends_with(".segment")) {
            require!(listed.contains(name) || late.contains(name), "the tier still has {name}");
        }
        Ok(())
    }

    /// The names of the objects that members list, as far as they are running.
    pub fn listed_objects(self: &Arc<Self>) -> BTreeSet<String> {
        let map = self.map().unwrap();
        let members = map.members.iter().filter(|(id, it)| it.host.is_none() || map.needs(**id));
        let stores = members.filter_map(|(id, _)| {
            self.named(&map.keeper_of(*id)?.card.name)
                .node()?
                .store_of(*id)?
                .membership()
                .listed_objects()
        });
        stores.flatten().map(|object| object.name()).collect()
    }

    /// Holds reads, a scan and the counts against each other. The history holds them to the past.
    async fn read_all(self: &Arc<Self>, tenant: TenantId) {
        let (mut client, mut present) = (Client::new(self, false), Vec::new());
        for group in Group::all() {
            // Writing what has expired makes the counts exact, and tries each version once more.
            let mut steps = Vec::from_iter((0..GROUP_KEYS).map(|at| (at, Step::Get)));
            let answer = client.insist(tenant, group, Command::Run(group, steps.clone())).await;
            steps.clear();
            for (at, found) in &answer.effects[0].1.reads {
                match found {
                    Found::Record(_, value) if value.expires_at_ms == u64::MAX => {
                        present.push(((group, *at), *found))
                    }
                    _ => steps.push((*at, Step::Write(None, None))),
                }
            }
            client.insist(tenant, group, Command::Run(group, steps)).await;
        }
        assert_eq!(Vec::from_iter(client.scan(tenant).await.unwrap()), present);

        let placement = self.map().unwrap().tenants[&tenant].clone();
        for node in self.machines().map(|it| it.node().unwrap()) {
            let (slots, own) =
                (placement.slots_of(node.id()), node.store().tenant(tenant).unwrap());
            let ballast = (0..self.plan.ballast).map(|it| (BALLAST, Slot::of(&ballast_key(it))));
            let all = present.iter().map(|((it, _), _)| (it.table(), it.slot())).chain(ballast);
            let tables = Vec::from_iter(all.filter(|it| slots.contains(it.1)).map(|it| it.0));
            for table in [Table::DEFAULT, BALLAST, SCRATCH] {
                let count = with_turn(|turn| own.count(&(table..=table), turn)) as usize;
                let expected = tables.iter().filter(|it| **it == table).count();
                assert_eq!(count, expected, "{} miscounts {table:?} of {tenant:?}", node.id());
            }
            let usage = own.usage();
            assert_eq!(
                (usage.records, usage.stored_bytes > 0),
                (tables.len() as u64, !tables.is_empty())
            );
        }
    }
}

impl Machine {
    fn check_is_at_rest(&self, map: &Map) -> Result<(), String> {
        let node = self.node().ok_or(format!("{self:?} is not running"))?;
        let member = map.members.get(&node.id()).ok_or(format!("{self:?} is not a member"))?;
        require!(node.map().revision == map.revision, "{self:?} is behind the map");
        require!(node.view() == Some(member.view), "{self:?} does not serve");
        let is_known = |id: &TenantId| map.tenants.contains_key(id);
        require!(node.store().tenant_ids().iter().all(is_known), "{self:?} has a deleted tenant");

        let has_room = map.nodes().any(|(store, it)| store != node.id() && !it.is_draining);
        require!(
            !(member.is_draining && has_room && map.needs(node.id())),
            "{self:?} is not drained"
        );
        if map.is_durable {
            let backup = member.backup.as_ref().filter(|it| it.is_whole);
            let (_, backup) = backup
                .and_then(|it| map.node(&it.node))
                .ok_or(format!("{self:?} has no whole backup"))?;
            require!(!(backup.is_draining && has_room), "{self:?} has a drained backup");
        }
        for store in self.state().shelf.keys() {
            let backup = map.members.get(store).and_then(|it| it.backup.as_ref());
            require!(
                backup.is_some_and(|it| it.node == member.card.name),
                "{self:?} keeps a copy of {store}"
            );
        }
        Ok(())
    }
}
