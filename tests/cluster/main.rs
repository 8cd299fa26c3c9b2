//! A cluster as its operator uses it: tenants on every node, and `tenon cluster`.

#[expect(dead_code, reason = "other tests use the rest")]
#[path = "../support"]
mod support {
    pub mod cluster;
    pub mod etcd;
    pub mod host;
    pub mod shell;
}

mod alone;
mod catalog;
mod lab;
mod moves;
mod sums;
