//! Receives and sends datagrams on a device's queues, answers ARP, and counts.

use std::net::SocketAddrV4;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use crate::packet::{Arrival, Checksums, Flaw, HEADER_BYTES, Host, MOST_PAYLOAD_BYTES, Peer};
use crate::sys::{Burst, Inventory, Mbuf, Port};
use crate::{BURST, Config, Error, QueueStats, Stats, Steering};

/// An open device, which all workers share. Dropping it closes the device.
pub struct Nic {
    port: Port,
    host: Host,
    steering: Steering,
    counters: Box<[CachePadded<Counters>]>,
}

/// Those of one pair of queues.
#[derive(Default)]
struct Counters {
    received: AtomicU64,
    stolen: AtomicU64,
    sent: AtomicU64,
    unsent: AtomicU64,
    arp_requests: AtomicU64,
    dropped: [AtomicU64; Flaw::ALL.len()],
}

impl Nic {
    /// Starts DPDK and its device, which works once in a process, and takes privileges that nothing
    /// later does. Threads that start meanwhile are taken for DPDK's, and lose their capabilities.
    pub fn open(config: &Config) -> Result<Self, Error> {
        config.check()?;
        let before = Inventory::take().map_err(Error::Process)?;
        let mut port = Port::open(config)?;
        let ruled =
            if config.steers { port.steer(config.address) } else { Err("not asked".into()) };
        before.confine_the_rest().map_err(Error::Process)?;

        let steering = match ruled {
            Ok(()) => Steering::Rules,
            Err(_) if port.has_rss() => Steering::Rss,
            Err(_) => Steering::Driver,
        };
        let (first, workers) = (config.address.port(), config.workers.get());
        tracing::info!(
            driver = port.driver,
            address = %config.address,
            queues = workers,
            steering = steering.name(),
            no_rules_because = ruled.err(),
            offloads_checksums = port.computes_checksums(),
            "DPDK has started its device"
        );
        let ports = first..=first + (workers - 1) as u16;
        let host = Host { mac: port.mac(), ip: *config.address.ip(), ports };
        let counters = (0..workers).map(|_| CachePadded::default()).collect();
        Ok(Self { port, host, steering, counters })
    }

    /// Its addresses.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// Where to send what is meant for `worker`.
    pub fn address(&self, worker: usize) -> SocketAddrV4 {
        let port = self.host.ports.clone().nth(worker).expect("each worker has a port");
        SocketAddrV4::new(self.host.ip, port)
    }

    /// Has `worker` take a burst from `queue`, its own or a neighbour's, and show each datagram to
    /// `serve`. Returns how many frames there were: none, if another worker is at that queue.
    pub fn receive(
        &self,
        worker: usize,
        queue: usize,
        mut serve: impl FnMut(Peer, &[u8]),
    ) -> usize {
        let (frames, counters) = (self.port.receive(queue), &self.counters[queue]);
        let mut datagrams = 0;
        for frame in &frames {
            match self.host.read(frame, checksums(frame.is_verified())) {
                Ok(Arrival::Datagram(peer, payload)) => {
                    datagrams += 1;
                    serve(peer, payload);
                }
                Ok(Arrival::Arp(reply)) => {
                    add(&counters.arp_requests, 1);
                    let mut burst = Burst::from_iter(self.port.buffer(reply.len()));
                    burst.iter_mut().for_each(|frame| frame.copy_from_slice(&reply));
                    self.port.transmit(worker, burst);
                }
                Err(flaw) => add(&counters.dropped[flaw as usize], 1),
            }
        }
        add(&counters.received, datagrams);
        add(&counters.stolen, if worker == queue { 0 } else { datagrams });
        frames.len()
    }

    /// Sends `datagrams` on the worker's queue. It never waits: those that find no room are lost, as
    /// they might be in the network.
    pub fn send<'a>(&self, worker: usize, datagrams: impl IntoIterator<Item = (Peer, &'a [u8])>) {
        let mut datagrams = datagrams.into_iter().peekable();
        let (mut offered, mut sent) = (0, 0);
        while datagrams.peek().is_some() {
            let some = datagrams.by_ref().take(BURST).inspect(|_| offered += 1);
            let burst = some.filter_map(|(peer, payload)| self.frame(&peer, payload)).collect();
            sent += self.port.transmit(worker, burst);
        }
        add(&self.counters[worker].sent, sent);
        add(&self.counters[worker].unsent, offered - sent);
    }

    fn frame(&self, peer: &Peer, payload: &[u8]) -> Option<Mbuf<'_>> {
        let len = (payload.len() <= MOST_PAYLOAD_BYTES).then(|| HEADER_BYTES + payload.len())?;
        let (mut frame, offloads) = (self.port.buffer(len)?, self.port.computes_checksums());
        self.host.write(&mut frame, peer, payload, checksums(offloads));
        if offloads {
            frame.offload_checksums();
        }
        Some(frame)
    }

    /// The figures so far.
    pub fn stats(&self) -> Stats {
        let sum = |of: &dyn Fn(&Counters) -> &AtomicU64| {
            self.counters.iter().map(|counters| of(counters).load(Relaxed)).sum()
        };
        let queues = self.counters.iter().map(|it| QueueStats {
            received: it.received.load(Relaxed),
            stolen: it.stolen.load(Relaxed),
            sent: it.sent.load(Relaxed),
            unsent: it.unsent.load(Relaxed),
        });
        Stats {
            steering: self.steering,
            queues: queues.collect(),
            dropped: std::array::from_fn(|flaw| sum(&|it| &it.dropped[flaw])),
            missed: self.port.missed_frames(),
            arp_requests: sum(&|it| &it.arp_requests),
            buffers_in_use: self.port.buffers_in_use().into(),
        }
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
