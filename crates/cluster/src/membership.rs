//! How a store comes into the map when its node starts.

use std::time::Duration;

use tenon_store::Store;

use crate::error::{Error, Result};
use crate::{Card, Map, Member, Registry, Settings, StoreId, World};

/// A store of the same name gets this many leases to be taken over.
const LEASES_FOR_NAMESAKE: u32 = 4;

/// Returns the map that has it with a new lease, and when that was asked for.
pub async fn enter(
    store: &Store,
    settings: &Settings,
    world: &dyn World,
    registry: &dyn Registry,
) -> Result<(Map, Duration)> {
    let (began, mut has_said) = (world.now(), false);
    loop {
        let old = registry.read().await.map_err(Error::registry)?;
        let namesake = old.as_ref().map(|map| check(map, store, settings)).transpose()?.flatten();
        if let Some(namesake) = namesake {
            if world.now() - began > namesake.lease_time * LEASES_FOR_NAMESAKE {
                return Err(name_is_taken(namesake));
            }
            if !std::mem::replace(&mut has_said, true) {
                let Card { name, address, .. } = &namesake.card;
                tracing::warn!(
                    node = name,
                    address,
                    "waiting for another node of this name to end"
                );
            }
            world.sleep(settings.lease / 16).await;
            continue;
        }
        let asked_at = world.now();
        let member = Member {
            card: settings.card.clone(),
            lease: registry.grant(settings.lease).await.map_err(Error::registry)?,
            lease_time: settings.lease,
            is_lapsed: false,
            view: 1,
            backup: None,
            next_backup: None,
            is_draining: false,
            host: None,
        };
        let new = match &old {
            None if settings.has_joined && !store.membership().is_blank() => {
                return Err(Error::NoCluster);
            }
            None => Map::found(store, member, settings.charter.clone()),
            Some(old) => with_member(old, StoreId(store.membership().store_id()), member),
        };
        if registry.replace(old.as_ref(), &new).await.map_err(Error::registry)? {
            return Ok((new, asked_at));
        }
        world.sleep(Duration::from_micros(world.random() % 20_000)).await;
    }
}

/// Fails if `store` cannot be in `map`, and returns the member that it must wait for.
fn check<'m>(map: &'m Map, store: &Store, settings: &Settings) -> Result<Option<&'m Member>> {
    let name = &settings.card.name;
    match map.members.get(&StoreId(store.membership().store_id())) {
        _ if map.is_durable != store.membership().mirror().is_some() => Err(Error::Refused(
            "either all nodes of a cluster have --durability off, or none".into(),
        )),
        _ if map.secret != store.membership().secret() => Err(Error::Foreign),
        Some(Member { card, .. }) if card.name != *name => Err(Error::Refused(format!(
            "the data folder is that of node {:?}; give it that name",
            card.name
        ))),
        Some(member) => member.host.as_ref().map_or(Ok(None), |_| Err(Error::Retired)),
        // What was in the memory of a lone node is gone, and nobody else is there to say so.
        None if store.membership().is_blank() => {
            Ok(map.node(name).map(|it| it.1).filter(|it| map.is_durable || !it.is_lapsed))
        }
        None => Err(if settings.has_joined { Error::Retired } else { Error::Foreign }),
    }
}

fn with_member(old: &Map, store: StoreId, new: Member) -> Map {
    let mut map = Map { revision: old.revision + 1, ..old.clone() };
    let namesake = old.node(&new.card.name).map(|(id, _)| id).filter(|id| *id != store);
    let member = match old.members.get(&store) {
        Some(own) => Member {
            card: new.card,
            lease: new.lease,
            lease_time: new.lease_time,
            is_lapsed: false,
            ..own.clone()
        },
        None => new,
    };
    map.members.insert(store, member);
    namesake
        .into_iter()
        .for_each(|id| map.forget(id).expect("its lease has ended, and there is a new node"));
    map
}

fn name_is_taken(Member { card, is_lapsed, .. }: &Member) -> Error {
    let name = &card.name;
    Error::Refused(match is_lapsed {
        false => format!(
            "a node named {name:?} is running at {}; choose another name with --node",
            card.address
        ),
        true => format!(
            "node {name:?} had another data folder, and no backup has taken that over; start its backup, \
             bring the folder back, or give its data up with `tenon cluster forget`"
        ),
    })
}
