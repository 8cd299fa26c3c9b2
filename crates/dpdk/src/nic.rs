//! Receives and sends datagrams on a device's queues, answers ARP, and counts.

use std::fmt;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;
use tenon_dispatch::{BURST_DATAGRAMS, Burst, Path, Port};

use crate::packet::{Arrival, Checksums, Flaw, HEADER_BYTES, Host, MOST_PAYLOAD_BYTES, Peer};
use crate::sys::{Ethdev, Inventory, Mbuf, Mbufs};
use crate::{Config, Device, Error, QueueStats, Stats, Steering};

pub struct Nic {
    ethdev: Ethdev,
    host: Host,
    steering: Steering,
    counters: Box<[CachePadded<Counters>]>,
}

/// Those of one pair of queues.
#[derive(Default)]
struct Counters {
    received: AtomicU64,
    sent: AtomicU64,
    unsent: AtomicU64,
    arp_requests: AtomicU64,
    dropped: [AtomicU64; Flaw::ALL.len()],
}

impl Nic {
    pub fn open(config: &Config) -> Result<Self, Error> {
        let before = Inventory::take().map_err(Error::Process)?;
        let mut ethdev = Ethdev::open(config)?;
        let ruled =
            if config.steers { ethdev.steer(config.address) } else { Err("not asked".into()) };
        before.confine_the_rest().map_err(Error::Process)?;

        let steering = match ruled {
            Ok(()) => Steering::Rules,
            Err(_) if ethdev.has_rss() => Steering::Rss,
            Err(_) => Steering::Driver,
        };
        let (first, workers) = (config.address.port(), config.workers.get());
        tracing::info!(
            driver = ethdev.driver,
            address = %config.address,
            queues = workers,
            steering = steering.name(),
            no_rules_because = ruled.err(),
            offloads_checksums = ethdev.computes_checksums(),
            "DPDK has started its device"
        );
        let ports = first..=first + (workers - 1) as u16;
        let host = Host { mac: ethdev.mac(), ip: *config.address.ip(), ports };
        let counters = (0..workers).map(|_| CachePadded::default()).collect();
        Ok(Self { ethdev, host, steering, counters })
    }

    /// Returns `None` if the datagram cannot be sent.
    fn frame(&self, path: Path, payload: &[u8]) -> Option<Mbuf<'_>> {
        let SocketAddr::V4(address) = path.peer else { return None };
        let peer = Peer { mac: path.link, address, local_port: path.local.port() };
        let len = (payload.len() <= MOST_PAYLOAD_BYTES).then(|| HEADER_BYTES + payload.len())?;
        let (mut frame, offloads) = (self.ethdev.buffer(len)?, self.ethdev.computes_checksums());
        self.host.write(&mut frame, &peer, payload, checksums(offloads));
        if offloads {
            frame.offload_checksums();
        }
        Some(frame)
    }

    /// A thief answers on its neighbour's transmit queue, which is what that queue's lock is for.
    fn answer_arp(&self, queue: usize, reply: &[u8]) {
        add(&self.counters[queue].arp_requests, 1);
        let mut frames = Mbufs::from_iter(self.ethdev.buffer(reply.len()));
        frames.iter_mut().for_each(|frame| frame.copy_from_slice(reply));
        self.ethdev.transmit(queue, frames);
    }
}

impl Port for Nic {
    fn address(&self, queue: usize) -> SocketAddr {
        (self.host.ip, self.host.ports.clone().nth(queue).expect("each queue has a port")).into()
    }

    fn most_bytes(&self) -> usize {
        MOST_PAYLOAD_BYTES
    }

    fn descriptor(&self, _: usize) -> Option<BorrowedFd<'_>> {
        None
    }

    fn receive(&self, queue: usize, take: &mut dyn FnMut(Path, &[u8])) -> bool {
        let Some(frames) = self.ethdev.receive(queue) else { return true };
        let (counters, mut datagrams) = (&self.counters[queue], 0);
        for frame in &frames {
            match self.host.read(frame, checksums(frame.is_verified())) {
                Ok(Arrival::Datagram(Peer { mac, address, local_port }, payload)) => {
                    datagrams += 1;
                    let local = (self.host.ip, local_port).into();
                    take(Path { peer: address.into(), local, link: mac }, payload);
                }
                Ok(Arrival::Arp(reply)) => self.answer_arp(queue, &reply),
                Err(flaw) => add(&counters.dropped[flaw as usize], 1),
            }
        }
        add(&counters.received, datagrams);
        frames.is_full()
    }

    fn send(&self, queue: usize, burst: &Burst) {
        let mut datagrams = burst.iter();
        let (offered, mut sent) = (datagrams.len(), 0);
        while datagrams.len() > 0 {
            let some = datagrams.by_ref().take(BURST_DATAGRAMS);
            let frames = some.filter_map(|(path, payload)| self.frame(path, payload));
            sent += self.ethdev.transmit(queue, frames.collect());
        }
        add(&self.counters[queue].sent, sent);
        add(&self.counters[queue].unsent, offered - sent);
    }
}

impl Device for Nic {
    fn host(&self) -> &Host {
        &self.host
    }

    fn stats(&self) -> Stats {
        let sum = |of: &dyn Fn(&Counters) -> &AtomicU64| {
            self.counters.iter().map(|counters| of(counters).load(Relaxed)).sum()
        };
        let queues = self.counters.iter().map(|it| QueueStats {
            received: it.received.load(Relaxed),
            sent: it.sent.load(Relaxed),
            unsent: it.unsent.load(Relaxed),
        });
        Stats {
            steering: self.steering,
            queues: queues.collect(),
            dropped: std::array::from_fn(|flaw| sum(&|it| &it.dropped[flaw])),
            missed: self.ethdev.missed_frames(),
            arp_requests: sum(&|it| &it.arp_requests),
            buffers_in_use: self.ethdev.buffers_in_use().into(),
        }
    }
}

impl fmt::Debug for Nic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.ethdev.driver, self.address(0))
    }
}

fn checksums(is_offloaded: bool) -> Checksums {
    if is_offloaded { Checksums::Offloaded } else { Checksums::Software }
}

/// An empty poll must not write to its neighbour's cache line.
fn add(counter: &AtomicU64, count: usize) {
    if count > 0 {
        counter.fetch_add(count as u64, Relaxed);
    }
}
