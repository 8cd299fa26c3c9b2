//! The changes by which stores come and go.

use std::collections::BTreeMap;

use tenon_store::{Store, TenantId};

use super::{Catalog, Holding, Map, Member, StoreId};
use crate::error::{Error, Result};

/// The stores that take slots, each with how many it owns.
pub(super) struct Rooms(BTreeMap<StoreId, usize>);

impl Rooms {
    /// The emptiest, which is then counted as having one more tenant.
    pub fn next(&mut self) -> Result<StoreId> {
        let none = || Error::Refused("no other node is running and undrained".into());
        let (store, slots) = self.0.iter_mut().min_by_key(|(_, slots)| **slots).ok_or_else(none)?;
        *slots += usize::from(tenon_slot::Slot::COUNT);
        Ok(*store)
    }
}

impl Map {
    /// The store of the node with this name.
    pub fn find(&self, name: &str) -> Result<StoreId> {
        let missing = || {
            Error::NotFound(format!("there is no node {name:?}; `tenon cluster status` lists them"))
        };
        self.node(name).map(|(store, _)| store).ok_or_else(missing)
    }

    /// The member that is the node with this name now.
    pub fn node(&self, name: &str) -> Option<(StoreId, &Member)> {
        self.nodes().find(|(_, member)| member.card.name == name)
    }

    /// The members that have not been taken over.
    pub fn nodes(&self) -> impl Iterator<Item = (StoreId, &Member)> {
        self.members
            .iter()
            .filter(|(_, it)| it.host.is_none())
            .map(|(store, member)| (*store, member))
    }

    /// The node that answers for a store: its own, or the one that has taken it over.
    pub fn keeper_of(&self, store: StoreId) -> Option<&Member> {
        let member = self.members.get(&store)?;
        member.host.as_ref().map_or(Some(member), |host| Some(self.node(host)?.1))
    }

    /// Whether anything would be lost with `store`.
    pub fn needs(&self, store: StoreId) -> bool {
        self.catalog.owner == store
            || self.catalog.source == Some(store)
            || self.holdings().any(|(_, it)| it.owner == store || it.sources.contains(&store))
    }

    /// Gives all that `store` owns to the others, and nothing to it until that is undone.
    pub fn drain(&mut self, store: StoreId) -> Result<()> {
        self.check_live(store)?;
        self.set_draining(store, true);
        self.disown(store)
    }

    /// Keeps `store` from being given anything, or lets it be again.
    pub fn set_draining(&mut self, store: StoreId, is_draining: bool) {
        self.members.entry(store).and_modify(|member| member.is_draining = is_draining);
    }

    /// Goes on without a store that no longer runs, and without all that only it had.
    pub fn forget(&mut self, store: StoreId) -> Result<()> {
        if let Some(member) = self.members.get(&store).filter(|it| it.is_live()) {
            let name = &member.card.name;
            return Err(Error::Refused(format!(
                "node {name:?} is running; drain it, and then stop it"
            )));
        }
        self.disown(store)?;
        self.members.remove(&store);
        self.catalog.source.take_if(|source| *source == store);
        let has_it =
            |holding: &Holding| holding.has_strays_in(store) || holding.origin == Some(store);
        self.edit(&self.parts_where(has_it), |map, holding| {
            holding.leftovers.remove(&store);
            holding.origin.take_if(|origin| *origin == store);
            if holding.sources.remove(&store) {
                holding.since = map.revision;
            }
        });
        Ok(())
    }

    /// A cluster of one, which has all that `store` has.
    pub(crate) fn found(store: &Store, member: Member, charter: Vec<u8>) -> Self {
        let owner = StoreId(store.membership().store_id());
        let mut map = Self {
            revision: 1,
            secret: store.membership().secret(),
            charter,
            is_durable: store.membership().mirror().is_some(),
            moved_at: 0,
            next_tenant: store.membership().next_tenant_id().0,
            members: [(owner, member)].into(),
            catalog: Catalog { owner, source: None, since: 1 },
            tenants: BTreeMap::new(),
        };
        let tenants = [TenantId::DEFAULT].into_iter().chain(store.tenant_ids());
        tenants
            .filter_map(|id| store.tenant(id))
            .for_each(|it| map.place(it.id(), it.is_spread(), owner));
        map
    }

    /// Makes the whole backup of `store` the owner of all that it owns, with its copy as the source.
    pub(crate) fn take_over(&mut self, store: StoreId) -> Result<()> {
        let member = self.members.get(&store).filter(|it| it.host.is_none());
        let backup = member.and_then(|it| it.backup.clone()).filter(|it| it.is_whole);
        let host =
            backup.ok_or_else(|| Error::Refused("the store has no whole backup".into()))?.node;
        let heir = self.find(&host)?;
        self.members
            .entry(store)
            .and_modify(|it| (it.host, it.backup, it.next_backup) = (Some(host), None, None));
        self.moved_at = self.revision;
        if self.catalog.owner == store {
            self.hand_catalog_to(heir);
        }
        let has_it =
            |holding: &Holding| holding.owner == store || holding.leftovers.contains_key(&store);
        self.edit(&self.parts_where(has_it), |map, holding| {
            if holding.owner == store {
                map.hand_over(holding, heir);
                holding.origin = None;
            }
            holding.leftovers.remove(&store);
        });
        Ok(())
    }

    /// Gives each holding of `store` to whoever then owns least.
    pub(crate) fn disown(&mut self, store: StoreId) -> Result<()> {
        let (parts, mut rooms) = (self.parts_where(|holding| holding.owner == store), self.rooms());
        if self.catalog.owner == store {
            self.hand_catalog_to(self.rooms().next()?);
        }
        for part in parts {
            let target = rooms.next()?;
            self.edit(&[part].into(), |map, holding| map.hand_over(holding, target));
        }
        Ok(())
    }

    pub(super) fn rooms(&self) -> Rooms {
        let open = self.members.keys().filter(|store| self.check_takes_slots(**store).is_ok());
        let mut rooms: BTreeMap<_, _> = open.map(|store| (*store, 0)).collect();
        for (_, holding) in self.holdings() {
            rooms.entry(holding.owner).and_modify(|slots| *slots += holding.slots.len());
        }
        Rooms(rooms)
    }

    pub(super) fn check_takes_slots(&self, store: StoreId) -> Result<()> {
        self.check_live(store)?;
        let Member { card, is_draining: true, .. } = &self.members[&store] else { return Ok(()) };
        Err(Error::Refused(format!(
            "node {:?} is drained; end that with `tenon cluster drain --undo`",
            card.name
        )))
    }

    pub(super) fn check_live(&self, store: StoreId) -> Result<()> {
        match self.members.get(&store) {
            Some(member) if member.is_live() => Ok(()),
            Some(member) => Err(Error::Refused(format!(
                "node {:?} is down; try again when it is back or taken over",
                member.card.name
            ))),
            None => Err(Error::NotFound("the node has left the cluster".into())),
        }
    }

    /// An owner that has not cleared its source has changed nothing, so that source stays.
    fn hand_catalog_to(&mut self, owner: StoreId) {
        let source = self.catalog.source.unwrap_or(self.catalog.owner);
        self.catalog =
            Catalog { owner, source: Some(source).filter(|it| *it != owner), since: self.revision };
    }
}
