//! DPDK itself, on a device that receives what it sends and needs no privileges. Its rings are for
//! one reader and one writer, so two workers at one queue would lose or repeat frames.
//!
//! DPDK starts once in a process, so there is one test.

use std::num::NonZeroUsize;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{iter, thread};

use rustix::thread::sched_getaffinity;
use tenon_dispatch::{Burst, Path};
use tenon_dpdk::packet::MOST_PAYLOAD_BYTES;
use tenon_dpdk::{Config, Device, Error};

#[test]
fn a_device_outlasts_its_workers_and_loses_no_buffer() {
    let config = Config {
        address: "10.0.0.2:7411".parse().unwrap(),
        arguments: ["--no-huge", "--no-pci", "--vdev=net_ring0"].map(str::to_owned).into(),
        workers: NonZeroUsize::new(2).unwrap(),
        steers: true,
    };
    let cores = sched_getaffinity(None).unwrap();
    let nic = tenon_dpdk::open(&config).unwrap();
    assert_eq!(sched_getaffinity(None).unwrap(), cores);
    assert!(matches!(tenon_dpdk::open(&config), Err(Error::Again)));

    what_finds_no_room_is_counted_and_freed(&*nic);
    // More threads than DPDK has numbers for, as after many restarts of a node.
    for _ in 0..70 {
        two_workers_at_one_queue_get_each_datagram_once(&*nic);
    }
    let stats = nic.stats();
    assert_eq!((stats.buffers_in_use, stats.dropped), (0, [0; 5]));
    assert_eq!(stats.queues[1].received, stats.queues[1].sent);
}

fn send<'a>(nic: &dyn Device, queue: usize, payloads: impl IntoIterator<Item = &'a [u8]>) {
    let own = Path { peer: nic.address(1), local: nic.address(0), link: nic.host().mac };
    let mut burst = Burst::default();
    payloads.into_iter().for_each(|payload| burst.push(own, |bytes| bytes.extend(payload)));
    nic.send(queue, &burst);
}

fn what_finds_no_room_is_counted_and_freed(nic: &dyn Device) {
    // Several times as many as the pool has buffers.
    const OFFERED: u64 = 30_000;
    let payload = [7; MOST_PAYLOAD_BYTES + 1];
    send(nic, 0, [&payload[..]]);
    assert_eq!(nic.stats().queues[0].unsent, 1);

    send(nic, 0, iter::repeat_n(&payload[1..], OFFERED as usize));
    let full = nic.stats();
    let queue = full.queues[0];
    assert!((1000..=1024).contains(&queue.sent), "{full:?}");
    assert_eq!((queue.sent + queue.unsent, full.buffers_in_use), (OFFERED + 1, queue.sent));

    while nic.receive(0, &mut |_, got| assert_eq!(got, &payload[1..])) {}
    let emptied = nic.stats();
    assert_eq!((emptied.queues[0].received, emptied.buffers_in_use), (queue.sent, 0));
}

fn two_workers_at_one_queue_get_each_datagram_once(nic: &dyn Device) {
    let sent = Vec::from_iter((0..1000_u32).map(u32::to_be_bytes));
    send(nic, 1, sent.iter().map(|payload| &payload[..]));
    let ready = AtomicUsize::new(0);
    let work = || {
        ready.fetch_add(1, Relaxed);
        while ready.load(Relaxed) < 2 {}
        let mut got = Vec::<[u8; 4]>::new();
        while nic.receive(1, &mut |_, payload| got.push(payload.try_into().unwrap())) {}
        got
    };
    let mut got = thread::scope(|scope| {
        [work; 2].map(|work| scope.spawn(work)).map(|it| it.join().unwrap()).concat()
    });
    got.sort_unstable();
    assert_eq!(got, sent);
}
