//! A buffer that holds one frame, and goes back to its pool when it is dropped.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr;

use arrayvec::ArrayVec;
use tenon_dispatch::BURST_DATAGRAMS;

use super::*;
use crate::packet::HEADER_BYTES;

/// The frames that go to or from a device at once.
pub type Mbufs<'a> = ArrayVec<Mbuf<'a>, BURST_DATAGRAMS>;

/// The only owner of an `rte_mbuf`, whose pool is the device's.
#[repr(transparent)]
pub struct Mbuf<'a>(pub(super) RawMbuf, pub(super) PhantomData<&'a Ethdev>);

impl Mbuf<'_> {
    /// Whether the device has found the IPv4 and UDP checksums right.
    pub fn is_verified(&self) -> bool {
        // SAFETY: the buffer is ours.
        unsafe { tenon_mbuf_is_verified(self.0) }
    }

    /// Leaves the checksums of the datagram in it to the device.
    pub fn offload_checksums(&mut self) {
        assert!(self.len() >= HEADER_BYTES);
        // SAFETY: the buffer is ours, and has room for the headers that this reads and writes.
        unsafe { tenon_mbuf_offload(self.0) }
    }

    fn bytes(&self) -> *mut [u8] {
        let mut len = 0;
        // SAFETY: the buffer is ours.
        let start = unsafe { tenon_mbuf_bytes(self.0, &mut len) };
        ptr::slice_from_raw_parts_mut(start, len.into())
    }
}

impl Deref for Mbuf<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the device writes only to buffers that it owns, and a pool starts out zeroed.
        unsafe { &*self.bytes() }
    }
}

impl DerefMut for Mbuf<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and no buffer is ever shared.
        unsafe { &mut *self.bytes() }
    }
}

impl Drop for Mbuf<'_> {
    fn drop(&mut self) {
        // SAFETY: the buffer is ours, and the pool outlives it.
        unsafe { tenon_mbuf_free(self.0) }
    }
}
