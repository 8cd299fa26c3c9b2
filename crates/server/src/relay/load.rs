//! Measures a node's load: as a whole all the time, and by tenant and slot when the operator asks.

use std::time::{Duration, Instant};

use tenon_protocol::Error;
use tenon_protocol::cluster::{NodeLoad, TenantLoad};

use super::{Relay, Request};
use crate::cluster::remote::PROMPTLY;
use crate::control::Control;

const PULSE_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_MEASUREMENT: Duration = Duration::from_secs(5);

/// What the node has done in about the last second.
#[derive(Clone, Copy, Default)]
pub struct Pulse {
    pub busy_percent: u64,
    pub requests_per_sec: u64,
}

impl Relay {
    pub(super) fn take_pulse(&self, control: &Control) {
        let (began, before) = (Instant::now(), control.effort());
        self.cluster.pause(PULSE_INTERVAL);
        let (time_us, after) = (began.elapsed().as_micros().max(1) as u64, control.effort());
        *self.pulse.lock() = Pulse {
            busy_percent: (after.busy_us.saturating_sub(before.busy_us) * 100 / time_us).min(100),
            requests_per_sec: after.requests.saturating_sub(before.requests) * 1_000_000 / time_us,
        };
    }

    pub(super) fn measure_all(&self, time: Duration) -> Result<Vec<NodeLoad>, Error> {
        let (map, time) = (self.cluster.node.map(), time.min(LONGEST_MEASUREMENT));
        let nodes = map.nodes().filter(|(_, member)| member.is_live());
        let loads = self.ask_each(nodes, &Request::Measure(time), time + 2 * PROMPTLY);
        loads.into_iter().map(|(_, load)| Ok(load?)).collect()
    }

    pub(super) fn measure(&self, control: &Control, time: Duration) -> NodeLoad {
        let (node, map) = (&self.cluster.node, self.cluster.node.map());
        let owned = control.tenants.grants().into_iter().filter_map(|grant| {
            let slots = map.tenants.get(&grant.tenant.id())?.slots_of(node.id());
            (!slots.is_empty()).then(|| (grant.account.cpu_time_us(), slots, grant))
        });
        let (began, owned): (_, Vec<_>) = (Instant::now(), owned.collect());
        let spread = owned.iter().map(|(.., grant)| &grant.tenant).filter(|it| it.is_spread());
        spread.for_each(|tenant| tenant.begin_sample());
        self.cluster.pause(time.min(LONGEST_MEASUREMENT));
        let tenants = owned.into_iter().map(|(before_us, slots, grant)| {
            let is_spread = grant.tenant.is_spread();
            let sample = if is_spread { grant.tenant.end_sample() } else { Vec::new() };
            let mut used: Vec<_> = sample.into_iter().map(|slot| slot.number()).collect();
            used.sort_unstable();
            TenantLoad {
                name: grant.name.clone(),
                is_spread,
                slots,
                cpu_time_us: grant.account.cpu_time_us() - before_us,
                stored_bytes: grant.extensions.stored_records().stored_bytes,
                uses: used.chunk_by(u16::eq).map(|same| (same[0], same.len() as u32)).collect(),
            }
        });
        NodeLoad {
            tenants: tenants.collect(),
            name: map.members.get(&node.id()).map(|it| it.card.name.clone()).unwrap_or_default(),
            workers: control.monitor.dials.len() as u64,
            time_us: began.elapsed().as_micros() as u64,
        }
    }
}
