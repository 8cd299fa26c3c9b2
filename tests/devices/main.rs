//! What needs an RDMA device or DPDK. `scripts/test-with-peers` runs it, mostly in a guest.

#[expect(dead_code, reason = "other tests use the rest")]
#[path = "../support"]
mod support {
    pub mod cluster;
    pub mod etcd;
    pub mod guest;
    pub mod host;
    pub mod metrics;
    pub mod rack;
    pub mod raw;
    pub mod shell;
}

mod dpdk;
mod dpdk_rig;
mod dpdk_steering;
mod fabric;
mod harness;
mod rack;
