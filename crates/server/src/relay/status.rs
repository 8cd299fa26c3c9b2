//! Describes the cluster: the map, and what each running node says of itself.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tenon_cluster::{Map, Member, Move, Phase, Progress, StoreId};
use tenon_protocol::Error;
use tenon_protocol::cluster::{
    HoldingStatus, MovePhase, MoveStatus, NodeState, NodeStatus, NodeUse, Status,
};
use tenon_store::{TenantId, Usage};

use super::load::Pulse;
use super::shares::{is_unsettled, keepers};
use super::{Relay, Request};
use crate::cluster::remote::PROMPTLY;
use crate::control::Control;
use crate::rack::Rack;

/// Fewer failures in a row than this are a move's ordinary waits.
const FAILURES_TO_TELL: u32 = 20;

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub usage: NodeUse,
    is_serving: bool,
    moves: Vec<(Move, Progress)>,
}

/// The name of each tenant.
pub struct Names(BTreeMap<TenantId, String>);

impl Names {
    pub fn of(control: &Control) -> Self {
        Self(control.tenants.grants().iter().map(|it| (it.tenant.id(), it.name.clone())).collect())
    }

    /// Leaves out a tenant that is being created or deleted.
    pub fn label<T>(&self, all: impl IntoIterator<Item = (TenantId, T)>) -> Vec<(String, T)> {
        all.into_iter().filter_map(|(id, it)| Some((self.0.get(&id)?.clone(), it))).collect()
    }
}

impl Relay {
    pub(super) fn report(&self, control: &Control, revision: u64) -> Report {
        let node = &self.cluster.node;
        self.cluster.wait(PROMPTLY / 2, node.catch_up(revision));
        let mut all = Usage::default();
        for Usage { records, stored_bytes } in
            control.tenants.grants().iter().map(|it| it.extensions.stored_records())
        {
            all = Usage {
                records: all.records + records,
                stored_bytes: all.stored_bytes + stored_bytes,
            };
        }
        let (free_bytes, free_records) = control.monitor.room(all);
        let Pulse { busy_percent, requests_per_sec } = *self.pulse.lock();
        let (Usage { records, stored_bytes }, workers) = (all, control.monitor.dials.len() as u64);
        Report {
            usage: NodeUse {
                records,
                stored_bytes,
                free_bytes,
                free_records,
                workers,
                busy_percent,
                requests_per_sec,
                rack: control.rack.as_ref().map(Rack::usage),
            },
            is_serving: node.view().is_some() && control.tenants.check_not_behind().is_ok(),
            moves: node.progress(),
        }
    }

    /// It needs neither etcd nor any other node.
    pub(super) fn status(
        &self,
        control: &Control,
        holdings_of: &[String],
    ) -> Result<Status, Error> {
        let (node, map) = (&self.cluster.node, self.cluster.node.map());
        let request = Request::Report { revision: map.revision };
        let reports = self.ask_each(self.cluster.others(&map), &request, PROMPTLY).into_iter();
        let reports = reports.filter_map(|(id, report)| Some((id, report.ok()?)));
        let reports: BTreeMap<_, Report> =
            reports.chain([(node.id(), self.report(control, 0))]).collect();

        let mut tenants = BTreeMap::<_, u64>::new();
        for placement in map.tenants.values() {
            let owners =
                keepers(placement).into_iter().filter(|id| !placement.slots_of(*id).is_empty());
            owners.for_each(|id| *tenants.entry(id).or_default() += 1);
        }
        let describe = |(id, member): (&StoreId, &Member)| NodeStatus {
            name: member.card.name.clone(),
            address: member.card.address.clone(),
            rack: member.card.rack.clone(),
            state: state(member, reports.get(id)),
            taken_over_by: member.host.clone(),
            is_draining: member.is_draining,
            is_needed: map.needs(*id),
            view: member.view,
            backup: member.backup.as_ref().map(|backup| backup.node.clone()),
            is_backup_whole: member.backup.as_ref().is_some_and(|backup| backup.is_whole),
            tenants: tenants.get(id).copied().unwrap_or(0),
            usage: reports.get(id).map(|report| report.usage),
        };
        let mut nodes: Vec<_> = map.members.iter().map(describe).collect();
        nodes.sort_by(|a, b| (&a.name, &a.taken_over_by).cmp(&(&b.name, &b.taken_over_by)));

        let mut holdings = Vec::new();
        for tenant in holdings_of {
            let placement = map.tenants.get(&control.tenants.grant(tenant)?.tenant.id());
            holdings.extend(placement.iter().flat_map(|it| &it.holdings).map(|holding| {
                HoldingStatus {
                    tenant: tenant.clone(),
                    slots: holding.slots.clone(),
                    node: name(&map, holding.owner),
                    is_moving: is_unsettled(&map, holding),
                }
            }));
        }
        let names = Names::of(control);
        let moves =
            map.moves().into_iter().map(|order| describe_move(&map, &names, &reports, order));
        let catalog_owner = name(&map, map.catalog.owner);
        Ok(Status {
            revision: map.revision,
            catalog_owner,
            nodes,
            moves: moves.collect(),
            holdings,
        })
    }
}

fn name(map: &Map, store: StoreId) -> String {
    map.members.get(&store).map_or_else(|| store.to_string(), |member| member.card.name.clone())
}

fn state(member: &Member, report: Option<&Report>) -> NodeState {
    match report {
        _ if member.host.is_some() => NodeState::TakenOver,
        Some(Report { is_serving: true, .. }) => NodeState::Up,
        Some(_) => NodeState::Waiting,
        None if member.is_lapsed => NodeState::Down,
        None => NodeState::Silent,
    }
}

fn describe_move(
    map: &Map,
    names: &Names,
    reports: &BTreeMap<StoreId, Report>,
    order: Move,
) -> MoveStatus {
    let (to, report) = (name(map, order.target), reports.get(&order.target));
    let progress = report.and_then(|it| it.moves.iter().find(|(other, _)| *other == order));
    let Progress { phase, all_records, records, bytes, priority_keys, failures, trouble, .. } =
        progress.map(|(_, progress)| progress.clone()).unwrap_or_default();
    let sources = order.sources.iter().filter(|source| **source != order.target);
    MoveStatus {
        from: sources.map(|source| name(map, *source)).collect(),
        parts: names.label(order.parts),
        phase: match phase {
            Phase::Opening => MovePhase::Opening,
            Phase::Pulling => MovePhase::Pulling,
            Phase::Saving => MovePhase::Saving,
        },
        all_records,
        records,
        bytes,
        priority_keys,
        trouble: match report {
            Some(_) => trouble.filter(|_| failures >= FAILURES_TO_TELL),
            None => Some(format!("node {to:?} does not answer")),
        },
        to,
    }
}
