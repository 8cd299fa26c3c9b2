//! Makes the store's custody follow the map. This is where a node crosses into a new view.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tenon_store::engine::Custody;
use tenon_store::{Tenant, TenantId};

use crate::atlas::RETRY_PAUSE;
use crate::error::Result;
use crate::lease::{NO_VIEW, Standing};
use crate::migration::Running;
use crate::{Map, Node};

/// For how long a source goes on serving slots that it has lost, to see which records are hot.
const SAMPLE_TIME: Duration = Duration::from_millis(10);

#[derive(Default)]
struct Custodian {
    custody: BTreeMap<TenantId, Custody>,
    running: Vec<Running>,
}

impl Node {
    pub(crate) async fn keep_custody(&self) {
        self.outwait_last_run().await;
        let (mut custodian, mut map) = (Custodian::default(), self.latest.get());
        while let Ok(member) = self.own_member(&map) {
            map = match custodian.apply(self, &map, member.view).await {
                Ok(()) => self.latest.after(&map).await,
                Err(_) => {
                    self.world.sleep(RETRY_PAUSE).await;
                    self.latest.get()
                }
            };
        }
        tracing::warn!("the cluster has gone on without this node's store");
        self.change_standing(Standing::close);
        self.store.membership().abandon("another node has taken over");
        self.is_retired.send_replace(true);
    }
}

impl Custodian {
    async fn apply(&mut self, node: &Node, map: &Arc<Map>, view: u32) -> Result<()> {
        let mut tenants = Vec::new();
        for (id, placement) in &map.tenants {
            tenants.push((
                node.store.membership().ensure_tenant(*id, placement.is_spread)?,
                placement,
            ));
        }
        let moves = map.moves();
        node.departures.keep_only(&moves);
        let ended: Vec<_> =
            self.running.extract_if(.., |it| !moves.contains(&it.job.order)).collect();
        for order in moves.into_iter().filter(|it| it.target == node.id) {
            if self.running.iter().all(|it| it.job.order != order) {
                self.running.push(Running::new(node, order));
            }
        }

        let (mut old, mut changes) = (std::mem::take(&mut self.custody), Vec::new());
        let mut is_losing = false;
        for (tenant, placement) in tenants {
            let arrivals = self.running.iter().map(|it| &it.job.arrival);
            let custody = Custody {
                owned: placement.slots_where(|holding| holding.is_served_by(node.id)),
                arrivals: arrivals
                    .filter(|it| it.parts().contains_key(&tenant.id()))
                    .cloned()
                    .collect(),
                has_strays: placement.holdings.iter().any(|holding| holding.has_strays_in(node.id)),
            };
            let before = old.remove(&tenant.id());
            if before.as_ref().is_some_and(|it| !(&it.owned - &custody.owned).is_empty()) {
                tenant.begin_sample();
                is_losing = true;
            }
            self.custody.insert(tenant.id(), custody.clone());
            changes.extend((before.as_ref() != Some(&custody)).then_some((tenant, custody)));
        }
        let deleted = old.into_keys().filter_map(|id| node.store.tenant(id));
        changes
            .extend(deleted.map(|tenant: Tenant| {
                (tenant, Custody { has_strays: true, ..Custody::default() })
            }));
        if is_losing {
            node.world.sleep(SAMPLE_TIME).await;
        }

        if !node.has_view(view) {
            node.change_standing(|it| it.set_view(NO_VIEW));
        }
        if !changes.is_empty() {
            node.store.membership().set_custody(changes);
        }
        node.change_standing(|it| it.set_view(view));
        node.jobs.lock().replace(&self.running, ended);
        self.running.iter_mut().for_each(Running::begin);
        node.applied.offer(map.clone());
        Ok(())
    }
}
