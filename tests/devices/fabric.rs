//! The fabric over verbs, on Soft-RoCE. All of it shares one guest, which takes seconds to boot.

#[path = "../../crates/fabric/tests/contract/mod.rs"]
mod contract;

use std::net::IpAddr;
use std::os::unix::fs::FileExt;
use std::process::Command;

use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use tenon_fabric::{Backend, Error, Failure, Host, attach, new_region};

use self::contract::rig::*;
use self::contract::*;
use crate::support::guest::Guest;

const VERBS: Backend = Backend::Verbs(IpAddr::V4(Guest::RDMA_ADDRESS));

macro_rules! check {
    ($($clause:ident)*) => {{$(
        println!("{}", stringify!($clause));
        $clause(&VERBS);
    )*}};
}

#[test]
#[ignore = "needs QEMU"]
fn verbs_keep_the_contract() {
    Guest::new().soft_roce().run(|| {
        // Root is exempt from the locked-memory limit. It cannot give that up later, since a device
        // serves only the credentials that opened it.
        let mut held = capabilities(None).unwrap();
        held.effective.remove(CapabilitySet::IPC_LOCK);
        set_capabilities(None, held).unwrap();

        be_the_owner_if_asked(&VERBS);
        clauses!(check);
        check! {
            an_address_without_a_device_is_named
            a_low_locked_memory_limit_is_named_and_stops_only_new_chunks
            nothing_is_left_of_queues_and_hosts_that_are_dropped
        }
    });
}

fn open(backend: &Backend) -> Result<Host, Error> {
    Host::open(backend, vec![new_region("verbs", 1 << 30).unwrap()])
}

fn an_address_without_a_device_is_named(_: &Backend) {
    for address in ["127.0.0.1", "0.0.0.0", "10.78.0.2"] {
        let error = open(&Backend::Verbs(address.parse().unwrap())).unwrap_err().to_string();
        assert!(error.contains(&format!("no RDMA device has the address {address}")), "{error}");
    }
}

fn a_low_locked_memory_limit_is_named_and_stops_only_new_chunks(backend: &Backend) {
    let limit = |mib: Option<u64>| {
        let current = mib.map(|mib| mib << 20);
        setrlimit(Resource::Memlock, Rlimit { current, maximum: None }).unwrap();
    };
    limit(Some(8));
    let error = open(backend).unwrap_err().to_string();
    assert!(error.contains("locked-memory limit of 8388608 bytes"), "{error}");

    limit(Some(60));
    let owner = Owner::new(backend);
    let too_big = attach(&owner.host.ticket(), 1, 32 << 20, PATIENCE);
    assert!(matches!(too_big, Err(Error::LockedMemory { .. })), "{too_big:?}");
    owner.regions[1].write_all_at(&pattern(1, 1 << 30, 8), 1 << 30).unwrap();
    // The host searches the regions after it admits a peer, and so before it admits another.
    let ([_, mut queue], new) = ([owner.queue(), owner.queue()], read(1, 1 << 30, 8));
    assert_eq!(fetch(&mut queue, new), Err(Failure::NotRegistered));
    expect_pattern(&mut queue, &[read(1, SEAM - 8, 16)]);

    limit(None);
    until("the chunk is registered", || fetch(&mut queue, new).is_ok());
    expect_pattern(&mut queue, &[new]);
}

fn nothing_is_left_of_queues_and_hosts_that_are_dropped(backend: &Backend) {
    // The kernel's own have no process.
    let count = |kind| {
        let listed = Command::new("rdma").args(["resource", "show", kind]).output().unwrap();
        String::from_utf8(listed.stdout).unwrap().matches(" pid ").count()
    };
    let host = open(backend).unwrap();
    let queues = attach(&host.ticket(), 2, 8, PATIENCE).unwrap();
    assert_eq!(count("qp"), 4);
    drop(queues);
    until("the host lets go of its ends", || count("qp") == 0);
    drop(host);
    assert_eq!(["cm_id", "cq", "mr", "pd"].map(count), [0; 4]);
}
