//! Group commit: ends an epoch, writes what every lane has appended up to it, and syncs once.

use std::ops::Range;

use hashbrown::HashMap;

use crate::disk::BLOCK_BYTES;
use crate::heap::{Segment, Tail};
use crate::log::Log;
use crate::log::journal::{self, Journal};
use crate::log::manifest::{Event, Extent, Marker, Number, Sum};
use crate::shared::Core;
use crate::sync::SeqCst;
use crate::{Error, Result};

/// Syncing blocks that have been written before changes no metadata, which halves its time. So
/// zeros go this far ahead of an epoch that writes less than `SMALL_BYTES` of a segment.
const AHEAD_BYTES: u64 = 256 << 10;
const SMALL_BYTES: u64 = 16 << 10;
static ZEROS: [u8; AHEAD_BYTES as usize] = [0; _];

/// Whoever holds it may write the journal.
pub struct Flusher {
    pub journal: Journal,
    /// Of each segment that is still growing: what has been written, and how far its blocks have been.
    growing: HashMap<Number, (Sum, u64)>,
    /// While there are snapshots, no block is used again.
    pub snapshots: usize,
    unfreed: Vec<Range<u64>>,
}

impl Flusher {
    pub fn new(journal: Journal) -> Self {
        Self { journal, growing: HashMap::new(), snapshots: 0, unfreed: Vec::new() }
    }

    /// Makes every commit so far durable. Returns the segments that are now sealed and durable.
    pub fn flush(&mut self, core: &Core, log: &Log) -> Result<Vec<Segment>> {
        log.check_not_failed()?;
        self.try_flush(core, log).inspect_err(|cause| log.fail(cause))
    }

    /// Writes the manifest whole, so that no marker is needed, and none can be taken for torn.
    pub fn checkpoint(&mut self, log: &Log) -> Result<()> {
        let disk = &*log.sources.disk;
        let room =
            |len| log.room.insist(disk, len).map(|blocks| blocks.start).ok_or(Error::DiskFull);
        let replaced = self.journal.checkpoint(disk, room)?;
        log.room.give_back(replaced);
        Ok(())
    }

    fn try_flush(&mut self, core: &Core, log: &Log) -> Result<Vec<Segment>> {
        let (cut_ms, epoch) = (log.elapsed_ms(), core.heap.advance_epoch());
        let mut tails = Vec::new();
        core.heap.all_lanes().for_each(|mut lane| tails.extend(lane.take_tails(epoch)));
        let noted: Vec<_> = log.noted.lock().extract_if(.., |noted| noted.epoch <= epoch).collect();
        let clock_ms = core.clock.latest_ms();

        // The last tail of a segment covers those before it.
        tails.reverse();
        tails.sort_by_key(|tail| tail.home.number);
        tails.dedup_by_key(|tail| tail.home.number);
        let mut events = Vec::new();
        for tail in &tails {
            events.push(self.write(core, log, tail)?);
        }
        events.extend(noted.iter().map(|noted| noted.event));
        if !events.is_empty()
            || log.needed_clock_ms.load(SeqCst) > log.durable_clock_ms.load(SeqCst)
        {
            if !self.journal.append(&*log.sources.disk, &Marker { epoch, clock_ms, events })? {
                self.checkpoint(log)?;
            }
            log.durable_clock_ms.fetch_max(clock_ms, SeqCst);
        }
        log.note_cut(cut_ms);
        log.durable.raise_to(epoch);

        self.unfreed.extend(noted.into_iter().flat_map(|noted| noted.frees));
        if self.snapshots == 0 {
            self.unfreed.drain(..).for_each(|blocks| log.room.give_back(blocks));
        }
        Ok(tails.into_iter().filter_map(|tail| self.seal(tail)).collect())
    }

    fn write(&mut self, core: &Core, log: &Log, tail: &Tail) -> Result<Event> {
        let (disk, home) = (&*log.sources.disk, &tail.home);
        let blocks = home.copies.lock().local.clone().expect("a growing segment is in the file");
        let (sum, touched) = self.growing.entry(home.number).or_default();
        let (bytes, end) = (&core.heap.tail_bytes(tail)[sum.len as usize..], tail.len as u64);
        // Whole blocks come first, or the system would read what they held before.
        if end > *touched {
            let step = if (bytes.len() as u64) < SMALL_BYTES { AHEAD_BYTES } else { BLOCK_BYTES };
            let start = (*touched).max(end / BLOCK_BYTES * BLOCK_BYTES);
            *touched = end.next_multiple_of(step).min(blocks.end - blocks.start);
            journal::write(disk, blocks.start + start, &ZEROS[..(*touched - start) as usize])?;
        }
        journal::write(disk, blocks.start + sum.len, bytes)?;
        *sum = sum.and(bytes);
        let extent = Extent { offset: blocks.start, sum: *sum };
        Ok(Event::Wrote { number: home.number, born_epoch: home.born_epoch, extent })
    }

    fn seal(&mut self, tail: Tail) -> Option<Segment> {
        let segment = tail.sealed?;
        tail.home.copies.lock().sum = self.growing.remove(&tail.home.number).map(|(sum, _)| sum);
        Some(segment)
    }
}
