//! Puts records that have their versions already into an index. Of each key, the highest wins.

use crate::Result;
use crate::heap::{ColdRecord, Entry, Segment, Stored};
use crate::index::Latched;
use crate::log::directory::Listing;
use crate::memory::Burst;
use crate::quota::Growth;
use crate::shared::Core;
use crate::space::Space;
use crate::sync::Backoff;
use crate::tenant::PREFETCH_KEYS;
use crate::turn::Turn;
use crate::{Table, Version};

/// A record that asks for its key's place. One in memory is void, and stays so unless it wins.
#[derive(Clone, Copy)]
pub struct Offer<'t> {
    pub hash: u32,
    pub entry: Entry<'t>,
    pub stored: Stored<'t>,
    pub version: Version,
}

/// A page that is being merged into. Offers in the order of their hashes share its latch, and what
/// they add is counted before any writer can take that away again.
struct Open<'t> {
    space: &'t Space,
    latched: Latched<'t>,
    hash: u32,
    table: Table,
    growth: Growth,
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.space.count(self.table, self.growth);
    }
}

impl Core {
    /// Each offer ends up in the index or is discarded, also after an error.
    pub fn merge(&self, space: &Space, offers: &[Offer], turn: &Turn) -> Result<()> {
        let mut open: Option<Open> = None;
        for (at, offer) in offers.iter().enumerate() {
            // A page that takes one offer after another is in the cache.
            let is_open =
                || open.as_ref().is_some_and(|it| it.latched.page().shares(it.hash, offer.hash));
            if at.is_multiple_of(PREFETCH_KEYS) && !is_open() {
                prefetch(space, &offers[at..], turn);
            }
            self.offer(space, &mut open, offer, turn)
                .inspect_err(|_| offers[at..].iter().for_each(|it| self.heap.discard(it.entry)))?;
        }
        Ok(())
    }

    /// Merges the records of a cold segment from the `start`th on, as far as they are of one
    /// tenant, and those that `counts` passes. Returns how many it has dealt with.
    pub fn merge_listed(
        &self,
        (segment, listings): (&Segment, &[Listing]),
        start: usize,
        counts: impl Fn(&Space, &ColdRecord) -> bool,
        turn: &Turn,
    ) -> (usize, Result<()>) {
        const RUN: usize = 8 * PREFETCH_KEYS;
        let is_void = |listing: &Listing| listing.record.version == Version::ABSENT;
        let first = listings[start..].iter().take(RUN).find(|it| !is_void(it));
        let tenant = first.unwrap_or(&listings[start]).tenant;
        let run =
            listings[start..].iter().take(RUN).take_while(|it| it.tenant == tenant || is_void(it));
        let (space, mut offers, mut count) = (self.space(tenant), Vec::new(), 0);
        for &Listing { hash, record, .. } in run {
            let entry = segment.listed_entry(listings, start + count);
            count += 1;
            match space
                .as_ref()
                .filter(|it| record.version != Version::ABSENT && counts(it, &record))
            {
                Some(space) => offers.push(Offer {
                    hash,
                    entry: entry.with_slot(space.slot_in(record.fingerprint)),
                    stored: Stored::Cold(record),
                    version: record.version,
                }),
                None => self.heap.discard(entry),
            }
        }
        (count, space.map_or(Ok(()), |space| self.merge(&space, &offers, turn)))
    }

    #[inline(always)]
    fn offer<'t>(
        &self,
        space: &'t Space,
        place: &mut Option<Open<'t>>,
        &Offer { hash, entry, stored, version }: &Offer,
        turn: &'t Turn,
    ) -> Result<()> {
        let (table, backoff) = (stored.table(), Backoff::default());
        place.take_if(|open| open.table != table || !open.latched.page().shares(open.hash, hash));
        loop {
            let open = place.get_or_insert_with(|| {
                let latched = space.index.latch(hash, turn);
                Open { space, latched, hash, table, growth: Growth::default() }
            });
            space.check_not_removed()?;
            let old = open.latched.page().find(hash, |slot, old| {
                let found = self.heap.look(old);
                space.have_one_key(found, stored).then(|| (slot, old, found.version()))
            });
            match old {
                Some((_, old, _)) if old.is_locked() => {
                    *place = None;
                    backoff.wait();
                    continue;
                }
                Some((.., old_version)) if old_version >= version => {
                    self.heap.discard(entry);
                    return Ok(());
                }
                None if open.latched.is_full() => {
                    *place = None;
                    let latched = space.index.latch(hash, turn);
                    if latched.is_full() {
                        space.index.grow(latched, hash, turn)?;
                    }
                    continue;
                }
                _ => {}
            }
            if let Stored::Warm(record) = stored {
                record.stamp(version);
            }
            match old {
                Some((slot, old, _)) => {
                    open.latched.replace(slot, entry);
                    self.heap.discard(old);
                }
                None => open.latched.insert(hash, entry),
            }
            open.growth = open.growth + Growth::between(old.map(|(_, old, _)| old), Some(entry));
            return Ok(());
        }
    }
}

fn prefetch(space: &Space, offers: &[Offer], turn: &Turn) {
    let mut burst = Burst::default();
    for offer in offers.iter().take(PREFETCH_KEYS) {
        let page = space.index.page(offer.hash, turn);
        page.prefetch(offer.hash, &mut burst);
        page.prefetch_latch(&mut burst);
    }
    burst.issue();
}
