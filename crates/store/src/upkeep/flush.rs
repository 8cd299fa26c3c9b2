//! Group commit: ends an epoch, writes what every lane has appended up to it, and syncs once.
//!
//! A member of a cluster hands the same bytes to its [`Mirror`](crate::mirror::Mirror) before it
//! syncs. The epoch is durable only when that has confirmed them too, and no other is begun until then.

use std::ops::Range;

use hashbrown::HashMap;

use crate::Result;
use crate::heap::{Segment, Tail};
use crate::log::growing::Growing;
use crate::log::journal::Journal;
use crate::log::manifest::{Event, Marker, Number};
use crate::log::{Log, Noted};
use crate::mirror::Shipment;
use crate::shared::Core;
use crate::sync::SeqCst;

/// Whoever holds it may write the journal.
pub struct Flusher {
    pub journal: Journal,
    /// Counts the states that the manifest has had since the store was opened.
    pub serial: u64,
    growing: HashMap<Number, Growing>,
    unconfirmed: Option<Synced>,
    /// While there are snapshots, no block is used again.
    pub snapshots: usize,
    unfreed: Vec<Range<u64>>,
}

/// An epoch that is on this disk.
struct Synced {
    epoch: u64,
    cut_ms: u64,
    tails: Vec<Tail>,
    noted: Vec<Noted>,
}

impl Flusher {
    pub fn new(journal: Journal) -> Self {
        let (growing, unfreed) = Default::default();
        Self { journal, serial: 1, growing, unconfirmed: None, snapshots: 0, unfreed }
    }

    /// Makes one more epoch durable, and returns the segments that are now sealed and durable.
    /// Returns none while the mirror has yet to confirm the [`serial`](Self::serial).
    pub fn flush(&mut self, core: &Core, log: &Log) -> Result<Option<Vec<Segment>>> {
        log.check_not_failed()?;
        if self.unconfirmed.is_none() {
            self.unconfirmed =
                Some(self.sync_epoch(core, log).inspect_err(|cause| log.fail(cause))?);
        }
        let Some(synced) = self.unconfirmed.take_if(|_| log.mirror.has(self.serial)) else {
            return Ok(None);
        };
        log.durable_clock_ms.fetch_max(self.journal.manifest.clock_ms, SeqCst);
        log.note_cut(synced.cut_ms);
        log.durable.raise_to(synced.epoch);
        core.post_released();
        self.unfreed.extend(synced.noted.into_iter().flat_map(|noted| noted.frees));
        if self.snapshots == 0 {
            self.unfreed.drain(..).for_each(|blocks| log.room.give_back(blocks));
        }
        Ok(Some(synced.tails.into_iter().filter_map(|tail| self.seal(tail)).collect()))
    }

    /// Writes the manifest whole, so that no marker is needed, and none can be taken for torn.
    pub fn checkpoint(&mut self, log: &Log) -> Result<()> {
        log.room.checkpoint(&mut self.journal, &*log.sources.disk)
    }

    fn sync_epoch(&mut self, core: &Core, log: &Log) -> Result<Synced> {
        let (cut_ms, epoch, disk) =
            (log.elapsed_ms(), core.heap.advance_epoch(), &*log.sources.disk);
        let mut tails = Vec::new();
        core.heap.all_lanes().for_each(|mut lane| tails.extend(lane.take_tails(epoch)));
        let noted: Vec<_> = log.noted.lock().extract_if(.., |noted| noted.epoch <= epoch).collect();
        let clock_ms = core.clock.latest_ms();

        // The last tail of a segment covers those before it.
        tails.reverse();
        tails.sort_by_key(|tail| tail.home.number);
        tails.dedup_by_key(|tail| tail.home.number);
        let (mut events, mut shipment) =
            (Vec::new(), log.mirror.is_awaited().then(Shipment::default));
        for tail @ Tail { home, .. } in &tails {
            let growing = self.growing.entry(home.number).or_insert_with(|| {
                Growing::new(
                    home.copies.lock().local.clone().expect("a growing segment is in the file"),
                )
            });
            let bytes = &core.heap.tail_bytes(tail)[growing.sum.len as usize..];
            shipment.iter_mut().for_each(|it| it.add_piece(home.number, growing, bytes));
            growing.append(disk, bytes)?;
            let (number, born_epoch) = (home.number, home.born_epoch);
            events.push(Event::Wrote { number, born_epoch, extent: growing.extent() });
        }
        events.extend(noted.iter().map(|noted| noted.event));

        if !events.is_empty()
            || log.needed_clock_ms.load(SeqCst) > log.durable_clock_ms.load(SeqCst)
        {
            let marker = Marker { epoch, clock_ms, events };
            self.serial += 1;
            if let Some(shipment) = shipment {
                log.mirror.send(shipment.close(&marker, self.serial, disk)?);
            }
            if !self.journal.append(disk, &marker)? {
                self.checkpoint(log)?;
            }
        }
        Ok(Synced { epoch, cut_ms, tails, noted })
    }

    fn seal(&mut self, tail: Tail) -> Option<Segment> {
        let segment = tail.sealed?;
        tail.home.copies.lock().sum = self.growing.remove(&tail.home.number).map(|it| it.sum);
        Some(segment)
    }
}
