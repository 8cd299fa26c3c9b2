//! Real nodes on a real etcd and a real S3 server: how they join, and what faults do to an application.

#[expect(dead_code, reason = "other tests use the rest")]
#[path = "../support"]
mod support {
    pub mod cluster;
    pub mod etcd;
    pub mod host;
    pub mod s3;
    pub mod shell;
}

mod books;
mod faults;
mod joining;
mod lab;
mod load;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Leases are in real time, so the tests take turns at the cores.
fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}
