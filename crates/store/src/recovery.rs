//! Rebuilds the indexes from the segments' directories. Of each key, the highest version wins.
//!
//! Every segment starts cold, so this takes time by the number of records and not by their size.

use std::sync::Arc;

use crate::heap::{ColdRecord, Entry, Loaded, Segment};
use crate::log::directory::{self, Listing};
use crate::log::manifest::{Kept, Number, Sum};
use crate::log::sanity::is_sane_directory;
use crate::log::{Log, journal};
use crate::memory::Burst;
use crate::shared::Core;
use crate::space::Space;
use crate::tenant::PREFETCH_KEYS;
use crate::turn::{Turn, with_turn};
use crate::{Error, Result, Version};

/// How many directories are read ahead of the one being indexed.
const READ_AHEAD: usize = 8;

impl Core {
    /// `unreadable` decides what becomes of a segment whose records cannot be listed.
    pub fn recover(
        &self,
        log: &Log,
        mut unreadable: impl FnMut(Error) -> Result<()>,
    ) -> Result<()> {
        let homes: Vec<_> = log.homes.lock().0.values().cloned().collect();
        let sources = &log.sources;
        let start_reading = |kept: Kept| {
            let (sender, read) = crossbeam_channel::bounded(1);
            if let Some(extent) = kept.directory {
                sources
                    .disk
                    .read_soon(extent.bytes(), Box::new(move |bytes| _ = sender.send(bytes)));
            }
            read
        };
        let mut reads = homes.iter().map(|home| start_reading(home.kept()));
        let mut ahead: std::collections::VecDeque<_> = reads.by_ref().take(READ_AHEAD).collect();
        for home in &homes {
            ahead.extend(reads.next());
            let (kept, read) = (home.kept(), ahead.pop_front().expect("one for each"));
            let is_whole =
                |bytes: &Vec<u8>| kept.directory.is_some_and(|it| it.sum == Sum::of(bytes));
            let bytes = read.recv().ok().and_then(Result::ok).filter(is_whole);
            let is_sane =
                |listings: &Vec<_>| is_sane_directory(listings, kept.sum, log.durable.get());
            let listings = match bytes.map(|bytes| directory::decode(&bytes)).filter(is_sane) {
                Some(listings) => listings,
                None => {
                    home.copies.lock().directory = None;
                    let listed = self.list_again(log, home.number, &kept);
                    listed.or_else(|error| unreadable(error).map(|()| Vec::new()))?
                }
            };
            let mut segment =
                self.heap.adopt(Arc::clone(home), kept.sum.len as usize, &listings)?;
            segment.sealed_epoch =
                listings.iter().map(|it| it.record.version.epoch()).max().unwrap_or(0);
            with_turn(|turn| self.index(&segment, &listings, turn))?;
            self.heap.seal(segment);
        }
        Ok(())
    }

    /// Lists a segment from its records, which are checked by their own sum.
    fn list_again(&self, log: &Log, number: Number, kept: &Kept) -> Result<Vec<Listing>> {
        let sources = &log.sources;
        if let Some(Err(cause)) =
            kept.directory.map(|it| journal::read_checked(&*sources.disk, it, "a directory"))
        {
            tracing::warn!(%cause, "a directory is made again from its segment");
        }
        let loaded = Loaded::new(&sources.read_segment(number, kept)?);
        let listings = directory::list(loaded.records(), |id| self.space(id));
        if loaded.is_whole() && is_sane_directory(&listings, kept.sum, log.durable.get()) {
            return Ok(listings);
        }
        Err(Error::damaged(sources.disk.name(), kept.offset.unwrap_or(0), "a segment"))
    }

    fn index(&self, segment: &Segment, listings: &[Listing], turn: &Turn) -> Result<()> {
        let end_of = |at: usize| {
            listings.get(at + 1).map_or(segment.used_bytes, |next| next.record.offset as usize)
        };
        let mut start = 0;
        for run in listings.chunk_by(|a, b| a.tenant == b.tenant) {
            let space = self.space(run[0].tenant);
            let floors = space.as_ref().map(|space| space.floors.lock());
            for group in run.chunks(PREFETCH_KEYS) {
                if let Some(space) = &space {
                    prefetch(space, group, turn);
                }
                for (at, listing) in (start..).zip(group) {
                    let offset = listing.record.offset as usize;
                    let entry = segment.entry(offset, end_of(at) - offset, listing.is_tombstone);
                    let ColdRecord { table, version, .. } = listing.record;
                    let counts = version != Version::ABSENT
                        && floors.as_ref().is_some_and(|floors| !floors.hide(table, version));
                    match space.as_ref().filter(|_| counts) {
                        Some(space) => self.offer(space, listing, entry, turn)?,
                        None => self.heap.discard(entry),
                    }
                }
                start += group.len();
            }
        }
        Ok(())
    }

    /// Makes `entry` its key's, unless that has a record as new.
    fn offer(&self, space: &Space, listing: &Listing, entry: Entry, turn: &Turn) -> Result<()> {
        let (hash, new) = (listing.hash, listing.record);
        loop {
            let mut latched = space.index.latch(hash, turn);
            let old = latched.page().find(hash, |slot, old| {
                let record = self.heap.with_cold(old, |segment| segment.find(old).0)?;
                (record.fingerprint == new.fingerprint).then_some((slot, old, record.version))
            });
            match old {
                Some((.., version)) if version >= new.version => {
                    self.heap.discard(entry);
                    return Ok(());
                }
                Some((slot, ..)) => latched.replace(slot, entry),
                None if latched.is_full() => {
                    space.index.grow(latched, hash, turn)?;
                    continue;
                }
                None => latched.insert(hash, entry),
            }
            space.account(&self.heap, new.table, old.map(|(_, old, _)| old), Some(entry));
            return Ok(());
        }
    }
}

fn prefetch(space: &Space, listings: &[Listing], turn: &Turn) {
    let mut burst = Burst::default();
    for listing in listings {
        let page = space.index.page(listing.hash, turn);
        page.prefetch(listing.hash, &mut burst);
        page.prefetch_latch(&mut burst);
    }
    burst.issue();
}
