//! One revision of a tenant's routes, in a form that is quick to ask. No I/O.

use std::sync::{Arc, OnceLock};

use tenon_protocol::Operation;

use super::racks::Rack;
use crate::connection::Channel;
use crate::{Error, ErrorKind, Result, Route, Routes, Slot, Slots};

/// Which routes something was taken from. The default is that of a single server.
#[derive(Default)]
pub(super) struct Edition {
    cluster: String,
    pub revision: u64,
}

impl Edition {
    pub fn of(routes: &Routes) -> Self {
        Self { cluster: routes.cluster.clone(), revision: routes.revision }
    }

    /// Revisions begin again in a cluster that has been restored from a backup.
    pub fn is_before(&self, routes: &Routes) -> bool {
        self.cluster != routes.cluster || self.revision < routes.revision
    }
}

#[derive(Default)]
pub(crate) struct Map {
    pub(super) edition: Edition,
    pub is_spread: bool,
    owners: Vec<Owner>,
    /// Each slot's number in `owners`. Only a spread tenant has it.
    by_slot: Box<[u16]>,
}

/// A node that owns some of the tenant's slots.
pub(super) struct Owner {
    pub route: Route,
    pub channel: OnceLock<Arc<Channel>>,
    pub rack: Option<Arc<Rack>>,
}

impl Map {
    pub(super) fn new(routes: &Routes) -> Self {
        let owning = routes.nodes.iter().filter(|route| !route.slots.is_empty()).cloned();
        let racks = Rack::all_in(routes);
        let owner = |route: Route| {
            let rack = route.rack.as_ref().and_then(|name| racks.get(&**name).cloned());
            Owner { route, channel: OnceLock::new(), rack }
        };
        let owners: Vec<_> = owning.map(owner).collect();
        let mut by_slot = Vec::new();
        if routes.is_spread {
            by_slot.resize(Slot::COUNT.into(), u16::MAX);
            for (owner, number) in owners.iter().zip(0..u16::MAX) {
                for range in owner.route.slots.ranges() {
                    by_slot[usize::from(*range.start())..=usize::from(*range.end())].fill(number);
                }
            }
        }
        Self {
            edition: Edition::of(routes),
            is_spread: routes.is_spread,
            owners,
            by_slot: by_slot.into(),
        }
    }

    /// Is equal for operations that go to the same node. It fails for one that no node would take.
    #[inline]
    pub fn owner_number(&self, operation: Operation) -> Result<usize> {
        if self.is_spread { operation.slot().map(|slot| self.number_at(slot)) } else { Ok(0) }
    }

    /// `None` if the map names no owner.
    #[inline]
    pub(super) fn owner(&self, operation: Operation) -> Result<Option<&Owner>> {
        self.owner_number(operation).map(|number| self.owners.get(number))
    }

    /// The same for a scan. It fails with `StaleView` if the slots must be [split](Self::first_part).
    pub(super) fn owner_of_all(&self, encoded: &[u8]) -> Result<Option<&Owner>> {
        let slots = Slots::from_bytes(encoded).ok().filter(|slots| !slots.is_empty());
        let slots = slots.unwrap_or_else(Slots::all);
        match self.first_part(&slots) == slots {
            true => Ok(self.owner_of_first(&slots)),
            false => Err(Error::new(ErrorKind::StaleView, "the slots are on several nodes")),
        }
    }

    /// Those of `slots` that are on the same node as the first.
    pub fn first_part(&self, slots: &Slots) -> Slots {
        match self.owner_of_first(slots).filter(|_| self.is_spread) {
            Some(owner) => slots & &owner.route.slots,
            None => slots.clone(),
        }
    }

    pub(super) fn has_racks(&self) -> bool {
        self.owners.iter().any(|owner| owner.rack.is_some())
    }

    pub fn owner_count(&self) -> usize {
        self.owners.len()
    }

    fn owner_of_first(&self, slots: &Slots) -> Option<&Owner> {
        self.owners.get(self.number_at(slots.iter().next()?))
    }

    #[inline]
    fn number_at(&self, slot: Slot) -> usize {
        self.by_slot.get(usize::from(slot.number())).map_or(0, |number| usize::from(*number))
    }
}
