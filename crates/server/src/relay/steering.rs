//! The operator's changes of the map: to move slots, to cancel that, and to drain or forget a node.

use std::time::Duration;

use tenon_cluster::Error::Refused;
use tenon_cluster::{Map, Member, StoreId};
use tenon_protocol::{Error, ErrorKind, Slots};

use super::shares::Part;
use super::status::{Names, Report};
use super::{Relay, Request};
use crate::cluster::Topic;
use crate::cluster::remote::{Failure, PROMPTLY, map_error, stopping};
use crate::control::Control;
use crate::tenants::Grant;

/// A node is in the map a little before it answers commands, so a target gets this long.
const STARTING_TIME: Duration = Duration::from_secs(6);

impl Relay {
    pub(super) fn migrate(
        &self,
        control: &Control,
        tenant: &str,
        slots: Option<Slots>,
        to: &str,
    ) -> Result<u64, Error> {
        let grant = control.tenants.grant(tenant)?;
        let migrate = |map: &mut Map| map.migrate(grant.tenant.id(), slots.as_ref(), map.find(to)?);
        let map = self.cluster.node.map();
        if migrate(&mut (*map).clone()).is_ok() {
            self.check_room(&map, &grant, &slots.clone().unwrap_or_else(Slots::all), to)?;
        }
        Ok(self.cluster.change(migrate)?.1)
    }

    /// Takes the records of each owner to be spread evenly over its slots.
    fn check_room(&self, map: &Map, grant: &Grant, slots: &Slots, to: &str) -> Result<(), Error> {
        let (target, member) = map.node(to).expect("the move was tried");
        let request = Request::Report { revision: 0 };
        let ask = || {
            // It may come back at another address.
            let latest = self.cluster.node.latest_map();
            let member = latest.node(to).map_or(member, |(_, member)| member);
            self.cluster.ask((member, Topic::Commands), &request, PROMPTLY)
        };
        let report = self.cluster.persist_for(|| STARTING_TIME, ask);
        let Report { usage, .. } = report.map_err(|cause| {
            let message = format!(
                "the target does not answer ({}); try again when it is up",
                Error::from(cause)
            );
            Error::new(ErrorKind::Unavailable, message)
        })?;
        let placement = &map.tenants[&grant.tenant.id()];
        let taken = |store| (&placement.slots_of(store) & slots).len() as u64;
        let sources = map.nodes().filter(|(id, _)| *id != target && taken(*id) > 0);
        let request = Request::Parts { tenants: vec![grant.name.clone()], revision: 0 };
        let (mut records, mut bytes) = (0, 0);
        for (id, answer) in self.ask_each::<(u64, Vec<Part>)>(sources, &request, PROMPTLY) {
            let Some(part) = answer.ok().and_then(|(_, mut parts)| parts.pop()) else { continue };
            let kept =
                placement.slots_where(|it| it.owner == id || it.has_strays_in(id)).len() as u64;
            records += part.records * taken(id) / kept;
            bytes += part.stored_bytes * taken(id) / kept;
        }
        let lack = match usage.free_bytes {
            Some(free) if bytes > free => {
                format!("{} MiB, and this is about {} MiB", free >> 20, bytes.div_ceil(1 << 20))
            }
            _ if records > usage.free_records => {
                format!("{} records, and these are about {records}", usage.free_records)
            }
            _ => return Ok(()),
        };
        let message =
            format!("node {to:?} has room for {lack}; choose another node, or move fewer slots");
        Err(Error::new(ErrorKind::Limit, message))
    }

    pub(super) fn cancel(
        &self,
        control: &Control,
        tenant: Option<String>,
    ) -> Result<Vec<(String, Slots)>, Error> {
        let id =
            tenant.map(|name| control.tenants.grant(&name)).transpose()?.map(|it| it.tenant.id());
        let (parts, _) = self.cluster.change(|map| {
            let is_moving = map.holdings().any(|(of, it)| it.is_moving() && id.is_none_or(|id| id == of));
            match map.cancel(id) {
                parts if parts.is_empty() && is_moving => Err(Refused(
                    "what is moving cannot go back: it is on its way back already, or its node is down or drained".into(),
                )),
                parts => Ok(parts),
            }
        })?;
        Ok(Names::of(control).label(parts))
    }

    pub(super) fn set_draining(&self, node: &str, is_draining: bool) -> Result<u64, Error> {
        let change = self.cluster.change(|map| match map.find(node)? {
            store if is_draining => map.drain(store),
            store => {
                map.set_draining(store, false);
                Ok(())
            }
        });
        Ok(change?.1)
    }

    pub(super) fn forget(&self, node: &str, may_lose_data: bool) -> Result<(), Error> {
        let cluster = &self.cluster;
        let map = cluster.wait(cluster.patience(), cluster.node.read_map());
        let map = map.ok_or_else(stopping)?.map_err(map_error)?;
        // Of a node that has come back with a new store, it is the old one that is gone.
        let named = map.members.iter().filter(|(_, member)| member.card.name == node);
        let Some((&store, member)) = named.min_by_key(|(_, member)| member.is_live()) else {
            return map.find(node).map(drop).map_err(map_error);
        };
        let report = || {
            cluster.ask::<Report>(
                (member, Topic::Commands),
                &Request::Report { revision: 0 },
                PROMPTLY,
            )
        };
        if member.is_live() && report().is_err() {
            let has_lapsed = |map: &Map| !map.members.get(&store).is_some_and(Member::is_live);
            cluster.wait(cluster.patience(), cluster.node.map_where(has_lapsed));
        }
        let leaves_by_itself = cluster.change(|map| {
            let is_saved = check_forgettable(map, store, may_lose_data)?;
            if is_saved { Ok(true) } else { map.forget(store).map(|()| false) }
        });
        if leaves_by_itself?.0 {
            let has_left = cluster.node.map_where(|map| !map.members.contains_key(&store));
            let slow = || Failure::not_now("its backup has not taken it over yet; try again");
            cluster.wait(cluster.patience(), has_left).ok_or_else(slow)?;
        }
        tracing::warn!(node, may_lose_data, "forgot a node");
        Ok(())
    }
}

/// Returns whether a running node has a copy of the store, and will take it out of the map in good order.
fn check_forgettable(
    map: &Map,
    store: StoreId,
    may_lose_data: bool,
) -> Result<bool, tenon_cluster::Error> {
    let Some(member) = map.members.get(&store).filter(|it| !it.is_live()) else { return Ok(false) };
    let backup = member.backup.as_ref().filter(|it| it.is_whole).map(|it| &it.node);
    let heir = member.host.as_ref().or(backup).and_then(|name| map.node(name)).map(|it| it.1);
    let name = &member.card.name;
    match heir.map(|heir| (&heir.card.name, heir.is_live())) {
        heir if !map.needs(store) => Ok(matches!(heir, Some((_, true)))),
        Some((heir, true)) => Err(Refused(format!(
            "node {heir:?} has a whole copy of node {name:?} and takes it over, so nothing need be given up; \
             `tenon cluster status` shows how far that is"
        ))),
        _ if may_lose_data => Ok(false),
        Some((heir, false)) => Err(Refused(format!(
            "only node {name:?} and node {heir:?} have its data; start either, or give the data up with --lose-data"
        ))),
        None => Err(Refused(format!(
            "node {name:?} has data that no other has; start it, or give the data up with --lose-data"
        ))),
    }
}
