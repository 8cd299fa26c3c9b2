//! What only the socket and the descriptors show. The rest is in the contract's tests.

use std::os::unix::fs::{FileExt, PermissionsExt};
use std::{fs, thread};

use memmap2::MmapOptions;
use rustix::fs::{FallocateFlags, SealFlags, fallocate, fcntl_add_seals};
use rustix::io::{FdFlags, fcntl_getfd};

use super::listener::MAX_STRANGERS;
use super::*;
use crate::ticket::{Place, REQUEST_BYTES, Ticket};
use crate::{Backend, attach, new_region};

const PATIENCE: Duration = Duration::from_secs(60);

/// A host, its socket's name, and the owner's descriptor of its one region.
fn host(region_name: &str) -> (Host, String, File) {
    let region = new_region(region_name, 8192).unwrap();
    let host = Host::open(&Backend::SharedMemory, vec![region.try_clone().unwrap()]).unwrap();
    let Place::SharedMemory(name) = host.ticket().place else { panic!("{host:?}") };
    (host, name, region)
}

fn call(name: &str) -> OwnedFd {
    let (socket, address) = socket(name, SocketFlags::empty()).unwrap();
    net::connect(&socket, &address).unwrap();
    socket
}

#[test]
fn a_peers_descriptor_changes_nothing_and_the_owners_still_does() {
    let (host, name, own) = host("descriptor");
    let (_, regions) = ask(&name, &host.ticket().secret, Instant::now() + PATIENCE).unwrap();
    let [peers] = &regions[..] else { panic!("{regions:?}") };
    let punch =
        |file| fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, 8);

    assert!(peers.write_at(b"x", 0).is_err() && peers.set_len(0).is_err() && punch(peers).is_err());
    assert!(MmapOptions::new().map_raw(peers).is_err());
    assert!(fcntl_add_seals(peers, SealFlags::FUTURE_WRITE).is_err());
    assert_eq!(peers.metadata().unwrap().permissions().mode() & 0o777, 0o400);
    assert!(fcntl_getfd(peers).unwrap().contains(FdFlags::CLOEXEC));

    assert!(own.write_at(b"x", 0).is_ok() && punch(&own).is_ok());
    assert!(own.set_len(4096).is_err() && own.set_len(16384).is_err());
}

#[test]
fn queues_share_one_mapping_that_cannot_become_writable_and_is_never_dumped() {
    let (host, ..) = host("mapped-once");
    let flags = || -> Vec<String> {
        let maps = fs::read_to_string("/proc/self/smaps").unwrap();
        let of = |rest: &str| rest.lines().find(|line| line.starts_with("VmFlags")).map(Into::into);
        maps.split("memfd:mapped-once").skip(1).filter_map(of).collect()
    };
    let queues = attach(&host.ticket(), 3, 8, PATIENCE).unwrap();
    let [one] = &flags()[..] else { panic!("{:?}", flags()) };
    // The kernel's names for "writable", "may be made writable" and "do not dump".
    assert!(!one.contains(" wr") && !one.contains(" mw") && one.contains(" dd"), "{one}");
    drop(queues);
    assert_eq!(flags(), [""; 0]);
}

#[test]
fn silent_strangers_keep_no_peer_out() {
    let (host, name, _) = host("strangers");
    let strangers: Vec<_> = (0..3 * MAX_STRANGERS).map(|_| call(&name)).collect();
    assert_eq!(attach(&host.ticket(), 1, 8, PATIENCE).unwrap().len(), 1);
    assert_eq!(net::recv(&strangers[0], &mut [0; 8], RecvFlags::empty()).unwrap().0, 0);
}

#[test]
fn a_request_that_is_cut_short_gets_nothing() {
    let (host, name, _) = host("short");
    let stranger = call(&name);
    net::send(&stranger, &host.ticket().secret.request()[..20], SendFlags::empty()).unwrap();
    assert_eq!(net::recv(&stranger, &mut [0; 8], RecvFlags::empty()).unwrap().0, 0);
}

#[test]
fn a_host_that_echoes_the_peers_proof_is_not_believed() {
    let name = format!("tenon-fabric-test-{}", fastrand::u64(..));
    let (listener, address) = socket(&name, SocketFlags::empty()).unwrap();
    net::bind(&listener, &address).and_then(|()| net::listen(&listener, 1)).unwrap();
    let impostor = thread::spawn(move || {
        let (peer, mut request) = (net::accept(&listener).unwrap(), [0; REQUEST_BYTES]);
        net::recv(&peer, &mut request, RecvFlags::empty()).unwrap();
        net::send(&peer, &request[REQUEST_BYTES - PROOF_BYTES..], SendFlags::empty()).unwrap();
    });
    let ticket = Ticket { place: Place::SharedMemory(name), secret: Secret::new() };
    assert!(matches!(attach(&ticket, 1, 8, PATIENCE), Err(Error::Impostor)));
    impostor.join().unwrap();
}

#[test]
fn files_that_are_unfit_to_be_regions_are_refused() {
    let unsealable =
        File::from(rustix::fs::memfd_create("", rustix::fs::MemfdFlags::CLOEXEC).unwrap());
    let sized = |bytes| new_region("unfit", bytes).unwrap();
    for (regions, needed) in [
        (vec![unsealable], "MFD_ALLOW_SEALING"),
        (vec![sized(0)], "multiples of 8"),
        (vec![sized(12)], "multiples of 8"),
        (vec![], "1 to 16"),
        ((0..=Host::MAX_REGIONS).map(|_| sized(8)).collect(), "1 to 16"),
    ] {
        let error = Host::open(&Backend::SharedMemory, regions).unwrap_err().to_string();
        assert!(error.contains(needed), "{error}");
    }
}
