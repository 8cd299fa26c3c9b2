//! Control commands in a cluster. Any node takes any command, and carries it out where it belongs:
//!
//! | Command | Where |
//! | --- | --- |
//! | one that changes tenants, tokens or extensions | on the owner of the catalog, in [`changes`] |
//! | one about what tenants use and run | on each node that has them, in [`sums`] |
//! | `tenon cluster` | on the map, in [`steering`], [`status`] and [`load`] |
//! | any other | here |

mod changes;
mod load;
mod logs;
mod shares;
mod status;
mod steering;
mod sums;

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tenon_cluster::{Member, StoreId};
use tenon_protocol::control::Command;
use tenon_protocol::frame::View;
use tenon_protocol::{Error, Route, Routes};

use crate::catalog::Catalog;
use crate::cluster::remote::{Failure, encode, for_each_node};
use crate::cluster::{Cluster, Topic};
use crate::control::{Answer, Control, Queues};
use crate::tenants::{Credential, Identity, Tenants};

/// What a node keeps in order to carry out commands with the others.
pub struct Relay {
    cluster: Arc<Cluster>,
    catalog: Arc<Catalog>,
    /// Each change has it shared until it is confirmed. It is set when the node is to stop.
    is_closed: RwLock<bool>,
    logs: logs::Logs,
    pulse: Mutex<load::Pulse>,
    shares: Mutex<shares::Shares>,
}

/// One round of a thread's work, with the wait until that is due.
type Duty = fn(&Relay, &Control);

/// A `revision` is one that the map must have reached before the answer.
#[derive(Serialize, Deserialize)]
enum Request {
    /// Answers `()` if the node would take a change now.
    Probe,
    /// Has the owner of the catalog carry out a command. Answers an [`Answer`].
    Change(Credential, Command),
    /// Has a node carry out a command by itself. Answers an [`Answer`].
    Local(Credential, Command),
    /// Answers a [`Report`](status::Report).
    Report { revision: u64 },
    /// Answers its revision, and a [`Part`](shares::Part) for each of these tenants.
    Parts { tenants: Vec<String>, revision: u64 },
    /// Answers a [`NodeLoad`](tenon_protocol::cluster::NodeLoad).
    Measure(Duration),
}

impl Relay {
    /// What must be done over and over, each on a thread of this name.
    pub const DUTIES: [(&str, Duty); 4] = [
        ("catalog", |relay, _| relay.catalog.poll()),
        ("pulse", Self::take_pulse),
        ("shares", Self::share_quotas),
        ("shares", |relay, _| relay.withdraw_stale_shares()),
    ];

    /// Returns when the node has caught up with the catalog, or has given up waiting for that.
    pub fn join(cluster: &Arc<Cluster>, tenants: &Arc<Tenants>) -> Result<Self, Error> {
        let (catalog, cluster) = (Catalog::join(cluster, tenants)?, cluster.clone());
        let (is_closed, logs, pulse, shares) = Default::default();
        Ok(Self { cluster, catalog, is_closed, logs, pulse, shares })
    }

    /// Begins to answer other nodes.
    pub fn serve(&self, control: &Arc<Control>, queues: &Arc<Queues>) {
        let queues = Arc::downgrade(queues);
        self.cluster.answer_with(Topic::Commands, control, move |control, request| {
            control.relay.as_ref().expect("it serves").answer(control, &queues, request)
        });
    }

    pub fn route(
        &self,
        control: &Control,
        asker: &Identity,
        command: Command,
    ) -> Result<Answer, Error> {
        let is_operator = matches!(asker, Identity::Operator(_));
        Ok(match command {
            Command::UpdateTenant { ref name, .. } if is_operator => {
                let show = Command::ShowTenant { name: name.clone() };
                let owners = self.pass_to_owner(control, asker, command)?;
                self.gather(control, asker, show).unwrap_or(owners)
            }
            _ if changes::subject(asker, &command).is_some() => {
                self.pass_to_owner(control, asker, command)?
            }
            Command::ShowCluster { holdings_of } if is_operator => {
                Answer::with(self.status(control, &holdings_of)?)
            }
            Command::Migrate { tenant, slots, to } if is_operator => {
                Answer::with(self.migrate(control, &tenant, slots, &to)?)
            }
            Command::CancelMoves { tenant } if is_operator => {
                Answer::with(self.cancel(control, tenant)?)
            }
            Command::SetDraining { node, is_draining } if is_operator => {
                Answer::with(self.set_draining(&node, is_draining)?)
            }
            Command::ForgetNode { node, may_lose_data } if is_operator => {
                Answer::with(self.forget(&node, may_lose_data)?)
            }
            Command::MeasureLoad { time_ms } if is_operator => {
                Answer::with(self.measure_all(Duration::from_millis(time_ms))?)
            }
            _ => self.gather(control, asker, command)?,
        })
    }

    fn answer(
        &self,
        control: &Control,
        queues: &Weak<Queues>,
        request: Request,
    ) -> Result<Vec<u8>, Failure> {
        Ok(match request {
            Request::Probe => encode(&self.catalog.tenure().map(drop)?),
            Request::Change(asker, command) => {
                encode(&self.take_change(control, queues, &asker, command)?)
            }
            Request::Local(asker, command) => {
                encode(&control.carry_out_here(&control.tenants.admit(&asker)?, command)?)
            }
            Request::Report { revision } => encode(&self.report(control, revision)),
            Request::Parts { tenants, revision } => {
                encode(&self.parts(control, &tenants, revision)?)
            }
            Request::Measure(time) => encode(&self.measure(control, time)),
        })
    }

    fn ask_each<'m, T: DeserializeOwned + Send>(
        &self,
        nodes: impl IntoIterator<Item = (StoreId, &'m Member)>,
        request: &Request,
        timeout: Duration,
    ) -> Vec<(StoreId, Result<T, Failure>)> {
        for_each_node(nodes, |_, node| self.cluster.ask((node, Topic::Commands), request, timeout))
    }
}

/// Whether the operator may need it to get a node going that cannot catch up with the catalog.
pub fn is_for_repair(command: &Command) -> bool {
    matches!(
        command,
        Command::ShowRoutes | Command::ShowCluster { .. } | Command::ForgetNode { .. }
    )
}

pub fn routes(cluster: Option<&Cluster>, asker: &Identity) -> Routes {
    let tenant = asker.grant().ok().map(|grant| &grant.tenant);
    let is_spread = tenant.is_some_and(|tenant| tenant.is_spread());
    let Some(cluster) = cluster else { return Routes { is_spread, ..Routes::default() } };
    let map = cluster.node.map();
    let placement = tenant.and_then(|tenant| map.tenants.get(&tenant.id()));
    let nodes = map.nodes().map(|(id, Member { card, view, .. })| Route {
        name: card.name.clone(),
        address: card.address.clone(),
        view: View(*view),
        rack: card.rack.clone(),
        slots: placement.map(|placement| placement.slots_of(id)).unwrap_or_default(),
    });
    Routes {
        cluster: cluster.id.clone(),
        revision: map.revision,
        is_spread,
        nodes: nodes.collect(),
    }
}
