//! Rebuilds the indexes from the segments' directories. Of each key, the highest version wins.
//!
//! Every segment starts cold, so this takes time by the number of records and not by their size.

use std::sync::Arc;

use crate::heap::{ColdRecord, Loaded, Segment};
use crate::log::directory::{self, Listing};
use crate::log::manifest::{Kept, Number, Sum};
use crate::log::sanity::is_sane_directory;
use crate::log::{Log, journal};
use crate::shared::Core;
use crate::space::Space;
use crate::turn::with_turn;
use crate::{Error, Result};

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
            self.index(&segment, &listings, home.number)?;
            self.heap.seal(segment);
        }
        Ok(())
    }

    /// Lists a segment from its records, which are checked by their own sum.
    fn list_again(&self, log: &Log, number: Number, kept: &Kept) -> Result<Vec<Listing>> {
        let sources = &log.sources;
        if kept.origin.is_some() {
            let offset = kept.directory.map_or(0, |it| it.offset);
            return Err(Error::damaged(
                sources.disk.name(),
                offset,
                "the directory of a borrowed segment",
            ));
        }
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

    fn index(&self, segment: &Segment, listings: &[Listing], number: Number) -> Result<()> {
        let counts = |space: &Space, record: &ColdRecord| {
            let place = (record.table, space.slot_in(record.fingerprint));
            !space.floors.lock().hide(place, record.version, number)
        };
        let mut at = 0;
        while at < listings.len() {
            let (count, outcome) =
                with_turn(|turn| self.merge_listed((segment, listings), at, counts, turn));
            at += outcome.map(|()| count)?;
        }
        Ok(())
    }
}
