//! What is planned for, and the limits on it.

use std::fmt::Display;
use std::ops::RangeInclusive;

use serde::Serialize;

/// The most of nodes x seeds x (moves + 100), which the running time follows.
const MOST_WORK: u64 = 100_000_000;

/// From a nanosecond to a minute.
const TIMES_US: RangeInclusive<f64> = 1e-3..=6e7;

/// A cluster, its workload and its target.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Scenario {
    /// The nodes, which are all alike.
    pub nodes: usize,
    /// The nodes that can read each other's memory. The last rack has what is left over.
    pub rack_size: usize,
    /// The workers of a node. Each is a queue with an equal part of the node's requests.
    pub workers: usize,
    /// The record of rank `r` is asked for in proportion to `r` to the power of minus this.
    pub zipf: f64,
    /// The share of requests that write, from 0 to 1.
    pub writes: f64,
    /// The records in the cluster.
    pub records: u64,
    /// The shards of each node at first. A shard is what is moved or copied.
    pub shards: u64,
    /// The most times that replication moves or copies a shard.
    pub moves: usize,
    /// What a request takes of a worker.
    pub service_us: ServiceTimes,
    /// What the network adds to every request.
    pub round_trip_us: f64,
    /// The time within which 99% of all requests must be answered.
    pub p99_us: f64,
    /// How many placements of the records to try.
    pub seeds: usize,
    /// The seed of the first. The others count up from it.
    pub first_seed: u64,
}

/// A worker's time for each kind of request, in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct ServiceTimes {
    /// A get of the node's own record.
    pub local_read: f64,
    /// A get that reads the memory of another node of the rack.
    pub remote_read: f64,
    /// A put.
    pub write: f64,
}

impl ServiceTimes {
    /// What the thesis measured over RDMA.
    pub const THESIS: Self = Self { local_read: 5.0, remote_read: 8.4, write: 6.9 };

    /// The thesis's times, scaled so that a local read takes `local_read`.
    pub fn in_thesis_ratios(local_read: f64) -> Self {
        let Self { local_read: base, remote_read, write } = Self::THESIS;
        let scale = local_read / base;
        Self { local_read, remote_read: remote_read * scale, write: write * scale }
    }

    /// In the order of a [`Mix`](crate::queue::Mix).
    pub(crate) fn by_kind(self) -> [f64; 3] {
        [self.local_read, self.remote_read, self.write]
    }
}

/// Why a scenario cannot be planned for, in the words of `tenon plan`'s flags.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(String);

impl Scenario {
    /// The thesis's cluster, with 5% writes.
    pub const THESIS: Self = Self {
        nodes: 512,
        rack_size: 16,
        workers: 1,
        zipf: 0.99,
        writes: 0.05,
        records: 250_000_000,
        shards: 1000,
        moves: 100,
        service_us: ServiceTimes::THESIS,
        round_trip_us: 34.9,
        p99_us: 1000.0,
        seeds: 32,
        first_seed: 1,
    };

    /// Checks the scenario against the model's limits.
    pub(crate) fn check(&self) -> Result<(), Refusal> {
        self.check_sizes()?;
        let ServiceTimes { local_read, remote_read, write } = self.service_us;
        for (flag, time) in [
            ("local-read", local_read),
            ("remote-read", remote_read),
            ("write", write),
            ("p99", self.p99_us),
        ] {
            require(TIMES_US.contains(&time), format!("--{flag} must be from 1ns to 1m"))?;
        }
        let is_time = (0.0..=*TIMES_US.end()).contains(&self.round_trip_us);
        require(is_time, "--round-trip must be from 0s to 1m")?;
        let idle_us = self.round_trip_us + self.times_in_use().fold(0.0, f64::max);
        require(
            self.p99_us > idle_us,
            format!(
                "a request can take {idle_us:.2} µs on an idle node, with the round trip; \
                 raise --p99 above that, or lower --round-trip"
            ),
        )
    }

    /// Checks all but the times, which may be yet to be measured.
    pub fn check_sizes(&self) -> Result<(), Refusal> {
        within("nodes", self.nodes, 1..=10_000)?;
        let is_rack = (1..=self.nodes).contains(&self.rack_size);
        require(is_rack, format!("--rack-size must be from 1 to --nodes, {}", self.nodes))?;
        within("workers", self.workers, 1..=1024)?;
        within("zipf", self.zipf, 0.0..=10.0)?;
        let is_share = (0.0..=1.0).contains(&self.writes);
        require(is_share, "--writes must be a share from 0 to 1, such as 0.05 or 5%")?;
        within("records", self.records, 1..=1_000_000_000_000_000)?;
        within("shards", self.shards, 1..=1_000_000)?;
        within("moves", self.moves, 0..=1000)?;
        within("seeds", self.seeds, 1..=1000)?;
        let most_seeds = MOST_WORK / (self.nodes * (self.moves + 100)) as u64;
        require(
            self.seeds as u64 <= most_seeds,
            format!("that would take too long; lower --seeds to {most_seeds}, or lower --moves"),
        )
    }

    /// The service times of the kinds of request that can occur.
    pub(crate) fn times_in_use(&self) -> impl Iterator<Item = f64> {
        let reads = self.writes < 1.0;
        let in_use = [reads, reads && self.rack_size > 1, self.writes > 0.0];
        self.service_us.by_kind().into_iter().zip(in_use).filter(|it| it.1).map(|it| it.0)
    }
}

fn within<T>(flag: &str, value: T, range: RangeInclusive<T>) -> Result<(), Refusal>
where
    T: PartialOrd + Display,
{
    let reason = format!("--{flag} must be from {} to {}", range.start(), range.end());
    require(range.contains(&value), reason)
}

fn require(holds: bool, reason: impl Into<String>) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Refusal(reason.into())) }
}
