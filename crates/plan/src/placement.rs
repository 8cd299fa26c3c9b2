//! Hashes records of Zipfian popularity to shards and nodes.
//!
//! The popular records, the head, are placed one by one. A node gets so many of the rest, the tail,
//! and each is so light, that their sum is drawn from a normal distribution. So nothing here grows
//! with the number of records.

use std::f64::consts::TAU;

use fastrand::Rng;

use crate::Scenario;

/// The head has at least this many records, if there are so many.
const LEAST_HEAD: u64 = 1 << 16;
/// And this many for each node, so that no record of the tail is much of a node's load.
const HEAD_PER_NODE: u64 = 16;
/// Replication may choose among this many of each node's hottest shards.
const HOT_SHARDS_PER_NODE: usize = 8;

/// Where the requests go, for one hash function.
pub struct Placement {
    /// The share of all requests that is for each node's records.
    pub nodes: Vec<f64>,
    /// The hottest shards of each node.
    pub shards: Vec<Shard>,
}

pub struct Shard {
    pub node: usize,
    /// Its share of all requests.
    pub share: f64,
}

/// Each record's share of the requests.
pub struct Popularity {
    head: Vec<f64>,
    /// The sum of the tail's shares, and of their squares.
    tail: f64,
    tail_squares: f64,
}

impl Popularity {
    pub fn new(scenario: &Scenario) -> Self {
        let head = LEAST_HEAD.max(HEAD_PER_NODE * scenario.nodes as u64);
        Self::with_head(head.min(scenario.records), scenario)
    }

    fn with_head(length: u64, &Scenario { zipf, records, .. }: &Scenario) -> Self {
        let mut head: Vec<_> = (1..=length).map(|rank| (rank as f64).powf(-zipf)).collect();
        let tail = power_sum(length, records, zipf);
        let total = head.iter().sum::<f64>() + tail;
        head.iter_mut().for_each(|weight| *weight /= total);
        let tail_squares = power_sum(length, records, 2.0 * zipf) / (total * total);
        Self { head, tail: tail / total, tail_squares }
    }

    pub fn place(&self, scenario: &Scenario, seed: u64) -> Placement {
        let mut rng = Rng::with_seed(seed);
        let mut heads = vec![Vec::new(); scenario.nodes];
        for &share in &self.head {
            // Two draws, so that the number of shards does not change a record's node.
            let node = rng.u32(..scenario.nodes as u32) as usize;
            heads[node].push((rng.u64(..) % scenario.shards, share));
        }
        let mut nodes = self.tails(scenario.nodes, &mut rng);
        let mut shards = Vec::new();
        for (node, mut head) in heads.into_iter().enumerate() {
            let tail_of_shard = nodes[node] / scenario.shards as f64;
            head.sort_by_key(|record| record.0);
            let sum = |records: &[(u64, f64)]| records.iter().map(|record| record.1).sum::<f64>();
            nodes[node] += sum(&head);
            let mut shares: Vec<_> = head.chunk_by(|a, b| a.0 == b.0).map(sum).collect();
            shares.sort_by(|a, b| b.total_cmp(a));
            let hottest = shares.into_iter().take(HOT_SHARDS_PER_NODE);
            shards.extend(hottest.map(|share| Shard { node, share: share + tail_of_shard }));
        }
        Placement { nodes, shards }
    }

    /// Each node's part of the tail.
    fn tails(&self, nodes: usize, rng: &mut Rng) -> Vec<f64> {
        let count = nodes as f64;
        let (mean, deviation) = (self.tail / count, (self.tail_squares / count).sqrt());
        let mut tails: Vec<_> =
            (0..nodes).map(|_| (mean + deviation * normal(rng)).max(mean * 1e-9)).collect();
        // What one node has more, the others have less.
        let total = tails.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        tails.iter_mut().for_each(|tail| *tail *= self.tail / total);
        tails
    }
}

/// The sum of `rank^-exponent` over the ranks above `after` and up to `last`, as an integral.
fn power_sum(after: u64, last: u64, exponent: f64) -> f64 {
    let (start, rise) = (after as f64 + 0.5, 1.0 - exponent);
    let span = ((last - after) as f64 / start).ln_1p();
    if rise == 0.0 { span } else { start.powf(rise) * (rise * span).exp_m1() / rise }
}

/// Box and Muller's draw from the standard normal distribution.
fn normal(rng: &mut Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tails_sum_is_that_of_its_terms() {
        for exponent in [0.0, 0.5, 0.99, 1.0, 1.0 + 1e-14, 1.98, 10.0] {
            for last in [LEAST_HEAD, LEAST_HEAD + 1, 1_000_000] {
                let ranks = LEAST_HEAD + 1..=last;
                let exact: f64 = ranks.map(|rank| (rank as f64).powf(-exponent)).sum();
                let sum = power_sum(LEAST_HEAD, last, exponent);
                assert!((sum - exact).abs() <= exact * 1e-8, "{exponent}: {sum}, not {exact}");
            }
        }
    }

    #[test]
    fn a_drawn_tail_loads_the_hottest_node_as_placing_every_record_does() {
        // With little skew, the tail causes nearly all of the imbalance.
        for zipf in [0.0, 0.4, 0.99] {
            let scenario = Scenario { nodes: 32, records: 20_000, zipf, ..Scenario::THESIS };
            let excess = |head| {
                let popularity = Popularity::with_head(head, &scenario);
                let hottest =
                    |seed| popularity.place(&scenario, seed).nodes.into_iter().fold(0.0, f64::max);
                (0..400).map(hottest).sum::<f64>() / 400.0 - 1.0 / 32.0
            };
            let (drawn, exact) = (excess(32 * HEAD_PER_NODE), excess(scenario.records));
            assert!((drawn / exact - 1.0).abs() < 0.04, "{zipf}: {drawn}, not {exact}");
        }
    }

    #[test]
    fn nodes_share_all_requests_and_hold_their_shards() {
        for (records, shards) in [(1, 1), (LEAST_HEAD + 1, 2), (10_000_000_000, 1000)] {
            let scenario = Scenario { nodes: 7, records, shards, ..Scenario::THESIS };
            let Placement { mut nodes, shards } = Popularity::new(&scenario).place(&scenario, 1);
            assert!((nodes.iter().sum::<f64>() - 1.0).abs() < 1e-12);
            shards.iter().for_each(|shard| nodes[shard.node] -= shard.share);
            assert!(nodes.iter().all(|&rest| rest > -1e-12), "{nodes:?}");
        }
    }
}
