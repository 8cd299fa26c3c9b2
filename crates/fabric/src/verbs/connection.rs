//! A reliable queue pair and its completion queue.
#![allow(unsafe_code)]

use std::mem;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use rdma_sys::*;

use super::domain::Domain;
use super::endpoint::Endpoint;
use super::{check, made, not_made};
use crate::Error;

/// Once it has been dropped, the device touches no memory on its behalf.
pub(super) struct Connection {
    pub endpoint: Arc<Endpoint>,
    completions: NonNull<ibv_cq>,
    _domain: Arc<Domain>,
}

// SAFETY: libibverbs may be called from any thread.
unsafe impl Send for Connection {}

impl Connection {
    /// Gives the endpoint, which has none yet, a queue pair for `depth` requests.
    pub fn new(endpoint: Arc<Endpoint>, domain: &Arc<Domain>, depth: usize) -> Result<Self, Error> {
        let device = endpoint.device().expect("the endpoint has a device").as_ptr();
        // SAFETY: The device is open for as long as the endpoint lives.
        let queue =
            unsafe { ibv_create_cq(device, depth as _, ptr::null_mut(), ptr::null_mut(), 0) };
        let completions = made("make an RDMA completion queue", queue)?;
        let connection = Self { endpoint, completions, _domain: Arc::clone(domain) };
        let mut wanted = ibv_qp_init_attr {
            qp_context: ptr::null_mut(),
            send_cq: queue,
            recv_cq: queue,
            srq: ptr::null_mut(),
            cap: ibv_qp_cap {
                max_send_wr: depth as _,
                max_recv_wr: 1,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data: 0,
            },
            qp_type: ibv_qp_type::IBV_QPT_RC,
            sq_sig_all: 0,
        };
        // SAFETY: The connection keeps the endpoint, the domain and the completion queue valid.
        check(unsafe {
            rdma_create_qp(connection.endpoint.as_ptr(), domain.as_ptr(), &mut wanted)
        })
        .map_err(|cause| not_made("make an RDMA queue pair", cause))?;
        Ok(connection)
    }

    /// Rings the doorbell for a chain of requests, and says whether all were taken.
    ///
    /// # Safety
    ///
    /// The chain must be valid. Nothing may refer to the memory that it writes, except as atomics,
    /// until it has completed or the connection has been dropped.
    pub unsafe fn post(&mut self, chain: *mut ibv_send_wr) -> bool {
        // SAFETY: The queue pair is valid until `drop`, and the caller answers for the rest.
        unsafe { ibv_post_send((*self.endpoint.as_ptr()).qp, chain, &mut ptr::null_mut()) == 0 }
    }

    /// The id of the next request that has completed, if any. After an error nothing more succeeds.
    pub fn completed(&mut self) -> Option<Result<u64, ()>> {
        // SAFETY: It is made of integers.
        let mut done: ibv_wc = unsafe { mem::zeroed() };
        // SAFETY: The queue is valid until `drop`, and there is room for one entry.
        match unsafe { ibv_poll_cq(self.completions.as_ptr(), 1, &mut done) } {
            0 => None,
            1 if done.status == ibv_wc_status::IBV_WC_SUCCESS => Some(Ok(done.wr_id)),
            _ => Some(Err(())),
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let endpoint = self.endpoint.as_ptr();
        // SAFETY: Both queues are ours and are not used again. The pair goes before its completions.
        unsafe {
            if !(*endpoint).qp.is_null() {
                rdma_disconnect(endpoint);
                rdma_destroy_qp(endpoint);
            }
            ibv_destroy_cq(self.completions.as_ptr());
        }
    }
}
