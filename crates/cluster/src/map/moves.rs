//! The changes that give slots an owner.

use std::collections::BTreeMap;
use std::sync::Arc;

use tenon_slot::Slots;
use tenon_store::TenantId;
use tenon_store::engine::Parts;

use super::{Holding, Map, Move, Placement, StoreId};
use crate::error::{Error, Result};

impl Map {
    /// Gives a new tenant its id, and to the node that owns least.
    pub fn add_tenant(&mut self, is_spread: bool) -> Result<TenantId> {
        let (id, owner) = (TenantId(self.next_tenant), self.rooms().next()?);
        self.next_tenant += 1;
        self.place(id, is_spread, owner);
        Ok(id)
    }

    /// Has every node remove the tenant's records.
    pub fn remove_tenant(&mut self, id: TenantId) {
        self.tenants.remove(&id);
    }

    /// Gives `target` a tenant, or some slots of a spread one, from whoever owns them.
    pub fn migrate(
        &mut self,
        tenant: TenantId,
        slots: Option<&Slots>,
        target: StoreId,
    ) -> Result<()> {
        let placement = self
            .tenants
            .get(&tenant)
            .ok_or_else(|| Error::NotFound("the tenant has been deleted".into()))?;
        let slots = slots.cloned().unwrap_or_else(Slots::all);
        if !placement.is_spread && !slots.is_all() {
            return Err(Error::Refused(
                "the tenant is not spread, so it moves whole; leave out --slots".into(),
            ));
        }
        self.check_takes_slots(target)?;
        let from = placement.holdings.iter().filter(|it| !(&it.slots & &slots).is_empty());
        from.map(|holding| holding.owner).try_for_each(|owner| self.check_live(owner))?;
        self.edit(&[(tenant, slots)].into(), |map, holding| map.hand_over(holding, target));
        Ok(())
    }

    /// Gives the moving slots of one tenant, or of all, back. Returns those that it could.
    pub fn cancel(&mut self, tenant: Option<TenantId>) -> Parts {
        let is_open = |origin: &StoreId| self.check_takes_slots(*origin).is_ok();
        let mut parts = self.parts_where(|holding| holding.origin.as_ref().is_some_and(is_open));
        parts.retain(|id, _| tenant.is_none_or(|tenant| tenant == *id));
        self.edit(&parts, |map, holding| {
            map.hand_over(holding, holding.origin.expect("it was chosen for that"));
            holding.origin = None;
        });
        parts
    }

    /// The moves that their targets may carry out.
    pub fn moves(&self) -> Vec<Move> {
        let mut moves = BTreeMap::<_, Parts>::new();
        for (id, holding) in
            self.holdings().filter(|(_, it)| it.is_moving() && it.is_served_by(it.owner))
        {
            let parts = moves.entry((holding.owner, holding.since, &holding.sources)).or_default();
            let slots = parts.entry(id).or_default();
            *slots = &*slots | &holding.slots;
        }
        let moves = moves.into_iter();
        moves
            .map(|((target, since, sources), parts)| Move {
                target,
                since,
                sources: sources.clone(),
                parts,
            })
            .collect()
    }

    /// The slots of the holdings that pass.
    pub(crate) fn parts_where(&self, passes: impl Fn(&Holding) -> bool) -> Parts {
        let parts =
            self.tenants.iter().map(|(id, placement)| (*id, placement.slots_where(&passes)));
        parts.filter(|(_, slots)| !slots.is_empty()).collect()
    }

    /// Ends the dependence on the sources, for what has not been moved on meanwhile.
    pub(crate) fn complete(&mut self, done: &Move) {
        self.edit(&done.parts, |map, holding| {
            if (holding.owner, holding.since) == (done.target, done.since) {
                let sources = std::mem::take(&mut holding.sources).into_iter();
                let others =
                    sources.filter(|it| *it != done.target && map.members[it].host.is_none());
                holding.leftovers.extend(others.map(|source| (source, map.revision)));
                (holding.since, holding.origin) = (0, None);
            }
        });
    }

    /// Notes that `store` has dropped what it had of `parts` at `revision`.
    pub(crate) fn clear_leftovers(&mut self, store: StoreId, parts: &Parts, revision: u64) {
        self.edit(parts, |map, holding| {
            if holding.leftovers.get(&store).is_some_and(|since| *since <= revision) {
                holding.leftovers.remove(&store);
                if holding.owner == store {
                    holding.since = map.revision;
                    map.change_view(store);
                }
            }
        });
    }

    pub(super) fn place(&mut self, id: TenantId, is_spread: bool, owner: StoreId) {
        let (sources, leftovers) = Default::default();
        let holding =
            Holding { slots: Slots::all(), owner, sources, since: 0, origin: None, leftovers };
        self.tenants.insert(id, Arc::new(Placement { is_spread, holdings: vec![holding] }));
    }

    pub(super) fn hand_over(&mut self, holding: &mut Holding, target: StoreId) {
        let owner = holding.owner;
        if owner != target {
            holding.sources.extend(holding.is_served_by(owner).then_some(owner));
            (holding.owner, holding.since, holding.origin) = (target, self.revision, Some(owner));
            self.moved_at = self.revision;
            [owner, target].into_iter().for_each(|store| self.change_view(store));
        }
    }

    /// Changes what the holdings have of `parts`, splitting them as need be, and joins those that are
    /// then alike. `change` does not find the tenant in the map.
    pub(super) fn edit(&mut self, parts: &Parts, mut change: impl FnMut(&mut Self, &mut Holding)) {
        for (id, slots) in parts {
            let Some(old) = self.tenants.remove(id) else { continue };
            let mut holdings: Vec<Holding> = Vec::new();
            for holding in &old.holdings {
                let rest = Holding { slots: &holding.slots - slots, ..holding.clone() };
                let mut part = Holding { slots: &holding.slots & slots, ..holding.clone() };
                if !part.slots.is_empty() {
                    change(self, &mut part);
                }
                for new in [rest, part].into_iter().filter(|it| !it.slots.is_empty()) {
                    match holdings.iter_mut().find(|it| it.is_like(&new)) {
                        Some(alike) => alike.slots = &alike.slots | &new.slots,
                        None => holdings.push(new),
                    }
                }
            }
            self.tenants.insert(*id, Arc::new(Placement { is_spread: old.is_spread, holdings }));
        }
    }

    fn change_view(&mut self, store: StoreId) {
        let view = (self.revision % u64::from(u32::MAX - 1)) as u32 + 1;
        self.members.entry(store).and_modify(|member| member.view = view);
    }
}

impl Holding {
    fn is_like(&self, other: &Self) -> bool {
        let Self { slots: _, owner, sources, since, origin, leftovers } = self;
        (owner, sources, since, origin, leftovers)
            == (&other.owner, &other.sources, &other.since, &other.origin, &other.leftovers)
    }
}
