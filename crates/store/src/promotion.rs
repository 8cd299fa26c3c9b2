//! Brings cold records that turn hot back into memory, by appending them to the log again.
//!
//! A record comes back the second time that it is fetched within a while, so that a scan or uniform
//! reads push nothing out and write nothing.

use std::sync::Arc;

use crate::Result;
use crate::heap::{ColdRecord, Entry, Loaded, Stored, Stream};
use crate::memory::Words;
use crate::shared::Core;
use crate::space::Space;
use crate::sync::{AtomicU32, Mutex, Relaxed, SeqCst};
use crate::turn::with_turn;

/// How many fetches "a while" is.
const REMEMBERED: usize = 1 << 16;

/// More than this waits for the keeper only if it is one record.
const QUEUED_BYTES: usize = 2 << 20;

type Hot = (Arc<Space>, ColdRecord, Arc<Loaded>);

pub struct Promotions {
    /// Bits of the fingerprints of records that were fetched lately.
    fetched: Words<AtomicU32>,
    queued: Mutex<(Vec<Hot>, usize)>,
}

impl Promotions {
    pub fn new() -> Result<Self> {
        Ok(Self { fetched: Words::reserve(REMEMBERED)?, queued: Mutex::default() })
    }
}

impl Core {
    pub fn note_fetched(&self, space: &Arc<Space>, cold: ColdRecord, loaded: &Arc<Loaded>) {
        let Promotions { fetched, queued } = &self.promotions;
        let mark = (cold.fingerprint >> 32) as u32;
        if fetched[cold.fingerprint as usize % REMEMBERED].swap(mark, Relaxed) != mark {
            return;
        }
        let (queue, bytes) = &mut *queued.lock();
        if *bytes < QUEUED_BYTES {
            *bytes += loaded.len();
            queue.push((space.clone(), cold, loaded.clone()));
            self.heap.log.iter().for_each(|log| log.keeper.ring());
        }
    }

    /// Returns whether any record was waiting.
    pub fn promote_hot(&self) -> bool {
        let (queue, _) = std::mem::take(&mut *self.promotions.queued.lock());
        for (space, cold, loaded) in queue.iter().filter(|_| self.is_disk_short.load(SeqCst) == 0) {
            with_turn(|turn| {
                let (record, mut lane) = (loaded.record(), self.heap.lane(turn));
                let is_it =
                    |entry: Entry| matches!(self.heap.look(entry), Stored::Cold(it) if it == *cold);
                let hash = space.key(record.table(), record.key()).hash;
                if space.index.find(hash, turn, |entry| is_it(entry).then_some(())).is_none() {
                    return;
                }
                let spare_bytes = || Some(self.spare_bytes());
                let copy =
                    lane.append(&self.heap, Stream::Survivors, &record.draft(), spare_bytes, turn);
                // Read first: once the original is dead, its segment may be freed in this very epoch.
                let epoch = self.heap.epoch();
                if let Ok(copy) = copy {
                    self.relocate(space, hash, is_it, (copy, cold.version), turn);
                }
                lane.settle(&self.heap, epoch);
            });
        }
        !queue.is_empty()
    }
}
