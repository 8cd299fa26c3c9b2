//! A protection domain, and the memory that is registered in it.
#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use rdma_sys::{
    ibv_access_flags, ibv_alloc_pd, ibv_dealloc_pd, ibv_dereg_mr, ibv_mr, ibv_pd, ibv_reg_mr_iova,
};

use super::endpoint::Endpoint;
use super::made;
use crate::Error;

/// Only connections of the same domain can use a registration's keys.
pub(super) struct Domain {
    domain: NonNull<ibv_pd>,
    /// librdmacm closes a device that no endpoint is on.
    _on_device: Arc<Endpoint>,
}

// SAFETY: libibverbs may be called from any thread.
unsafe impl Send for Domain {}
// SAFETY: And from several at once.
unsafe impl Sync for Domain {}

impl Domain {
    /// A new one on the device that the endpoint is bound to.
    pub fn of(endpoint: &Arc<Endpoint>) -> Result<Arc<Self>, Error> {
        let device = endpoint.device().expect("the endpoint has a device");
        // SAFETY: The device is open for as long as the endpoint lives.
        let domain =
            made("make an RDMA protection domain", unsafe { ibv_alloc_pd(device.as_ptr()) });
        Ok(Arc::new(Self { domain: domain?, _on_device: Arc::clone(endpoint) }))
    }

    pub fn as_ptr(&self) -> *mut ibv_pd {
        self.domain.as_ptr()
    }

    /// Lets peers read the words, and nothing more.
    pub fn offer(self: &Arc<Self>, words: &[AtomicU64]) -> Result<Registration, Error> {
        self.register(words, ibv_access_flags::IBV_ACCESS_REMOTE_READ)
    }

    /// Lets this side's reads land in the memory. Peers cannot reach it.
    pub fn land_in<T>(self: &Arc<Self>, memory: &[T]) -> Result<Registration, Error> {
        self.register(memory, ibv_access_flags::IBV_ACCESS_LOCAL_WRITE)
    }

    /// The memory starts a page, and its addresses under the keys count from 0.
    fn register<T>(
        self: &Arc<Self>,
        memory: &[T],
        access: ibv_access_flags,
    ) -> Result<Registration, Error> {
        let (start, bytes) = (memory.as_ptr().cast_mut().cast(), size_of_val(memory));
        // SAFETY: This writes nothing, and the kernel keeps the pages even if they are unmapped.
        let registered = unsafe { ibv_reg_mr_iova(self.as_ptr(), start, bytes, 0, access.0 as _) };
        let registered = made("register memory for RDMA", registered)?;
        Ok(Registration { registered, _domain: Arc::clone(self) })
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: Whatever is in the domain holds an `Arc` of it, so nothing is left.
        unsafe { ibv_dealloc_pd(self.as_ptr()) };
    }
}

/// Pinned memory. Dropping it revokes its keys.
pub(super) struct Registration {
    registered: NonNull<ibv_mr>,
    _domain: Arc<Domain>,
}

// SAFETY: libibverbs may be called from any thread.
unsafe impl Send for Registration {}

impl Registration {
    pub fn local_key(&self) -> u32 {
        // SAFETY: It is valid until `drop`.
        unsafe { self.registered.as_ref() }.lkey
    }

    pub fn remote_key(&self) -> u32 {
        // SAFETY: It is valid until `drop`.
        unsafe { self.registered.as_ref() }.rkey
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: It is ours, and is not used again.
        unsafe { ibv_dereg_mr(self.registered.as_ptr()) };
    }
}
