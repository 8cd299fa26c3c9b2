//! What a device has done.

use crate::packet::Flaw;

/// How a device chooses a datagram's receive queue. Any worker can serve any datagram, so this
/// matters only to speed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Steering {
    /// By flow rules: the Nth port goes to queue N.
    Rules,
    /// By a hash of addresses and ports.
    Rss,
    /// In the driver's own way, since it has neither.
    Driver,
}

impl Steering {
    /// The word for it in logs and metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rules => "rules",
            Self::Rss => "rss",
            Self::Driver => "driver",
        }
    }
}

/// What a device has done since it was opened.
#[derive(Clone, Debug)]
pub struct Stats {
    /// What is in force.
    pub steering: Steering,
    /// For each worker.
    pub queues: Vec<QueueStats>,
    /// Frames that were dropped, for each of [`Flaw::ALL`].
    pub dropped: [u64; Flaw::ALL.len()],
    /// Frames that the device has dropped, since a receive queue was full.
    pub missed: u64,
    /// ARP requests for the device's address.
    pub arp_requests: u64,
    /// Buffers in the device's rings and in workers' hands.
    pub buffers_in_use: u64,
}

/// What has passed through one worker's pair of queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueStats {
    /// Datagrams that arrived, whichever worker took them.
    pub received: u64,
    /// Datagrams that left.
    pub sent: u64,
    /// Datagrams that were too long, or found no buffer or no room in the ring.
    pub unsent: u64,
}
