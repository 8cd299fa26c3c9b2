//! Holds a tenant that is on several nodes to its quotas on stored bytes and on requests, as a whole.
//! Each of its nodes asks the others once a second.
//!
//! While slots move, two nodes may have the same record. Of such nodes only one is counted, so the
//! sum can be too low for that time, and never too high.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tenon_cluster::{Holding, Map, Placement, StoreId};
use tenon_protocol::Quota;
use tenon_store::{TenantId, Usage};

use super::{Relay, Request};
use crate::cluster::remote::{Failure, PROMPTLY};
use crate::control::Control;
use crate::tenants::Grant;

const INTERVAL: Duration = Duration::from_secs(1);

/// What one node has of a tenant, without its extensions, and how many requests it has had.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Part {
    pub records: u64,
    pub stored_bytes: u64,
    requests: u64,
}

/// The tenants for which other nodes are being counted.
#[derive(Default)]
pub struct Shares(BTreeMap<TenantId, Share>);

struct Share {
    grant: Arc<Grant>,
    /// For which it holds.
    placement: Arc<Placement>,
    /// Each node's count of requests at the last round, and when that was.
    requests: (BTreeMap<StoreId, u64>, Instant),
}

impl Share {
    fn withdraw(&self) {
        self.grant.extensions.set_bytes_elsewhere(0);
        self.grant.account.set_rate_share(None);
    }

    fn holds_in(&self, map: &Map) -> bool {
        map.tenants.get(&self.grant.tenant.id()) == Some(&self.placement)
    }
}

impl Relay {
    pub(super) fn parts(
        &self,
        control: &Control,
        tenants: &[String],
        revision: u64,
    ) -> Result<(u64, Vec<Part>), Failure> {
        self.cluster.map_at(revision)?;
        let parts = tenants
            .iter()
            .map(|name| control.tenants.grant(name).as_deref().map(part).unwrap_or_default());
        let parts = parts.collect();
        // Afterwards, so that it has every move that has brought records.
        Ok((self.cluster.node.map().revision, parts))
    }

    pub(super) fn share_quotas(&self, control: &Control) {
        self.cluster.pause(INTERVAL);
        let (map, own_id) = (self.cluster.node.map(), self.cluster.node.id());
        let (mut shared, mut nodes) = (Vec::new(), BTreeSet::new());
        for grant in control.tenants.grants_with(&[Quota::StoredBytes, Quota::RequestsPerSec]) {
            let Some(placement) = map.tenants.get(&grant.tenant.id()) else { continue };
            let keepers = keepers(placement);
            if keepers.len() > 1 && keepers.contains(&own_id) {
                nodes.extend(keepers);
                shared.push((grant, placement));
            }
        }
        let tenants = shared.iter().map(|(grant, _)| grant.name.clone()).collect();
        let request = Request::Parts { tenants, revision: map.revision };
        let nodes = self.cluster.others(&map).filter(|(id, _)| nodes.contains(id));
        let answers = self.ask_each::<(u64, Vec<Part>)>(nodes, &request, PROMPTLY).into_iter();
        let answers: Vec<_> = answers.filter_map(|(id, it)| Some((id, it.ok()?))).collect();
        let latest = answers.iter().map(|(_, (revision, _))| *revision).max();
        if latest.is_some_and(|revision| self.cluster.map_at(revision).is_err()) {
            return;
        }

        let shares = &mut self.shares.lock().0;
        let (mut old, map) = (std::mem::take(shares), self.cluster.node.map());
        for (at, (grant, placement)) in shared.into_iter().enumerate() {
            let parts = answers.iter().filter_map(|(id, (_, parts))| Some((*id, *parts.get(at)?)));
            let parts: BTreeMap<_, _> = parts.chain([(own_id, part(&grant))]).collect();
            let requests =
                (parts.iter().map(|(id, it)| (*id, it.requests)).collect(), Instant::now());
            let (id, share) =
                (grant.tenant.id(), Share { grant, placement: placement.clone(), requests });
            if share.holds_in(&map) {
                share.apply(control, (own_id, &parts), old.remove(&id));
                shares.insert(id, share);
            }
        }
        old.values().for_each(Share::withdraw);
    }

    /// Records that begin to come here would count twice until the next round, so this does not wait
    /// for one.
    pub(super) fn withdraw_stale_shares(&self) {
        let node = &self.cluster.node;
        let (shares, map) = (self.shares.lock(), node.map());
        shares.0.values().filter(|share| !share.holds_in(&map)).for_each(Share::withdraw);
        drop(shares);
        self.cluster.wait(INTERVAL, node.map_where(|new| new.revision > map.revision));
    }
}

impl Share {
    fn apply(
        &self,
        control: &Control,
        (own_id, parts): (StoreId, &BTreeMap<StoreId, Part>),
        before: Option<Self>,
    ) {
        let Grant { extensions, account, .. } = &*self.grant;
        // The default is a part of each node's own room.
        let elsewhere = control.tenants.has_quota(&self.grant, Quota::StoredBytes).then(|| {
            let usages = parts.iter().map(|(id, it)| {
                (*id, Usage { records: it.records, stored_bytes: it.stored_bytes })
            });
            sum_apart(&self.placement, Some(own_id), usages.collect()).stored_bytes
        });
        extensions.set_bytes_elsewhere(elsewhere.unwrap_or(0));
        account.set_rate_share(account.rate_quota().zip(before).map(|(quota, before)| {
            let ((counts, then), (new_counts, now)) = (&before.requests, &self.requests);
            let demand = |(id, count): (&StoreId, &u64)| {
                let new = counts.get(id).map_or(0, |old| count.saturating_sub(*old));
                (*id == own_id, new as f64 / (*now - *then).as_secs_f64())
            };
            let total = |is_own| {
                new_counts.iter().map(demand).filter(|it| it.0 == is_own).map(|it| it.1).sum()
            };
            rate_share(quota as f64, total(true), total(false))
        }));
    }
}

fn part(grant: &Grant) -> Part {
    let Usage { records, stored_bytes } = grant.extensions.stored_records();
    Part { records, stored_bytes, requests: grant.account.requests() }
}

/// What the others leave of `quota` or, if all want more than that, a part by what each wants.
fn rate_share(quota: f64, own: f64, others: f64) -> u64 {
    ((quota - others).max(quota * own / (own + others)) as u64).max(1)
}

fn keepers_of(holding: &Holding) -> impl Iterator<Item = StoreId> {
    [&holding.owner].into_iter().chain(&holding.sources).chain(holding.leftovers.keys()).copied()
}

/// The stores that may have records of a tenant.
pub fn keepers(placement: &Placement) -> BTreeSet<StoreId> {
    placement.holdings.iter().flat_map(keepers_of).collect()
}

/// Whether its records are on their way, or a running node has yet to drop its old ones.
pub fn is_unsettled(map: &Map, holding: &Holding) -> bool {
    let runs = |store| map.members.get(store).is_some_and(|member| member.is_live());
    holding.is_moving() || holding.leftovers.keys().any(runs)
}

/// Adds up as much of `parts` as can be with no record twice, and with none that `besides` may have.
pub fn sum_apart(
    placement: &Placement,
    besides: Option<StoreId>,
    mut parts: Vec<(StoreId, Usage)>,
) -> Usage {
    let overlap = |a, b| {
        let has = |holding, store| keepers_of(holding).any(|it| it == store);
        a == b || placement.holdings.iter().any(|it| has(it, a) && has(it, b))
    };
    parts.sort_by_key(|(_, usage)| Reverse(usage.stored_bytes));
    let (mut counted, mut sum) = (Vec::from_iter(besides), Usage::default());
    for (store, usage) in parts {
        if !counted.iter().any(|other| overlap(store, *other)) {
            counted.push(store);
            sum.records += usage.records;
            sum.stored_bytes += usage.stored_bytes;
        }
    }
    sum
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(slots: &str, owner: u64, source: Option<u64>) -> Holding {
        Holding {
            slots: slots.parse().unwrap(),
            owner: StoreId(owner),
            sources: source.map(StoreId).into_iter().collect(),
            since: source.map_or(0, |_| 7),
            origin: source.map(StoreId),
            leftovers: BTreeMap::new(),
        }
    }

    #[test]
    fn records_on_their_way_count_once() {
        let holdings = vec![
            holding("0-99", 1, None),
            holding("100-199", 2, Some(1)),
            holding("200-16383", 3, None),
        ];
        let placement = Placement { is_spread: true, holdings };
        let parts = [(1, 1000), (2, 400), (3, 30)]
            .map(|(id, stored_bytes)| (StoreId(id), Usage { records: 0, stored_bytes }));
        let sum = |besides: Option<u64>| {
            sum_apart(&placement, besides.map(StoreId), parts.into()).stored_bytes
        };
        assert_eq!([None, Some(1), Some(2), Some(3)].map(sum), [1030, 30, 30, 1000]);
    }

    #[test]
    fn a_node_gets_what_the_others_leave_of_a_rate_or_else_its_part() {
        let shares = [(0.0, 0.0), (10.0, 300.0), (3000.0, 1000.0), (0.0, 5000.0)];
        assert_eq!(
            shares.map(|(own, others)| rate_share(1000.0, own, others)),
            [1000, 700, 750, 1]
        );
    }
}
