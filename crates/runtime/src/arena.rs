//! The memory of one call. The host owns all of it, so it can take it back from a call in any state.
//!
//! Safe code cannot read what it has not written. Even so, no call is given another tenant's bytes.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::ptr::{self, NonNull};

use hashbrown::HashMap;
use rustix::mm::{Advice, madvise};
use tenon_sdk::abi::{HEAP_CLASSES, HEAP_UNIT_BYTES, Heap};
use tenon_store::TenantId;

/// The bump range that a call starts with. Most need no more.
pub const FIRST_BYTES: usize = 4 << 10;

/// Later bump ranges double up to this size.
const LARGEST_RANGE_BYTES: usize = 256 << 10;

/// What a block costs besides its bytes.
const BLOCK_OVERHEAD_BYTES: usize = 64;

/// The allocator may hold on to what it is given back. So a block's pages go back to the kernel if the
/// call's other blocks take this much.
const KEPT_BYTES: usize = 4 << 20;

const _: () = assert!(FIRST_BYTES >= HEAP_UNIT_BYTES << (HEAP_CLASSES - 1));

#[repr(C, align(16))]
struct First([u8; FIRST_BYTES]);

pub struct Arena {
    first: NonNull<First>,
    /// Whose bytes the first range may hold, and how far.
    owner: TenantId,
    written_bytes: usize,
    /// Later bump ranges and large allocations.
    blocks: HashMap<*mut u8, Layout>,
    block_bytes: usize,
    range_bytes: usize,
}

impl Default for Arena {
    fn default() -> Self {
        let first = NonNull::from(Box::leak(Box::new(First([0; FIRST_BYTES]))));
        Self {
            first,
            owner: TenantId::DEFAULT,
            written_bytes: 0,
            blocks: HashMap::new(),
            block_bytes: 0,
            range_bytes: FIRST_BYTES,
        }
    }
}

impl Arena {
    /// The memory that the call has taken beyond the first range.
    #[inline]
    pub fn used_bytes(&self) -> usize {
        self.block_bytes
    }

    /// The heap of an attempt that has not begun.
    #[inline]
    pub fn empty_heap(&self) -> Heap {
        let next = self.first.as_ptr().cast::<u8>();
        Heap { next, end: next.wrapping_add(FIRST_BYTES), free: [ptr::null_mut(); HEAP_CLASSES] }
    }

    /// Readies it, while it is empty, for a call of `tenant`.
    #[inline]
    pub fn assign(&mut self, tenant: TenantId) {
        if self.owner != tenant {
            // SAFETY: no call is using the first range.
            unsafe { self.first.cast::<u8>().write_bytes(0, self.written_bytes) };
            (self.owner, self.written_bytes) = (tenant, 0);
        }
    }

    /// Takes back all that `heap` has handed out, and empties it.
    #[inline]
    pub fn reset(&mut self, heap: &mut Heap) {
        let written_bytes = heap.next.addr().wrapping_sub(self.first.addr().get());
        self.written_bytes = self.written_bytes.max(written_bytes.min(FIRST_BYTES));
        if self.blocks.capacity() != 0 {
            self.free_blocks();
        }
        *heap = self.empty_heap();
    }

    /// Gives `heap` a new bump range, unless that takes more than `spare_bytes`.
    pub fn grow(&mut self, heap: &mut Heap, spare_bytes: usize) -> Option<()> {
        self.range_bytes = (self.range_bytes * 2).min(LARGEST_RANGE_BYTES);
        heap.next = self.resize(ptr::null_mut(), self.range_bytes, HEAP_UNIT_BYTES, spare_bytes)?;
        heap.end = heap.next.wrapping_add(self.range_bytes);
        Some(())
    }

    /// Allocates a block (`block` is null), frees one (`size` is 0) or resizes one, unless that takes
    /// more than `spare_bytes`.
    pub fn resize(
        &mut self,
        block: *mut u8,
        size: usize,
        align: usize,
        spare_bytes: usize,
    ) -> Option<*mut u8> {
        let old = if block.is_null() { None } else { Some(*self.blocks.get(&block)?) };
        let align = old.map_or(align, |old| old.align());
        let new = if size == 0 { None } else { Some(Layout::from_size_align(size, align).ok()?) };
        let [old_cost, new_cost] = [old, new].map(|layout| layout.map_or(0, cost));
        if new_cost.saturating_sub(old_cost) > spare_bytes {
            return None;
        }
        // SAFETY: `old` is the layout that `block` was allocated with, and `new` is not empty.
        let resized = unsafe {
            match (old, new) {
                (None, None) => block,
                (None, Some(new)) => NonNull::new(alloc::alloc_zeroed(new))?.as_ptr(),
                (Some(old), Some(_)) => {
                    let resized = NonNull::new(alloc::realloc(block, old, size))?.as_ptr();
                    let kept = old.size().min(size);
                    resized.add(kept).write_bytes(0, size - kept);
                    resized
                }
                (Some(old), None) => {
                    free(block, old, self.block_bytes - old_cost);
                    ptr::null_mut()
                }
            }
        };
        self.blocks.remove(&block);
        self.blocks.extend(new.map(|new| (resized, new)));
        self.block_bytes = self.block_bytes - old_cost + new_cost;
        Some(resized)
    }

    #[cold]
    fn free_blocks(&mut self) {
        for (block, layout) in std::mem::take(&mut self.blocks) {
            self.block_bytes -= cost(layout);
            // SAFETY: it was allocated with this layout, and the call that used it is over.
            unsafe { free(block, layout, self.block_bytes) };
        }
        self.range_bytes = FIRST_BYTES;
    }
}

fn cost(layout: Layout) -> usize {
    layout.size().saturating_add(layout.align() + BLOCK_OVERHEAD_BYTES)
}

/// Frees a block of a call whose other blocks take `other_bytes`.
///
/// # Safety
///
/// As for [`alloc::dealloc`].
unsafe fn free(block: *mut u8, layout: Layout, other_bytes: usize) {
    if other_bytes >= KEPT_BYTES {
        let page_bytes = rustix::param::page_size();
        let skipped = block.addr().next_multiple_of(page_bytes) - block.addr();
        let bytes = layout.size().saturating_sub(skipped) / page_bytes * page_bytes;
        if bytes > 0 {
            // SAFETY: these pages lie wholly in the block. A failure only leaves them in memory.
            _ = unsafe { madvise(block.add(skipped).cast(), bytes, Advice::LinuxDontNeed) };
        }
    }
    // SAFETY: the caller has promised it.
    unsafe { alloc::dealloc(block, layout) };
}

impl Drop for Arena {
    fn drop(&mut self) {
        self.free_blocks();
        // SAFETY: it is the box that `default` leaked.
        drop(unsafe { Box::from_raw(self.first.as_ptr()) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fills the bytes with a secret, and returns whether they were all zero before.
    fn was_clean(start: *mut u8, len: usize) -> bool {
        // SAFETY: the tests pass what the arena has handed out.
        let bytes = unsafe { std::slice::from_raw_parts_mut(start, len) };
        let was_clean = bytes.iter().all(|byte| *byte == 0);
        bytes.fill(0xAA);
        was_clean
    }

    #[test]
    fn no_memory_shows_what_another_tenant_left() {
        let mut arena = Arena::default();
        let mut heap = arena.empty_heap();
        for round in 0..200 {
            arena.assign(TenantId(round as u32 + 10));
            let len = round * 20 + 16;
            assert!(was_clean(heap.next, len));
            heap.next = heap.next.wrapping_add(len);
            if round % 3 == 0 {
                arena.grow(&mut heap, usize::MAX).unwrap();
                assert!(was_clean(heap.next, FIRST_BYTES));
            }
            let block = arena.resize(ptr::null_mut(), 3000, 8, usize::MAX).unwrap();
            assert!(was_clean(block, 3000));
            let block = arena.resize(block, 9000, 8, usize::MAX).unwrap();
            assert!(was_clean(block.wrapping_add(3000), 6000));
            arena.reset(&mut heap);
        }
    }

    #[test]
    fn a_greedy_call_leaves_little_in_memory() {
        const BLOCK_BYTES: usize = 100 << 10;
        let (mut arena, page_bytes) = (Arena::default(), rustix::param::page_size());
        let mut heap = arena.empty_heap();
        let take = |_| {
            let block = arena.resize(ptr::null_mut(), BLOCK_BYTES, page_bytes, usize::MAX).unwrap();
            was_clean(block, BLOCK_BYTES);
            // What lives on beyond a block keeps the allocator from giving that back.
            (block, std::hint::black_box(Vec::<u8>::with_capacity(BLOCK_BYTES)))
        };
        let blocks: Vec<_> = (0..640).map(take).collect();
        let resident_bytes = || {
            let pages = |(block, _): &(*mut u8, _)| {
                let mut flags = vec![0; BLOCK_BYTES.div_ceil(page_bytes)];
                // SAFETY: it only writes a flag for each page, or none if they are not mapped.
                unsafe { libc::mincore(block.cast(), BLOCK_BYTES, flags.as_mut_ptr()) };
                flags.iter().filter(|flag| **flag & 1 == 1).count()
            };
            blocks.iter().map(pages).sum::<usize>() * page_bytes
        };
        assert!(resident_bytes() >= 640 * BLOCK_BYTES);
        arena.reset(&mut heap);
        assert!(resident_bytes() < 4 * KEPT_BYTES, "{} bytes", resident_bytes());
    }
}
