//! Moves, cancels, drains, and adds and deletes tenants, without waiting for what is under way.

use std::collections::BTreeSet;
use std::sync::Arc;

use tenon_cluster::{Error, Map, StoreId};
use tenon_slot::{Slot, Slots};
use tenon_store::TenantId;

use crate::client::Client;
use crate::cluster::Cluster;
use crate::coverage::Event;
use crate::executor::{below, millis, one_in, pick, random, run_at, sleep, spawn, trace};

#[derive(Clone, Debug)]
pub enum Order {
    Migrate(TenantId, Option<Slots>, StoreId),
    Cancel(Option<TenantId>),
    Drain(StoreId),
    Undrain(StoreId),
    AddTenant { is_spread: bool },
    RemoveTenant(TenantId),
}

impl Order {
    fn choose(map: &Map, most_tenants: usize) -> Option<Self> {
        let (tenant, placement) = pick(&map.tenants)?;
        let (store, _) = pick(map.nodes())?;
        Some(match below(20) {
            0 => Self::Drain(store),
            1 | 2 => Self::Undrain(pick(map.nodes().filter(|it| it.1.is_draining))?.0),
            3 if map.tenants.len() < most_tenants => Self::AddTenant { is_spread: !one_in(3) },
            4 if *tenant != TenantId::DEFAULT && one_in(2) => Self::RemoveTenant(*tenant),
            _ if placement.is_spread && !one_in(5) => Self::Migrate(*tenant, Some(range()), store),
            _ => Self::Migrate(*tenant, None, store),
        })
    }

    fn apply(&self, map: &mut Map) -> Result<(), Error> {
        match self {
            Self::Migrate(tenant, slots, target) => {
                map.migrate(*tenant, slots.as_ref(), *target)?
            }
            Self::Cancel(tenant) => _ = map.cancel(*tenant),
            Self::Drain(store) => map.drain(*store)?,
            Self::Undrain(store) => map.set_draining(*store, false),
            Self::AddTenant { is_spread } => _ = map.add_tenant(*is_spread)?,
            Self::RemoveTenant(tenant) => map.remove_tenant(*tenant),
        }
        Ok(())
    }
}

/// Mostly of whole quarters, so that the same slots come back.
fn range() -> Slots {
    let step = if one_in(4) { 1 } else { u64::from(Slot::COUNT) / 4 };
    let first = random(0..u64::from(Slot::COUNT) / step);
    let end = random(first..u64::from(Slot::COUNT) / step) + 1;
    Slots::from_ranges([(first * step) as u16..=(end * step - 1) as u16]).unwrap()
}

impl Cluster {
    pub async fn operate(self: Arc<Self>) {
        while !self.is_calm() {
            spawn(None, self.clone().give_orders());
            sleep(millis(0..self.plan.order_pause_ms)).await;
        }
    }

    /// One order, and perhaps others for the same tenant while that is being carried out.
    pub async fn give_orders(self: Arc<Self>) {
        let mut order = Order::choose(&self.map().unwrap(), self.plan.tenants + 1);
        while let Some(given) = order.take().filter(|_| !self.is_calm()) {
            self.give(given.clone()).await;
            let Order::Migrate(tenant, slots, _) = given else { return };
            for _ in 0..below(12) {
                let mut client = Client::new(&self, false);
                spawn(None, async move {
                    sleep(millis(0..60)).await;
                    client.act_on(tenant).await;
                });
            }
            sleep(millis(0..60)).await;
            order = match below(8) {
                0 | 1 => Some(Order::Cancel(Some(tenant).filter(|_| one_in(2)))),
                2 => pick(self.map().unwrap().nodes().map(|it| it.0)).map(|store| {
                    Order::Migrate(
                        tenant,
                        slots.map(|it| if one_in(2) { it } else { range() }),
                        store,
                    )
                }),
                _ => None,
            };
        }
    }

    /// Through any node.
    pub async fn give(self: &Arc<Self>, order: Order) {
        let Some((at, node)) = pick(self.machines().filter_map(|it| Some((it.at, it.node()?))))
        else {
            return;
        };
        trace!("n{at} is told to {order:?}");
        let outcome = run_at(Some(at), async move { node.change(|map| order.apply(map)).await });
        let is_taken = outcome.await == Some(Ok(()));
        self.note(Event::Order, is_taken.into());
    }

    /// Gives each tenant its ballast, whether or not its maker has learnt that it was made.
    pub async fn load_tenants(self: Arc<Self>) {
        let mut known = BTreeSet::new();
        loop {
            for tenant in self.map().unwrap().tenants.keys().filter(|it| known.insert(**it)) {
                spawn(None, Client::new(&self, false).load(*tenant));
            }
            sleep(millis(50..100)).await;
        }
    }
}
