//! Memory that someone else writes: a region's mapping, and a landing buffer.
#![allow(unsafe_code)]

use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
use std::fs::File;
use std::sync::atomic::AtomicU64;
use std::{io, slice};

use memmap2::{Advice, MmapMut, MmapOptions, MmapRaw};
use rustix::fs::{SealFlags, fcntl_get_seals};

use crate::error::{Error, cannot};
use crate::read::WORD;

const LINE_BYTES: usize = 64;
/// Past this much of a read, the processor's own prefetcher has caught on.
const PREFETCH_BYTES: usize = 8 * LINE_BYTES;

/// A whole region, read-only unless said otherwise.
pub(crate) struct Mapping(MmapRaw);

impl Mapping {
    /// The size of a file that is fit to be a region.
    pub fn check(region: &File) -> Result<u64, Error> {
        if !fcntl_get_seals(region).is_ok_and(|seals| seals.contains(SealFlags::SHRINK)) {
            return Err(Error::Needs("regions made by memfd_create with MFD_ALLOW_SEALING"));
        }
        let bytes = region.metadata().map_err(cannot("measure a region"))?.len();
        if bytes == 0 || !bytes.is_multiple_of(WORD as u64) {
            return Err(Error::Needs("regions whose sizes are positive multiples of 8"));
        }
        Ok(bytes)
    }

    pub fn new(region: &File) -> Result<Self, Error> {
        let bytes = Self::check(region)? as usize;
        Self::of(MmapOptions::new().len(bytes).map_raw_read_only(region))
    }

    /// For registering: before 6.2, Linux pins a shared mapping only if it is writable.
    #[cfg(feature = "rdma")]
    pub fn writable(region: &File) -> Result<Self, Error> {
        Self::of(MmapOptions::new().len(Self::check(region)? as usize).map_raw(region))
    }

    /// Writable zeros of no file's.
    #[cfg(feature = "rdma")]
    pub fn zeros(words: usize) -> Result<Self, Error> {
        Self::of(MmapMut::map_anon(words * WORD).map(MmapRaw::from))
    }

    fn of(map: io::Result<MmapRaw>) -> Result<Self, Error> {
        let map = map.map_err(cannot("map the fabric's memory"))?;
        keep_private(|advice| map.advise(advice))?;
        Ok(Self(map))
    }

    /// Only relaxed loads work on read-only memory.
    #[inline]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: The mapping is page-aligned and lives as long as `self`, and its file cannot
        // shrink. Atomics allow for the owner's writes.
        unsafe { slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / WORD) }
    }

    /// Starts to bring these bytes into the cache. They need not be within the region.
    #[inline]
    pub fn prefetch(&self, offset: u64, len: u32) {
        let start = self.0.as_ptr().wrapping_add(offset as usize);
        // SAFETY: A prefetch is a hint, which never faults, whatever the address.
        let hint = |ahead| unsafe { _mm_prefetch::<_MM_HINT_T0>(start.wrapping_add(ahead).cast()) };
        // Most reads are of a line or less, and need no loop.
        hint(0);
        hint((len as usize).saturating_sub(1));
        if len as usize > LINE_BYTES {
            (LINE_BYTES..PREFETCH_BYTES)
                .step_by(LINE_BYTES)
                .take_while(|&at| at < len as usize)
                .for_each(hint);
        }
    }
}

/// Zeroed pages for reads to land in.
pub(crate) struct Landing(MmapMut);

impl Landing {
    pub fn new(bytes: usize) -> Result<Self, Error> {
        let map = MmapMut::map_anon(bytes).map_err(cannot("make a landing buffer"))?;
        keep_private(|advice| map.advise(advice))?;
        Ok(Self(map))
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    #[inline]
    pub fn words_mut(&mut self) -> &mut [[u8; WORD]] {
        self.0.as_chunks_mut().0
    }
}

/// Keeps a mapping out of core dumps and out of children. A fork could also part this process from
/// the pages that a device has pinned.
fn keep_private(advise: impl FnMut(Advice) -> io::Result<()>) -> Result<(), Error> {
    let advised = [Advice::DontDump, Advice::DontFork].into_iter().try_for_each(advise);
    advised.map_err(cannot("keep the fabric's memory out of core dumps"))
}
