//! Moves cold records a segment at a time. One that lies in the shared tier stays there: the target
//! gets a directory of the records that it takes over, and its index then addresses that object.

use std::collections::BTreeSet;
use std::sync::Arc;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::{Departure, SideLog, cargo};
use crate::heap::{ColdRecord, Loaded, SegmentId};
use crate::log::directory::{self, Listing};
use crate::log::manifest::{Event, Number, Object, Sum};
use crate::log::sanity::is_sane_directory;
use crate::log::{Home, journal};
use crate::turn::with_turn;
use crate::{Error, Result, Version};

/// With fewer records than this, fetching each beats reading a segment that is in the file only.
const WORTH_READING: usize = 32;

/// An object of the shared tier that the target is to list too.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Loan {
    object: Object,
    sum: Sum,
}

/// What has become of a cold segment. Its bytes go with it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Lent {
    /// The bytes are a directory, to [borrow](SideLog::borrow) it with.
    Loan(Loan),
    /// They are its records, to [replay](SideLog::replay).
    Records,
    /// It is no longer cold, so pulls must not leave it out.
    Nothing,
}

impl Departure {
    /// The segments to [`lend`](Self::lend) before any bulk pull. It walks the tenants' indexes once.
    pub fn cold_segments(&self) -> &BTreeSet<Number> {
        self.cold.get_or_init(|| {
            let (heap, mut counts) = (&self.store.core.heap, HashMap::<SegmentId, usize>::new());
            for (tenant, mask) in self.parts.values().filter(|_| heap.has_cold()) {
                let mut next = Some(0);
                while let Some(from) = next {
                    next = with_turn(|turn| {
                        let (entries, next) =
                            tenant.settled_entries(from, |it| mask.contains(it.slot()), turn);
                        let cold = entries.iter().filter(|(_, entry)| heap.place(*entry).is_none());
                        cold.for_each(|(_, entry)| {
                            *counts.entry(entry.segment()).or_default() += 1
                        });
                        next
                    });
                }
            }
            let homes =
                counts.into_iter().filter_map(|(id, count)| Some((heap.cold_home(id)?, count)));
            let homes =
                homes.filter(|(home, count)| *count >= WORTH_READING || self.stays_in_tier(home));
            homes.map(|(home, _)| home.number).collect()
        })
    }

    /// The moving records that one of those has. It reads no object of the shared tier.
    pub fn lend(&self, number: Number) -> Result<(Lent, Vec<u8>)> {
        let (core, nothing) = (&self.store.core, Ok((Lent::Nothing, Vec::new())));
        let Some(log) = &core.heap.log else { return nothing };
        let Some(home) = log.homes.lock().0.get(&number).filter(|it| it.is_sealed()).cloned()
        else {
            return nothing;
        };
        let kept = home.kept();
        // Its blocks may be given up during a read, and a pull reports what is damaged.
        if let Some(extent) = kept.directory.filter(|_| self.stays_in_tier(&home)) {
            let Ok(bytes) = journal::read_checked(&*log.sources.disk, extent, "a directory") else {
                return nothing;
            };
            let listings = directory::decode(&bytes);
            let Some(is_moving) = self.find_moving(&home, &listings) else { return nothing };
            let loan = Loan { object: log.sources.object(number, kept.origin), sum: kept.sum };
            return Ok((
                Lent::Loan(loan),
                directory::encode(&without_the_rest(listings, &is_moving)),
            ));
        }
        let read = kept
            .local()
            .map(|extent| journal::read_checked(&*log.sources.disk, extent, "a segment"));
        let Some(Ok(bytes)) = read else { return nothing };
        let (loaded, mut out) = (Loaded::new(&bytes), Vec::new());
        let listings = directory::list(loaded.records(), |id| {
            self.parts.get(&id).map(|it| it.0.space.clone())
        });
        let Some(is_moving) = self.find_moving(&home, &listings) else { return nothing };
        for (((_, record, _), listing), _) in
            loaded.records().zip(&listings).zip(is_moving).filter(|it| it.1)
        {
            let slot = self.parts[&listing.tenant].0.space.slot_in(listing.record.fingerprint);
            cargo::pack(&mut out, (listing.hash, slot), record);
        }
        Ok((Lent::Records, out))
    }

    /// All of a replica is cold, so what it has in its file may well be in use.
    fn stays_in_tier(&self, home: &Home) -> bool {
        let copies = home.copies.lock();
        copies.is_uploaded && (self.store.opened.is_some() || copies.local.is_none())
    }

    /// For each listing, whether it is moving and its key's newest; or none unless `home` is cold.
    fn find_moving(&self, home: &Arc<Home>, listings: &[Listing]) -> Option<Vec<bool>> {
        let heap = &self.store.core.heap;
        with_turn(|turn| {
            let id = heap.cold_id(home)?;
            let is_moving = |listing: &Listing| {
                self.parts.get(&listing.tenant).is_some_and(|(tenant, mask)| {
                    let found = tenant.space.index.find(listing.hash, turn, |entry| {
                        (entry.segment() == id && entry.offset() == listing.record.offset as usize)
                            .then_some(entry)
                    });
                    found.is_some_and(|(entry, _)| mask.contains(entry.slot()))
                })
            };
            Some(listings.iter().map(is_moving).collect())
        })
    }
}

/// A record's size is the distance to the next, so one void listing stands for each run of the rest.
fn without_the_rest(listings: Vec<Listing>, is_moving: &[bool]) -> Vec<Listing> {
    let kept = listings
        .into_iter()
        .enumerate()
        .filter(|(at, _)| *at == 0 || is_moving[*at] || is_moving[at - 1]);
    kept.map(
        |(at, listing)| if is_moving[at] { listing } else { Listing::void(listing.record.offset) },
    )
    .collect()
}

impl SideLog {
    /// Takes over the records in `directory`, and returns how many they are. It fails as
    /// [`replay`](Self::replay) does.
    pub fn borrow(&mut self, Loan { object, sum }: Loan, directory: &[u8]) -> Result<u64> {
        let core = &self.store.core;
        let log =
            core.heap.log.as_ref().filter(|log| log.sources.tier.is_some()).ok_or(Error::NoTier)?;
        let listings = directory::decode(directory);
        let records =
            listings.iter().filter(|it| it.record.version != Version::ABSENT).count() as u64;
        if records == 0 {
            return Ok(0);
        } else if !is_sane_directory(&listings, sum, core.heap.epoch()) {
            return Err(Error::Io("another node has sent a directory that is malformed".into()));
        }
        let bytes = size_of::<ColdRecord>() as u64 * listings.len() as u64;
        (bytes <= core.spare_bytes())
            .then_some(())
            .ok_or_else(|| self.ask_for_room(Error::Full, bytes))?;
        let extent = log
            .place_directory(directory.to_vec())
            .map_err(|error| self.ask_for_room(error, 2 * bytes))?;

        // A floor that is laid once the arrival has closed must be above this segment.
        let open = |_: &_| {
            (!self.arrival.is_closed())
                .then(|| log.borrow_home(object, sum, extent, || core.heap.epoch()))
        };
        let Some(home) = with_turn(open) else {
            log.room.give_back(extent.blocks());
            return Ok(0);
        };
        let (number, born_epoch) = (home.number, home.born_epoch);
        core.note(Event::Borrowed { number, born_epoch, object, sum, directory: extent });
        let mut segment = core.heap.adopt(home, sum.len as usize, &listings)?;
        let (mut at, mut outcome) = (0, Ok(records));
        while at < listings.len() {
            let merged = with_turn(|turn| {
                let counts = outcome.is_ok() && !self.arrival.is_closed();
                core.merge_listed((&segment, &listings), at, |_, _| counts, turn)
            });
            at += merged.0;
            outcome = merged.1.and(outcome);
        }
        segment.sealed_epoch = core.heap.epoch();
        core.heap.seal(segment);
        outcome
    }
}
