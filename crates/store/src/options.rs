//! How to open a store.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use crate::disk::Disk;
use crate::heap::SEGMENT_BYTES;
use crate::memory::Sharing;
use crate::{Clock, SystemClock, Tier};

/// When a store with a folder answers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Durability {
    /// Once all that the operation wrote or saw is on disk.
    #[default]
    Sync,
    /// At once. A crash loses at most the last second; if the disk falls behind, answers wait.
    Periodic,
}

#[derive(Clone, Debug)]
pub(crate) enum Place {
    Memory,
    Folder(PathBuf),
    Disk(Arc<dyn Disk>),
}

/// The key of a store's hashes.
#[derive(Clone, Copy)]
pub(crate) struct Secret(pub [u8; 16]);

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// How to open a [`Store`](crate::Store). By default its records stay in memory only.
#[derive(Clone, Debug)]
pub struct Options {
    pub(crate) place: Place,
    pub(crate) durability: Durability,
    pub(crate) tier: Option<Arc<dyn Tier>>,
    pub(crate) cache_bytes: u64,
    pub(crate) memory_bytes: Option<u64>,
    pub(crate) lanes: NonZeroUsize,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) seed: Option<u64>,
    pub(crate) segment_bytes: usize,
    pub(crate) has_threads: bool,
    pub(crate) is_member: bool,
    pub(crate) secret: Option<Secret>,
    pub(crate) sharing: Sharing,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            place: Place::Memory,
            durability: Durability::Sync,
            tier: None,
            cache_bytes: u64::MAX,
            memory_bytes: None,
            lanes: std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN),
            clock: Arc::new(SystemClock),
            seed: None,
            segment_bytes: SEGMENT_BYTES,
            has_threads: true,
            is_member: false,
            secret: None,
            sharing: Sharing::Private,
        }
    }
}

impl Options {
    /// Keeps the store in a folder, which is made if need be, so that it lasts and may outgrow memory.
    #[must_use]
    pub fn folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { place: Place::Folder(folder.into()), ..self }
    }

    /// When a store with a folder answers. The default is [`Durability::Sync`].
    #[must_use]
    pub fn durability(self, durability: Durability) -> Self {
        Self { durability, ..self }
    }

    /// Sends sealed segments to `tier`, and keeps about `cache_bytes` of them in the folder.
    #[must_use]
    pub fn shared_tier(self, tier: Arc<dyn Tier>, cache_bytes: u64) -> Self {
        Self { tier: Some(tier), cache_bytes, ..self }
    }

    /// The most memory that records and indexes may take. The default is three quarters of
    /// [`machine_memory_bytes`](crate::machine_memory_bytes).
    #[must_use]
    pub fn memory_bytes(self, memory_bytes: u64) -> Self {
        Self { memory_bytes: Some(memory_bytes), ..self }
    }

    /// How many threads can commit at the same time. The default is one for each core.
    #[must_use]
    pub fn lanes(self, lanes: NonZeroUsize) -> Self {
        Self { lanes, ..self }
    }

    /// The clock by which records expire. The default is the machine's.
    #[must_use]
    pub fn clock(self, clock: Arc<dyn Clock>) -> Self {
        Self { clock, ..self }
    }

    /// Fixes a new store's hash keys, which are otherwise secret, so that a test repeats.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Makes the store a member of a cluster: it serves no slot, makes no epoch durable and deletes
    /// nothing from the shared tier until it is told to. One that has never had a record takes `secret`.
    #[doc(hidden)]
    #[must_use]
    pub fn member(self, secret: Option<[u8; 16]>) -> Self {
        Self { is_member: true, secret: secret.map(Secret), ..self }
    }

    /// Keeps the index and the heap in files of memory, which [rack peers](crate::engine::rack) can read.
    #[doc(hidden)]
    #[must_use]
    pub fn sharing(self, sharing: Sharing) -> Self {
        Self { sharing, ..self }
    }

    /// For a simulation: keeps the store on a [formatted](crate::engine::format) `disk`, in segments
    /// of a power of two from 16 KiB to 2 MiB, and starts no thread. The caller takes
    /// [their steps](crate::Store::step).
    #[doc(hidden)]
    #[must_use]
    pub fn simulated(self, disk: Arc<dyn Disk>, segment_bytes: usize) -> Self {
        assert!(
            segment_bytes.is_power_of_two() && (16 << 10..=SEGMENT_BYTES).contains(&segment_bytes)
        );
        Self { place: Place::Disk(disk), segment_bytes, has_threads: false, ..self }
    }
}
