//! Commands about what tenants use and run: each node that has them is asked, and the answers are
//! put together.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use tenon_cluster::{Map, Member, Placement, StoreId};
use tenon_protocol::control::{Command, ExtensionInfo, TenantInfo};
use tenon_protocol::monitor::{CallInfo, CallList, SlowCall};
use tenon_protocol::{Error, ErrorKind, Quota};
use tenon_store::Usage;

use super::shares::{is_unsettled, keepers, sum_apart};
use super::{Relay, Request};
use crate::calls;
use crate::cluster::Topic;
use crate::cluster::remote::{Failure, PROMPTLY, for_each_node};
use crate::control::{Answer, Control};
use crate::tenants::{Credential, Grant, Identity};

/// The nodes that one command concerns.
pub struct Audience<'a> {
    relay: &'a Relay,
    asker: Credential,
    map: &'a Map,
    /// That of the one tenant which it is about. With none, all nodes are asked.
    placement: Option<&'a Placement>,
}

impl Audience<'_> {
    /// What each of the other nodes answers to the command that it is given.
    pub fn ask<T: DeserializeOwned + Send>(
        &self,
        command: impl Fn(StoreId) -> Command + Sync,
    ) -> Vec<(StoreId, Result<T, Failure>)> {
        let cluster = &self.relay.cluster;
        let keepers = self.placement.map(keepers);
        // The nodes of a keeper's rack answer the tenant's gets too.
        let is_concerned = |id: &StoreId, node: &Member| {
            let is_near = |keeper| {
                self.map.members.get(keeper).is_some_and(|it| it.card.is_in_rack_of(&node.card))
            };
            keepers.as_ref().is_none_or(|all| all.contains(id) || all.iter().any(is_near))
        };
        let nodes = cluster.others(self.map).filter(|(id, node)| is_concerned(id, node));
        for_each_node(nodes, |id, node| {
            let request = Request::Local(self.asker.clone(), command(id));
            let answer: Answer = cluster.ask((node, Topic::Commands), &request, 2 * PROMPTLY)?;
            Ok(answer.read()?)
        })
    }

    /// The answers of those that have one.
    fn answers<T: DeserializeOwned + Send>(
        &self,
        command: &Command,
    ) -> impl Iterator<Item = (StoreId, T)> {
        self.ask(|_| command.clone()).into_iter().filter_map(|(id, it)| Some((id, it.ok()?)))
    }
}

impl Relay {
    /// Carries out a command here, which also checks who asks, and adds what other nodes have to say.
    pub(super) fn gather(
        &self,
        control: &Control,
        asker: &Identity,
        command: Command,
    ) -> Result<Answer, Error> {
        let named = match &command {
            Command::ShowTenant { name } => Some(name),
            Command::ListExtensions { tenant } | Command::ListCalls { tenant } => tenant.as_ref(),
            Command::ListTenants
            | Command::ExtensionLogs { .. }
            | Command::KillCall { .. }
            | Command::SlowCalls { .. } => None,
            _ => return control.carry_out_here(asker, command),
        };
        let own = control.carry_out_here(asker, command.clone());
        let named = named.and_then(|name| control.tenants.grant(name).ok());
        let (map, own_id) = (self.cluster.node.map(), self.cluster.node.id());
        let subject = asker.grant().ok().or(named.as_ref());
        let placement = subject.and_then(|it| map.tenants.get(&it.tenant.id())).map(|it| &**it);
        let audience = Audience {
            relay: self,
            asker: control.tenants.credential(asker)?,
            map: &map,
            placement,
        };
        // What a node has logged stays there when the tenant moves on.
        let everybody = Audience { placement: None, asker: audience.asker.clone(), ..audience };
        let sum =
            |name: &str, infos| Some(sum_infos(&*control.tenants.grant(name).ok()?, &map, infos));
        Ok(match &command {
            Command::ShowTenant { name } => {
                let own = own?;
                let infos = [(own_id, own.read()?)].into_iter().chain(audience.answers(&command));
                sum(name, infos.collect()).map_or(own, Answer::with)
            }
            Command::ListTenants => {
                let own = own?.read::<Vec<TenantInfo>>()?.into_iter();
                let mut all: BTreeMap<_, _> =
                    own.map(|it| (it.name.clone(), vec![(own_id, it)])).collect();
                for (id, list) in audience.answers::<Vec<TenantInfo>>(&command) {
                    list.into_iter()
                        .for_each(|it| _ = all.get_mut(&it.name).map(|infos| infos.push((id, it))));
                }
                Answer::with(Vec::from_iter(
                    all.into_iter().filter_map(|(name, it)| sum(&name, it)),
                ))
            }
            Command::ListExtensions { .. } => {
                let mut list: Vec<ExtensionInfo> = own?.read()?;
                everybody.answers(&command).for_each(|(_, other)| add_counts(&mut list, other));
                Answer::with(list)
            }
            Command::ExtensionLogs { name, from } => {
                own?;
                Answer::with(self.logs.read((asker.grant()?, name), *from, (own_id, &everybody))?)
            }
            Command::ListCalls { .. } => {
                let mut list: CallList = own?.read()?;
                for (_, CallList { calls, total }) in audience.answers(&command) {
                    list.calls.extend(calls);
                    list.total += total;
                }
                calls::keep_first(&mut list.calls);
                Answer::with(list)
            }
            Command::KillCall { .. } => {
                own.or_else(|missing| kill_elsewhere(&audience, &command, missing))?
            }
            _ => {
                let mut calls: Vec<SlowCall> = own?.read()?;
                calls.extend(everybody.answers::<Vec<_>>(&command).flat_map(|(_, calls)| calls));
                calls.sort_by_key(|call| call.at_ms);
                Answer::with(calls)
            }
        })
    }
}

fn kill_elsewhere(audience: &Audience, kill: &Command, mut error: Error) -> Result<Answer, Error> {
    for (_, outcome) in audience.ask::<CallInfo>(|_| kill.clone()) {
        match outcome {
            Ok(call) => return Ok(Answer::with(call)),
            Err(Failure::Refusal(..)) => {}
            Err(cause) => {
                let message = format!(
                    "a node that may have the call has not answered ({})",
                    Error::from(cause)
                );
                error = Error::new(ErrorKind::OutcomeUnknown, message);
            }
        }
    }
    Err(error)
}

/// The first of `infos` is this node's.
fn sum_infos(grant: &Grant, map: &Map, infos: Vec<(StoreId, TenantInfo)>) -> TenantInfo {
    let mut sum = infos[0].1.clone();
    let Some(placement) = map.tenants.get(&grant.tenant.id()) else { return sum };
    for (_, info) in &infos[1..] {
        sum.connections += info.connections;
        sum.calls += info.calls;
        sum.memory_bytes += info.memory_bytes;
        sum.requests += info.requests;
        sum.throttled_requests += info.throttled_requests;
        sum.killed_calls += info.killed_calls;
        sum.cpu_time_us += info.cpu_time_us;
        sum.is_penalized |= info.is_penalized;
    }
    // Each node counts its own copy of the extensions.
    let extension_bytes = grant.extensions.stored_bytes();
    let parts = infos.iter().map(|(id, it)| {
        (
            *id,
            Usage {
                records: it.records,
                stored_bytes: it.stored_bytes.saturating_sub(extension_bytes),
            },
        )
    });
    let stored = sum_apart(placement, None, parts.collect());
    (sum.records, sum.stored_bytes) = (stored.records, stored.stored_bytes + extension_bytes);

    let owners = || infos.iter().filter(|(id, _)| !placement.slots_of(*id).is_empty());
    if !sum.quotas.contains_key(&Quota::StoredBytes) {
        let limits = owners().filter_map(|(_, info)| info.limits.get(&Quota::StoredBytes));
        sum.limits.insert(Quota::StoredBytes, limits.fold(0, |all, it| it.saturating_add(all)));
    }
    let has_answered = |store| infos.iter().any(|(id, _)| *id == store);
    sum.is_partial =
        placement.holdings.iter().any(|it| is_unsettled(map, it) || !has_answered(it.owner));
    sum
}

fn add_counts(list: &mut [ExtensionInfo], others: Vec<ExtensionInfo>) {
    for other in others {
        let Ok(at) = list.binary_search_by(|it| it.name.cmp(&other.name)) else { continue };
        if list[at].version == other.version {
            for (sum, function) in list[at].functions.iter_mut().zip(other.functions) {
                sum.calls += function.calls;
                sum.errors += function.errors;
                sum.cpu_time_us += function.cpu_time_us;
            }
        }
    }
}
