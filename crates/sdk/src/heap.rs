//! The allocator of extension code. All its memory is the host's, and goes back when the call ends.
#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ptr;

use crate::abi::{Context, HEAP_CLASSES, HEAP_UNIT_BYTES};

/// The size class that serves `layout`, or none if it takes a block from the host.
#[inline]
fn class_of(layout: Layout) -> Option<usize> {
    let units = layout.size().div_ceil(HEAP_UNIT_BYTES);
    let class = units.next_power_of_two().trailing_zeros() as usize;
    (class < HEAP_CLASSES && layout.align() <= HEAP_UNIT_BYTES).then_some(class)
}

/// Never returns null: at the call's memory limit the host ends the call.
///
/// # Safety
/// `context` is the running call's.
#[inline]
pub unsafe fn allocate(context: *mut Context, layout: Layout) -> *mut u8 {
    // SAFETY: the bump range and the free lists hold only this call's unused memory, and a freed
    // allocation starts with the pointer to the next of its size.
    unsafe {
        let Some(class) = class_of(layout) else {
            let resize = (*context).host.resize_block;
            return resize(context, ptr::null_mut(), layout.size().max(1), layout.align());
        };
        let heap = &raw mut (*context).heap;
        let freed = (*heap).free[class];
        if !freed.is_null() {
            (*heap).free[class] = freed.cast::<*mut u8>().read();
            return freed;
        }
        let size = HEAP_UNIT_BYTES << class;
        if (*heap).end.addr() - (*heap).next.addr() < size {
            ((*context).host.grow_heap)(context);
        }
        let start = (*heap).next;
        (*heap).next = start.add(size);
        start
    }
}

/// # Safety
/// `start` was allocated with `layout` in the running call, whose context this is.
#[inline]
pub unsafe fn free(context: *mut Context, start: *mut u8, layout: Layout) {
    // SAFETY: the allocation is unused from here on, and large and aligned enough for a pointer.
    unsafe {
        match class_of(layout) {
            Some(class) => {
                start.cast::<*mut u8>().write((*context).heap.free[class]);
                (*context).heap.free[class] = start;
            }
            None => _ = ((*context).host.resize_block)(context, start, 0, layout.align()),
        }
    }
}

/// # Safety
/// As for [`free`], and `new` has the alignment of `old`.
pub unsafe fn resize(context: *mut Context, start: *mut u8, old: Layout, new: Layout) -> *mut u8 {
    // SAFETY: the caller's promise; a new allocation does not overlap a live one.
    unsafe {
        match (class_of(old), class_of(new)) {
            (None, None) => ((*context).host.resize_block)(context, start, new.size(), new.align()),
            (from, to) if from == to => start,
            _ => {
                let moved = allocate(context, new);
                ptr::copy_nonoverlapping(start, moved, old.size().min(new.size()));
                free(context, start, old);
                moved
            }
        }
    }
}
