//! A cluster as its operator uses it: tenants on every node, and `tenon cluster`.

#[expect(dead_code, reason = "other tests use the rest")]
#[path = "../support"]
mod support {
    pub mod cluster;
    pub mod etcd;
    pub mod host;
    pub mod rack;
    pub mod raw;
    pub mod shell;
}

mod alone;
mod backups;
mod catalog;
mod datagrams;
mod door;
mod lab;
#[expect(dead_code, reason = "the door's tests use the rest")]
#[path = "../door/line.rs"]
mod line;
mod moves;
mod rack;
mod sums;
