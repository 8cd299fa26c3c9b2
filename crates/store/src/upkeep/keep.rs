//! The keeper: makes room in memory and on disk, and does all else that may wait for either.

use std::sync::Arc;

use super::Upkeep;
use crate::cleaner::STEP_WORK;
use crate::heap::{Segment, Urgency};
use crate::log::directory::{self, Listing};
use crate::log::manifest::Event;
use crate::sync::SeqCst;
use crate::turn::{Turn, with_turn};
use crate::{Error, Result};

/// Eviction keeps this share of the memory free, and at least this many segments. Cold segments
/// come back while twice as much is.
const FREE_SHARE: u64 = 16;
const FREE_SEGMENTS: u64 = 3;

/// The segments of a disk that are reserved, or hold journals and heads.
const DISK_FREE_SEGMENTS: u64 = 16;

/// How many steps of cleaning a round takes: about one segment.
const CLEANING_STEPS: u64 = 16;

/// How many segments a round cleans at most to find a writer room.
const ROOM_SEGMENTS: usize = 256;

/// While the shared tier fails, victims that only it has are left alone for this long, since nothing
/// is evicted while the keeper waits for one.
const TIER_PAUSE_MS: u64 = 30_000;

impl Upkeep {
    /// Does one round of the keeper's work, and returns whether there is more.
    pub fn keep(&self, urgency: Urgency) -> bool {
        let (log, disk) = (&self.log, &*self.log.sources.disk);
        let round = log.rounds_begun.fetch_add(1, SeqCst) + 1;
        let wanted = log.wanted_bytes.swap(0, SeqCst);
        if log.check_writable().is_err() {
            return false;
        }
        let promised = log.promised_bytes();
        if wanted > 0 {
            _ = self.flush();
        } else if promised == 0 {
            log.room.trim(disk);
        }
        let mut has_disk = log.room.replenish(disk, wanted);
        self.core.is_disk_short.store(u32::from(!has_disk), SeqCst);
        self.take_in_fresh();
        self.evict(wanted);
        let mut has_worked = self.core.promote_hot();
        has_worked |= self.clean(if wanted > 0 { Urgency::Survey } else { urgency });
        has_worked |= promised == 0 && self.warm_up();
        if wanted > 0 {
            for _ in 0..ROOM_SEGMENTS {
                let is_needed = self.core.heap.victims.lock().is_behind() || !has_disk;
                if !is_needed || log.check_writable().is_err() || !self.clean_for_room() {
                    break;
                }
                has_disk = log.room.replenish(disk, wanted);
            }
            self.core.heap.victims.lock().excuse_if_behind();
            self.take_in_fresh();
            let has_memory = self.evict(wanted);
            let shortage =
                [(!has_memory).then_some(Error::Full), (!has_disk).then_some(Error::DiskFull)];
            *log.shortage.lock() = shortage.into_iter().flatten().next();
        }
        with_turn(Turn::collect);
        log.rounds.raise_to(round);
        has_worked
    }

    /// Tells the quotas how much the disk can hold, with room left to clean in. With a shared tier,
    /// the disk is only a cache.
    pub fn measure_disk(&self) {
        let sources = &self.log.sources;
        if let Some(bytes) = sources.disk.capacity_bytes().filter(|_| sources.tier.is_none()) {
            let kept_free =
                (DISK_FREE_SEGMENTS * self.core.heap.segment_bytes as u64).min(bytes / 2);
            self.core.capacity.set_disk_bytes((bytes - kept_free) / 5 * 4);
        }
    }

    /// Gives each newly sealed segment its directory, and hands it to the cleaner.
    pub fn take_in_fresh(&self) {
        let fresh = std::mem::take(&mut *self.fresh.lock());
        for segment in fresh {
            let home = segment.home.as_ref().expect("it is durable");
            home.copies
                .lock()
                .local
                .iter()
                .for_each(|blocks| self.log.sources.disk.forget(blocks.clone()));
            self.write_directory(&segment, || self.list(&segment));
            self.core.heap.seal(segment);
            self.log.uploader.ring();
        }
    }

    /// Recovery reads a segment that has none, so a full disk only puts it off.
    fn write_directory(&self, segment: &Segment, listings: impl FnOnce() -> Vec<Listing>) {
        let (log, home) = (&self.log, segment.home.as_ref().expect("it is durable"));
        if home.copies.lock().directory.is_some() {
            return;
        }
        if let Ok(extent) = log.place_directory(directory::encode(&listings())) {
            home.copies.lock().directory = Some(extent);
            log.note(Event::Listed(home.number, extent), Vec::new(), || self.core.heap.epoch());
        }
    }

    fn list(&self, segment: &Segment) -> Vec<Listing> {
        directory::list(self.core.heap.records(segment, 0), |id| self.core.space(id))
    }

    fn free_bytes(&self) -> u64 {
        (self.core.memory_bytes / FREE_SHARE)
            .max(FREE_SEGMENTS * self.core.heap.segment_bytes as u64)
    }

    /// Evicts the segments that have been in memory longest. Returns whether `wanted` bytes are spare.
    fn evict(&self, wanted: u64) -> bool {
        let heap = &self.core.heap;
        heap.free_unpinned();
        while self.core.spare_bytes() < self.free_bytes() + wanted {
            let oldest = heap.victims.lock().take_by(|it| (!it.is_cold()).then_some(it.arrival));
            let Some(mut segment) = oldest else { break };
            let listings = self.list(&segment);
            self.write_directory(&segment, || listings.clone());
            with_turn(|turn| heap.evict(&mut segment, &listings, turn));
            heap.victims.lock().put_back(segment);
            Turn::collect_all();
        }
        self.core.spare_bytes() >= wanted
    }

    /// Brings the newest cold segment back from the file, if there is much memory to spare.
    fn warm_up(&self) -> bool {
        let heap = &self.core.heap;
        let Some(room) =
            self.core.spare_bytes().checked_sub(2 * self.free_bytes()).filter(|_| heap.has_cold())
        else {
            return false;
        };
        let newest = heap.victims.lock().take_by(|it| {
            let home = it
                .home
                .as_ref()
                .filter(|_| it.is_cold() && !it.is_damaged && it.size as u64 <= room)?;
            home.copies.lock().local.is_some().then_some(u64::MAX - home.number.0)
        });
        let Some(mut segment) = newest else { return false };
        let is_warm = self.warm(&mut segment).is_ok();
        if is_warm {
            self.write_directory(&segment, || self.list(&segment));
        }
        heap.victims.lock().put_back(segment);
        is_warm
    }

    fn warm(&self, segment: &mut Segment) -> Result<()> {
        let home = Arc::clone(segment.home.as_ref().expect("it is durable"));
        let bytes =
            self.log.sources.read_segment(home.number, &home.kept()).inspect_err(|cause| {
                segment.is_damaged = matches!(cause, Error::Damaged(_));
                tracing::warn!(%cause, "a segment cannot be read");
            })?;
        self.core.heap.warm(segment, &bytes)
    }

    /// Cleans about one segment, and returns whether there was any to clean.
    fn clean(&self, urgency: Urgency) -> bool {
        let heap = &self.core.heap;
        if std::mem::take(&mut heap.victims.lock().are_heads_due) {
            heap.all_lanes().for_each(|mut lane| lane.seal_heads(heap));
            self.log.flusher.ring();
        }
        let step = |_| with_turn(|turn| self.core.clean_step(urgency, STEP_WORK, turn));
        if (0..CLEANING_STEPS).all(step) {
            return true;
        }
        let Some(mut segment) = heap.victims.lock().next_cold() else { return false };
        let is_remote =
            segment.home.as_ref().is_some_and(|home| home.copies.lock().local.is_none());
        let is_paused = is_remote && self.log.elapsed_ms() < self.tier_pause_ms.load(SeqCst);
        let may_warm = !is_paused && self.log.room.has_segment();
        let is_warm = may_warm && self.warm(&mut segment).is_ok();
        if is_remote && may_warm && !is_warm {
            self.tier_pause_ms.store(self.log.elapsed_ms() + TIER_PAUSE_MS, SeqCst);
        }
        let mut victims = heap.victims.lock();
        if is_warm {
            victims.choose(segment)
        } else {
            victims.put_back(segment)
        }
        is_warm || victims.has_cold_chosen()
    }

    /// Cleans, and makes that durable, so that the space can be used again.
    fn clean_for_room(&self) -> bool {
        let has_cleaned = self.clean(Urgency::Survey);
        let has_freed = !self.log.noted.lock().is_empty();
        let is_flushed = self.flush().is_ok();
        self.take_in_fresh();
        self.evict(0);
        is_flushed && (has_cleaned || has_freed)
    }
}
