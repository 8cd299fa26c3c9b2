//! Turns the requests for each node's records into the requests that each node serves.

use serde::Serialize;
use tenon_protocol::shares::{Load, read_shares};

use crate::queue::Mix;
use crate::{Scenario, ServiceTimes};

/// Where clients send a get. A write always goes to the record's owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Spreading {
    /// To the owner: there is no pooling.
    None,
    /// To any node of the owner's rack, all alike.
    Static,
    /// To the nodes of that rack in the shares that keep them equally busy.
    Adaptive,
}

/// The requests for one node's records, as shares of all that clients send.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub reads: f64,
    pub writes: f64,
}

impl Demand {
    /// The demand for records that get `share` of the requests.
    pub fn of(share: f64, scenario: &Scenario) -> Self {
        Self { reads: share * (1.0 - scenario.writes), writes: share * scenario.writes }
    }
}

impl Spreading {
    pub(crate) const ALL: [Self; 3] = [Self::None, Self::Static, Self::Adaptive];

    /// Its name in a table or a plot.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "no pooling",
            Self::Static => "static",
            Self::Adaptive => "adaptive",
        }
    }

    /// How many nodes serve each other's gets.
    pub(crate) fn pool_size(self, scenario: &Scenario) -> usize {
        if self == Self::None { 1 } else { scenario.rack_size }
    }

    /// What each node serves.
    pub(crate) fn serve(self, demands: &[Demand], scenario: &Scenario) -> Vec<Mix> {
        let mut mixes = Vec::with_capacity(demands.len());
        for pool in demands.chunks(self.pool_size(scenario)) {
            let reads: f64 = pool.iter().map(|node| node.reads).sum();
            let is_adaptive = self == Self::Adaptive && reads > 0.0;
            let shares = is_adaptive.then(|| adapt(pool, reads, scenario.service_us));
            mixes.extend(pool.iter().enumerate().map(|(at, node)| {
                let share = shares.as_ref().map_or(1.0 / pool.len() as f64, |shares| shares[at]);
                Mix([share * node.reads, share * (reads - node.reads), node.writes])
            }));
        }
        mixes
    }
}

/// The shares on which clients settle.
///
/// A client sees one mean service time of a node, which shifts with the share that it gives the
/// node. Counting a write as the gets that take as long finds where that ends, in one step.
fn adapt(pool: &[Demand], reads: f64, times: ServiceTimes) -> Vec<f64> {
    let load = |node: &Demand| {
        let local = node.reads / reads;
        let service_time = local * times.local_read + (1.0 - local) * times.remote_read;
        Load { writes: node.writes * times.write / service_time, reads: node.reads, service_time }
    };
    read_shares(&pool.iter().map(load).collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn served(spreading: Spreading) -> Vec<Mix> {
        let scenario = Scenario { rack_size: 3, writes: 0.2, ..Scenario::THESIS };
        spreading.serve(&[0.6, 0.2, 0.1, 0.1].map(|share| Demand::of(share, &scenario)), &scenario)
    }

    #[test]
    fn static_spreading_shares_the_gets_of_a_rack_and_no_writes() {
        let expected = [[0.16, 0.08, 0.12], [0.16 / 3.0, 0.56 / 3.0, 0.04]];
        let mixes = served(Spreading::Static);
        let pairs = mixes.iter().zip(expected).chain([(&mixes[3], [0.08, 0.0, 0.02])]);
        for (mix, expected) in pairs {
            assert!(mix.0.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-12), "{mix:?}");
        }
    }

    #[test]
    fn adaptive_shares_are_those_that_a_client_keeps_once_it_sees_their_effect() {
        let mixes = &served(Spreading::Adaptive)[..3];
        let seen = mixes.iter().map(|mix| Load {
            writes: mix.0[2],
            reads: mix.0[0] + mix.0[1],
            service_time: mix.work(ServiceTimes::THESIS) / mix.requests(),
        });
        let seen: Vec<_> = seen.collect();
        for (share, load) in read_shares(&seen).into_iter().zip(&seen) {
            assert!((share * 0.72 - load.reads).abs() < 1e-12, "{seen:?}");
        }
    }
}
