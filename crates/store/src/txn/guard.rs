//! Holds an attempt to the slots that its store serves, and to one of them if its tenant is spread.

use tenon_slot::{Mask, Slot, Slots};

use super::{Miss, Txn};
use crate::handover::{Access, Bar, Span, Want};
use crate::marks::Marks;
use crate::space::Key;
use crate::turn::Turn;
use crate::{Error, Tenant};

/// Any of these has each key looked at.
const GUARDED: u32 = Marks::SPREAD | Marks::PARTIAL | Marks::MOVING | Marks::SAMPLING;

/// The slots that an attempt may touch, if its tenant is spread.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Reach {
    #[default]
    FirstKey,
    Only(Slot),
    Any,
}

impl Txn {
    /// Holds the attempt to the slot of `routing_key`, if its tenant is spread.
    #[inline]
    pub fn confine(&mut self, routing_key: impl FnOnce() -> Slot) -> Result<(), Error> {
        if self.marks.has_any(Marks::SPREAD) { self.reach_for(routing_key()) } else { Ok(()) }
    }

    /// Lets the attempt touch all the slots that the store serves.
    pub(crate) fn unconfine(&mut self) {
        self.reach = Reach::Any;
    }

    #[inline(always)]
    pub(super) fn is_guarded(&self) -> bool {
        self.marks.has_any(GUARDED)
    }

    #[inline(never)]
    pub(super) fn guard(
        &mut self,
        tenant: &Tenant,
        key: &Key,
        access: Access,
        turn: &Turn,
    ) -> Result<(), Miss> {
        let slot = tenant.slot(key, turn);
        self.reach_for(slot).map_err(Miss::Failed)?;
        match tenant.bar((key, slot), access, turn) {
            None => Ok(()),
            Some(Bar::Refused(error)) => Err(Miss::Failed(self.refuse(error))),
            Some(Bar::Awaited(arrival)) => {
                let awaiting = self.fetches.get_or_insert_default().begin_wait(key.bytes.len());
                arrival.wait(Want::of(tenant.id(), key), key.hash, awaiting);
                Err(Miss::Cold)
            }
        }
    }

    /// Dooms the attempt unless all its writes may be committed now.
    #[cold]
    pub(super) fn guard_writes(&mut self, tenant: &Tenant, turn: &Turn) {
        let writes = std::mem::take(&mut self.writes);
        let mut keys = (0..writes.len()).map(|at| writes.at(at).key);
        self.is_doomed |= keys.any(|key| self.guard(tenant, &key, Access::Write, turn).is_err());
        self.writes = writes;
    }

    /// The slots that a scan from the hash `from` may show, which are `wanted` or else all that the
    /// store serves, and the hash up to which it has their records. With none, the attempt is doomed.
    pub(crate) fn guard_scan(
        &mut self,
        tenant: &Tenant,
        wanted: Option<&Slots>,
        from: u32,
        turn: &Turn,
    ) -> Option<(Mask, u64)> {
        let charge = tenant.space.keeping.charge.get(turn);
        let lacking = wanted.and_then(|wanted| (wanted - &charge.owned).iter().next());
        if let Some(slot) = lacking.or(tenant.is_elsewhere(charge).then(Slot::default)) {
            self.refuse(turn.moved(slot));
            return None;
        }
        let mut end = Span::END;
        for (_, arrival) in &charge.arrivals {
            if wanted.is_some_and(|wanted| (wanted & &arrival.parts()[&tenant.id()]).is_empty()) {
                continue;
            }
            let Some(until) = arrival.whole_until(tenant.id(), from) else {
                arrival.wait(
                    Want::Page(tenant.id(), from),
                    from,
                    self.fetches.get_or_insert_default().begin_wait(0),
                );
                self.doom();
                return None;
            };
            end = end.min(until);
        }
        Some((wanted.map_or_else(|| charge.mask.clone(), Slots::mask), end))
    }

    fn reach_for(&mut self, slot: Slot) -> Result<(), Error> {
        match self.reach {
            Reach::FirstKey => self.reach = Reach::Only(slot),
            Reach::Only(own) if own != slot => return Err(self.refuse(Error::CrossSlot)),
            _ => {}
        }
        Ok(())
    }

    /// Makes the whole attempt fail, whatever its caller does with the error.
    #[cold]
    fn refuse(&mut self, error: Error) -> Error {
        self.is_doomed = true;
        (**self.refusal.get_or_insert_with(|| Box::new(error))).clone()
    }
}
