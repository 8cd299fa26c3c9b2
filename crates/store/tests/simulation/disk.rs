//! A disk that loses, tears and reorders unsynced writes, fills up and fails; and a tier with outages.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use tenon_store::Tier;
use tenon_store::engine::Disk;

const SECTOR: usize = 512;
const BLOCK: u64 = 4096;
pub const JOURNAL_BYTES: u64 = 4096;

/// A sync, told by what was written just before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncOf {
    Superblock,
    Marker,
    Checkpoint,
}

#[derive(Debug)]
pub struct State {
    /// What a read sees, and what is sure to outlast a power loss.
    visible: Vec<u8>,
    durable: Vec<u8>,
    /// Each version of each sector since the last sync.
    unsynced: Vec<(usize, [u8; SECTOR])>,
    reserved: BTreeSet<u64>,
    last_write: SyncOf,
    random: fastrand::Rng,
    pub capacity_blocks: usize,
    /// The machine stops after this many more operations.
    pub fuse: u64,
    /// One operation in this many fails.
    pub fails_one_in: u32,
    /// These syncs report success and do nothing.
    pub skips: Option<SyncOf>,
    has_failed_sync: bool,
}

#[derive(Debug)]
pub struct SimulatedDisk(Mutex<State>);

impl SimulatedDisk {
    pub fn new(seed: u64) -> Self {
        let (visible, durable, unsynced, reserved) = Default::default();
        Self(Mutex::new(State {
            visible,
            durable,
            unsynced,
            reserved,
            last_write: SyncOf::Marker,
            random: fastrand::Rng::with_seed(seed),
            capacity_blocks: usize::MAX,
            fuse: u64::MAX,
            fails_one_in: u32::MAX,
            skips: None,
            has_failed_sync: false,
        }))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    fn operate(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.state();
        state.fuse =
            state.fuse.checked_sub(1).ok_or_else(|| io::Error::other("the machine has stopped"))?;
        let one_in = state.fails_one_in;
        if state.random.u32(..one_in) == 0 {
            Err(io::Error::other("a simulated error"))
        } else {
            Ok(state)
        }
    }
}

impl State {
    pub fn reserved_blocks(&self) -> usize {
        self.reserved.len()
    }

    /// Starts again. After a power loss each sector is any of its versions since the last sync.
    pub fn restart(&mut self, has_lost_power: bool) {
        if has_lost_power {
            self.keep_some_unsynced();
        }
        (self.fuse, self.fails_one_in, self.has_failed_sync) = (u64::MAX, u32::MAX, false);
    }

    fn keep_some_unsynced(&mut self) {
        let share = [0.0, 0.1, 0.5, 0.95, 1.0][self.random.usize(..5)];
        for (start, sector) in std::mem::take(&mut self.unsynced) {
            if self.random.f64() < share {
                self.durable[start..][..SECTOR].copy_from_slice(&sector);
            }
        }
        self.visible.clone_from(&self.durable);
    }
}

impl Disk for SimulatedDisk {
    fn name(&self) -> String {
        "the simulated disk".into()
    }

    fn read(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        let (state, len) = (self.operate()?, (range.end - range.start) as usize);
        let rest = state.visible.get(range.start as usize..).unwrap_or_default();
        let mut bytes = rest[..len.min(rest.len())].to_vec();
        bytes.resize(len, 0);
        Ok(bytes)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.operate()?;
        let (start, end) = (offset as usize, offset as usize + bytes.len());
        let mut blocks = offset / BLOCK..(end as u64).div_ceil(BLOCK);
        assert!(
            bytes.is_empty() || blocks.all(|block| state.reserved.contains(&block)),
            "a write to unreserved space"
        );
        let len = end.next_multiple_of(SECTOR).max(state.visible.len());
        state.visible.resize(len, 0);
        state.durable.resize(len, 0);
        state.visible[start..end].copy_from_slice(bytes);
        for sector in (start / SECTOR * SECTOR..end).step_by(SECTOR) {
            let version = *state.visible[sector..].first_chunk().unwrap();
            state.unsynced.push((sector, version));
        }
        state.last_write = match offset {
            _ if offset < 2 * BLOCK => SyncOf::Superblock,
            _ if offset < 2 * BLOCK + JOURNAL_BYTES => SyncOf::Marker,
            _ => SyncOf::Checkpoint,
        };
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        assert!(!self.state().has_failed_sync, "a sync after one has failed");
        let Ok(mut state) = self.operate() else {
            // As on Linux, what a failed sync has not written is dropped.
            let mut state = self.state();
            if state.fuse > 0 {
                state.has_failed_sync = true;
                state.keep_some_unsynced();
            }
            return Err(io::Error::other("a simulated error"));
        };
        if state.skips != Some(state.last_write) {
            for (start, sector) in std::mem::take(&mut state.unsynced) {
                state.durable[start..][..SECTOR].copy_from_slice(&sector);
            }
        }
        Ok(())
    }

    fn reserve(&self, range: Range<u64>) -> io::Result<()> {
        let mut state = self.operate()?;
        let new: Vec<_> = (range.start / BLOCK..range.end / BLOCK)
            .filter(|it| !state.reserved.contains(it))
            .collect();
        if !new.is_empty() && state.reserved.len() + new.len() > state.capacity_blocks {
            return Err(ErrorKind::StorageFull.into());
        }
        state.reserved.extend(new);
        Ok(())
    }

    /// It takes effect at once, as it may.
    fn release(&self, range: Range<u64>) -> io::Result<()> {
        let mut state = self.operate()?;
        state.reserved.retain(|block| !range.contains(&(block * BLOCK)));
        state.unsynced.retain(|(start, _)| !range.contains(&(*start as u64)));
        let len = state.visible.len();
        let range = len.min(range.start as usize)..len.min(range.end as usize);
        state.visible[range.clone()].fill(0);
        state.durable[range].fill(0);
        Ok(())
    }
}

#[derive(Debug, Default)]
pub struct SimulatedTier {
    pub objects: Mutex<BTreeMap<String, Vec<u8>>>,
    pub is_down: Mutex<bool>,
}

impl SimulatedTier {
    fn answer(&self) -> io::Result<()> {
        if *self.is_down.lock().unwrap() { Err(ErrorKind::TimedOut.into()) } else { Ok(()) }
    }
}

impl Tier for SimulatedTier {
    /// During an outage, every other one takes effect though it fails.
    fn put(&self, name: &str, bytes: Vec<u8>) -> io::Result<()> {
        if self.answer().is_ok() || bytes.len().is_multiple_of(16) {
            self.objects.lock().unwrap().insert(name.into(), bytes);
        }
        self.answer()
    }

    fn get(&self, name: &str, range: Option<Range<u64>>) -> io::Result<Vec<u8>> {
        self.answer()?;
        let objects = self.objects.lock().unwrap();
        let object = objects.get(name).ok_or(ErrorKind::NotFound)?;
        Ok(range
            .map_or(&object[..], |range| &object[range.start as usize..range.end as usize])
            .to_vec())
    }

    fn delete(&self, name: &str) -> io::Result<()> {
        self.answer().map(|()| _ = self.objects.lock().unwrap().remove(name))
    }

    fn describe(&self, name: &str) -> String {
        format!("simulated:{name}")
    }
}
