//! What needs an RDMA device or DPDK. `scripts/test-with-peers` runs it, mostly in a guest.

#[expect(dead_code, reason = "other tests use the rest")]
#[path = "../support"]
mod support {
    pub mod guest;
}

mod fabric;
mod harness;
