//! Address space from the system, and all else here that is particular to Linux or x86-64.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::ops::{Deref, Range};

use memmap2::{Advice, MmapOptions, MmapRaw, UncheckedAdvice};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::sync::{AtomicU32, AtomicU64};
use crate::{Error, Result};

pub const LINE_BYTES: usize = 64;
pub const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Who else may read a store's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sharing {
    /// Nobody. Only such memory gets huge pages on most machines.
    #[default]
    Private,
    /// Other processes, which map it.
    Mapped,
    /// A device, which holds on to its pages. So none is ever given back to the system.
    Pinned,
}

/// Zeroed address space, aligned to a huge page. It takes memory only where it is touched.
pub struct Mapping {
    map: MmapRaw,
    sharing: Sharing,
    /// What is mapped, unless that is private.
    file: Option<File>,
    /// The bytes skipped to reach alignment.
    skipped: usize,
    start: *mut u8,
    len: usize,
}

// SAFETY: `start` is only a shortcut into `map`, which is `Send`.
unsafe impl Send for Mapping {}
// SAFETY: as above, and `map` is `Sync`.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub fn reserve(len: usize, sharing: Sharing) -> Result<Self> {
        Self::map(len, sharing).map_err(|cause| Error::AddressSpace(cause.kind()))
    }

    fn map(len: usize, sharing: Sharing) -> io::Result<Self> {
        let (map, file) = if sharing == Sharing::Private {
            let map = MmapOptions::new().len(len + HUGE_PAGE_BYTES).no_reserve_swap().map_anon()?;
            (MmapRaw::from(map), None)
        } else {
            let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
            let file = File::from(memfd_create("tenon", flags)?);
            file.set_len(len.next_multiple_of(HUGE_PAGE_BYTES) as u64)?;
            (MmapRaw::map_raw(&file)?, Some(file))
        };
        // The kernel aligns a file's mapping itself, if it has huge pages for it.
        let skipped = if file.is_some() { 0 } else { map.as_ptr().align_offset(HUGE_PAGE_BYTES) };
        Ok(Self { start: map.as_mut_ptr().wrapping_add(skipped), skipped, map, sharing, file, len })
    }

    /// Its offsets are those of the mapping.
    pub fn file(&self) -> Option<&File> {
        self.file.as_ref()
    }

    /// The address at `offset`, which the caller must keep inside the mapping to use it.
    #[inline]
    pub fn pointer(&self, offset: usize) -> *mut u8 {
        self.start.wrapping_add(offset)
    }

    pub fn prefer_huge_pages(&self, range: Range<usize>) {
        self.advise(Advice::HugePage, range);
    }

    /// Faults a range in with one system call, ahead of a write to all of it.
    pub fn populate(&self, range: Range<usize>) {
        self.advise(Advice::PopulateWrite, range);
    }

    /// Gives the memory back to the system, if it may. What the range held is lost.
    ///
    /// # Safety
    /// Nothing refers into the range.
    pub unsafe fn release(&self, range: Range<usize>) {
        let advice = match self.sharing {
            Sharing::Private => UncheckedAdvice::DontNeed,
            Sharing::Mapped => UncheckedAdvice::Remove,
            Sharing::Pinned => return,
        };
        let start = self.skipped + range.start;
        // SAFETY: the caller's promise. Locked memory cannot be released, and just stays.
        _ = unsafe { self.map.unchecked_advise_range(advice, start, range.len()) };
    }

    /// Advice affects only speed, so a kernel that lacks it may refuse it.
    fn advise(&self, advice: Advice, range: Range<usize>) {
        _ = self.map.advise_range(advice, self.skipped + range.start, range.len());
    }
}

/// A type made of atomics alone.
///
/// # Safety
/// Any bytes are a valid value, and every access to them is atomic.
pub unsafe trait Shared: Sync {}

// SAFETY: a transparent wrapper of an atomic integer.
unsafe impl Shared for AtomicU32 {}
// SAFETY: a transparent wrapper of an atomic integer.
unsafe impl Shared for AtomicU64 {}

/// A mapping seen as an array of atomics.
pub struct Words<T>(Mapping, PhantomData<T>);

impl<T: Shared> Words<T> {
    pub fn reserve(count: usize) -> Result<Self> {
        Self::reserve_as(count, Sharing::Private)
    }

    pub fn reserve_as(count: usize, sharing: Sharing) -> Result<Self> {
        Ok(Self(Mapping::reserve(count * size_of::<T>(), sharing)?, PhantomData))
    }

    pub fn file(&self) -> Option<&File> {
        self.0.file()
    }

    pub fn prefer_huge_pages(&self) {
        self.0.prefer_huge_pages(0..self.0.len);
    }

    /// The same memory, as words of 32 bits.
    #[inline]
    pub fn as_u32s(&self) -> &[AtomicU32] {
        self.view()
    }

    /// The same memory, as words of 64 bits.
    #[inline]
    pub fn as_u64s(&self) -> &[AtomicU64] {
        self.view()
    }

    #[inline]
    fn view<U: Shared>(&self) -> &[U] {
        // SAFETY: the mapping is aligned and this long, and is only ever seen as `Shared` types.
        unsafe { std::slice::from_raw_parts(self.0.pointer(0).cast(), self.0.len / size_of::<U>()) }
    }
}

impl<T: Shared> Deref for Words<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        self.view()
    }
}

/// Starts loading the cache line at any address.
#[inline]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch cannot fault, and every x86-64 has SSE.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
