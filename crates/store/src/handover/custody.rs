//! Which of a tenant's slots this store serves, and what that makes of an operation on a key.
//!
//! Each operation looks at the custody in the turn in which it reads or commits. So a change needs
//! no lock and stops nobody: each thread crosses into it with its next turn, and it is complete when
//! the turns that were open have ended.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Poll, Waker};

use tenon_slot::{Mask, Slot, Slots};

use super::sample::Sample;
use super::{Arrival, Membership};
use crate::log::Progress;
use crate::log::manifest::Event;
use crate::marks::Marks;
use crate::published::Published;
use crate::space::Key;
use crate::sync::{Mutex, SeqCst};
use crate::turn::{Turn, with_turn};
use crate::{Error, Result, Tenant, TenantId, Version};

/// Some slots of each of some tenants.
pub type Parts = BTreeMap<TenantId, Slots>;

/// What a member does with one tenant.
#[derive(Clone, Default, PartialEq)]
pub struct Custody {
    /// The slots that it serves.
    pub owned: Slots,
    /// Those of them whose records are on their way.
    pub arrivals: Vec<Arc<Arrival>>,
    /// Whether it may still have records of other slots.
    pub has_strays: bool,
}

impl Custody {
    fn flags(&self) -> u32 {
        let is_moving = self.has_strays || !self.arrivals.is_empty();
        (u32::from(!self.owned.is_all()) * Marks::PARTIAL) | (u32::from(is_moving) * Marks::MOVING)
    }
}

/// A custody, ready to be asked.
pub struct Charge {
    pub owned: Slots,
    pub mask: Mask,
    pub arrivals: Vec<(Mask, Arc<Arrival>)>,
}

impl Charge {
    fn new(id: TenantId, Custody { owned, arrivals, .. }: Custody) -> Self {
        let arrivals = arrivals.into_iter().map(|it| (it.parts()[&id].mask(), it)).collect();
        Self { mask: owned.mask(), owned, arrivals }
    }
}

/// What each tenant has for all this.
pub struct Keeping {
    pub charge: Published<Charge>,
    changes: Progress,
    pub(super) sample: Mutex<Sample>,
}

impl Keeping {
    /// With the flags that go with it. A member serves nothing until it is told to.
    pub fn new(id: TenantId, is_member: bool) -> (Self, u32) {
        let custody = match is_member && id != TenantId::RESERVED {
            true => Custody { has_strays: true, ..Custody::default() },
            false => Custody { owned: Slots::all(), ..Custody::default() },
        };
        let (flags, charge) = (custody.flags(), Published::new(Charge::new(id, custody)));
        (Self { charge, changes: Progress::default(), sample: Mutex::default() }, flags)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    /// A write that depends on nothing, and so need not wait for the key's record.
    Write,
}

/// Why an operation cannot go on.
pub enum Bar<'t> {
    Refused(Error),
    Awaited(&'t Arrival),
}

impl Tenant {
    /// Whether a transaction may touch one slot only, so that its slots may lie on different nodes.
    #[doc(hidden)]
    #[inline]
    pub fn is_spread(&self) -> bool {
        self.space.is_spread
    }

    /// Ready when no slot of the tenant is on its way from here or to here, so that the index has
    /// just what the store serves. It fails for a whole tenant that is elsewhere.
    #[doc(hidden)]
    pub fn poll_settled(&self, turn: &Turn, waker: &Waker) -> Poll<Result<()>> {
        let Keeping { charge, changes, .. } = &self.space.keeping;
        loop {
            let seen = changes.get();
            if self.is_elsewhere(charge.get(turn)) {
                return Poll::Ready(Err(turn.moved(Slot::default())));
            } else if !self.space.marks().has_any(Marks::MOVING) {
                return Poll::Ready(Ok(()));
            }
            std::task::ready!(changes.poll(seen + 1, waker));
        }
    }

    /// Of a spread tenant each node has a part, even if that is empty.
    pub(crate) fn is_elsewhere(&self, charge: &Charge) -> bool {
        charge.owned.is_empty() && !self.space.is_spread
    }

    /// A key that has been prefetched has it in its entry, which is quicker than its checksum.
    #[inline]
    pub(crate) fn slot(&self, key: &Key, turn: &Turn) -> Slot {
        let found = key.place.filter(|_| self.space.is_spread).and_then(|_| self.newest(key, turn));
        found.map_or_else(|| self.space.slot(key), |newest| newest.entry.slot())
    }

    /// Ask before looking at the index, in the same turn: what passes once passes from then on.
    #[inline(never)]
    pub(crate) fn bar<'t>(
        &'t self,
        (key, slot): (&Key, Slot),
        access: Access,
        turn: &'t Turn,
    ) -> Option<Bar<'t>> {
        let charge = self.space.keeping.charge.get(turn);
        if !charge.mask.contains(slot) {
            return Some(Bar::Refused(turn.moved(Slot::of(key.bytes))));
        }
        if self.space.marks().has_any(Marks::SAMPLING) {
            self.space.note_use(key.hash, slot);
        }
        let (_, arrival) = charge.arrivals.iter().find(|(mask, _)| mask.contains(slot))?;
        let Some(trusted) = arrival.trusted_version() else { return Some(Bar::Awaited(arrival)) };
        let version = || self.newest(key, turn).map_or(Version::ABSENT, |it| it.stored.version());
        let passes =
            access == Access::Write || version() >= trusted || arrival.knows(self.id(), key);
        // Last: once it is closed, what is said to have come may not have been replayed.
        (!passes || arrival.is_closed()).then_some(Bar::Awaited(arrival))
    }
}

impl Membership<'_> {
    /// Changes what the store serves. When it returns, no operation is under way that went by what
    /// held before; a transaction that has begun will run again.
    pub fn set_custody(&self, changes: Vec<(Tenant, Custody)>) {
        for (Tenant { space, .. }, custody) in &changes {
            let (flags, charge) = (custody.flags(), Charge::new(space.id, custody.clone()));
            with_turn(|turn| {
                let old = space.keeping.charge.swap(charge, turn);
                space.change_marks(|marks| marks.with_custody(flags));

                old.arrivals
                    .iter()
                    .filter(|(_, it)| !custody.arrivals.contains(it))
                    .for_each(|(_, it)| it.close());
            });
        }
        Turn::await_open();
        for (tenant @ Tenant { space, .. }, custody) in &changes {
            if custody.flags() & Marks::MOVING == 0 && space.arrived_epoch.load(SeqCst) == u64::MAX
            {
                self.store.core.note(Event::Arrived(space.id.0));
                space.arrived_epoch.store(self.store.core.heap.epoch(), SeqCst);
            }
            space.keeping.changes.raise_to(space.keeping.changes.get() + 1);
            tenant.end_watches();
        }
    }

    /// Removes the records of slots that the store does not serve, and reads none of them. They stay
    /// gone once the present epoch is durable.
    pub fn drop_strays(&self, parts: &Parts) {
        let tenants =
            || parts.iter().filter_map(|(id, slots)| Some((self.store.tenant(*id)?, slots)));
        for (tenant, slots) in tenants() {
            let (mask, mut next) = (slots.mask(), Some(0));
            while let Some(hash) = next {
                next = with_turn(|turn| tenant.empty_page_of_slots(hash, &mask, turn));
            }
            if slots.is_all() {
                _ = with_turn(|turn| tenant.space.index.shrink_emptied(turn));
            }
        }
        // A reader that has found one of them must still see that it is not to be shown.
        Turn::await_open();
        let Some(end) = self.store.core.begin_new_segments() else { return };
        for (tenant, slots) in tenants() {
            for range in slots.ranges() {
                self.store.core.note(Event::Left {
                    tenant: tenant.id().0,
                    slots: range.into_inner(),
                    end,
                });
            }
        }
    }
}
