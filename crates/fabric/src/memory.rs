//! Memory that someone else writes: a region's mapping, and a landing buffer.
#![allow(unsafe_code)]

use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
use std::fs::File;
use std::slice;
use std::sync::atomic::AtomicU64;

use memmap2::{Advice, MmapMut, MmapOptions, MmapRaw};
use rustix::fs::{SealFlags, fcntl_get_seals};

use crate::error::{Error, cannot};
use crate::read::WORD;

const LINE_BYTES: usize = 64;
/// Past this much of a read, the processor's own prefetcher has caught on.
const PREFETCH_BYTES: usize = 8 * LINE_BYTES;

/// A whole region, mapped read-only and left out of core dumps.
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
        let map = MmapOptions::new().len(bytes).map_raw_read_only(region);
        let map = map.map_err(cannot("map a region"))?;
        map.advise(Advice::DontDump).map_err(cannot("keep a region out of core dumps"))?;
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
        let span = start.addr() % LINE_BYTES + (len as usize).min(PREFETCH_BYTES);
        let mut ahead = 0;
        while ahead < span {
            // SAFETY: A prefetch is a hint, which never faults, whatever the address.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(start.wrapping_add(ahead).cast()) };
            ahead += LINE_BYTES;
        }
    }
}

/// Zeroed pages for reads to land in, left out of core dumps.
pub(crate) struct Landing(MmapMut);

impl Landing {
    pub fn new(bytes: usize) -> Result<Self, Error> {
        let map = MmapMut::map_anon(bytes).map_err(cannot("make a landing buffer"))?;
        map.advise(Advice::DontDump).map_err(cannot("keep a buffer out of core dumps"))?;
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
