//! The thesis's greedy moving and copying of hot shards.
//!
//! Each step takes the heaviest shard in the pool of the busiest node. The first time, the shard is
//! moved to the least busy node; after that, it is copied to the least busy node of a pool that
//! lacks it. Its copies share its gets equally, and each does all of its writes.

use crate::placement::Placement;
use crate::queue::Mix;
use crate::spreading::Demand;
use crate::{Scenario, Spreading};

/// More steps are worth their copies only if they leave the busiest node at most this busy.
const WORTHWHILE: f64 = 0.99;

/// What each node serves, and the extra copies of shards that this takes.
pub struct Layout {
    pub mixes: Vec<Mix>,
    pub copies: usize,
}

struct HotShard {
    demand: Demand,
    holders: Vec<usize>,
    has_moved: bool,
}

impl HotShard {
    fn demand_on_holder(&self) -> Demand {
        Demand { reads: self.demand.reads / self.holders.len() as f64, ..self.demand }
    }

    /// Adds the shard to its holders' demands, or with a `sign` of -1 takes it away.
    fn charge(&self, demands: &mut [Demand], sign: f64) {
        let Demand { reads, writes } = self.demand_on_holder();
        for &holder in &self.holders {
            let demand = &mut demands[holder];
            demand.reads = (demand.reads + sign * reads).max(0.0);
            demand.writes = (demand.writes + sign * writes).max(0.0);
        }
    }
}

/// Takes up to `moves` steps, and returns the best layout on the way, since a step can do harm.
pub fn lay_out(
    placement: &Placement,
    scenario: &Scenario,
    spreading: Spreading,
    moves: usize,
) -> Layout {
    let mut demands: Vec<_> = placement.nodes.iter().map(|&it| Demand::of(it, scenario)).collect();
    let shards = placement.shards.iter().map(|shard| HotShard {
        demand: Demand::of(shard.share, scenario),
        holders: vec![shard.node],
        has_moved: false,
    });
    let mut shards: Vec<_> = shards.collect();
    let pool_size = spreading.pool_size(scenario);
    let pools = scenario.nodes.div_ceil(pool_size);

    let (mut best, mut best_work) = (Layout { mixes: Vec::new(), copies: 0 }, f64::INFINITY);
    let mut copies = 0;
    for _ in 0..=moves {
        let mixes = spreading.serve(&demands, scenario);
        let work: Vec<_> = mixes.iter().map(|mix| mix.work(scenario.service_us)).collect();
        let by_work = |a: &usize, b: &usize| work[*a].total_cmp(&work[*b]);
        let busiest = (0..work.len()).max_by(by_work).expect("there is a node");
        if work[busiest] < best_work * WORTHWHILE {
            (best, best_work) = (Layout { mixes, copies }, work[busiest]);
        }

        let first = busiest - busiest % pool_size;
        let hot_pool = first..first + pool_size;
        let weight = |shard: &HotShard| {
            let Demand { reads, writes } = shard.demand_on_holder();
            reads + writes
        };
        let heaviest = (shards.iter_mut())
            .filter(|shard| shard.holders.iter().any(|node| hot_pool.contains(node)))
            .filter(|shard| !shard.has_moved || shard.holders.len() < pools)
            .max_by(|a, b| weight(a).total_cmp(&weight(b)));
        let Some(shard) = heaviest else { break };

        shard.charge(&mut demands, -1.0);
        match shard.has_moved {
            true => copies += 1,
            false => shard.holders.clear(),
        }
        let mut is_held = vec![false; pools];
        shard.holders.iter().for_each(|holder| is_held[holder / pool_size] = true);
        let idlest = (0..work.len()).filter(|node| !is_held[node / pool_size]).min_by(by_work);
        shard.holders.push(idlest.expect("some pool lacks the shard"));
        shard.has_moved = true;
        shard.charge(&mut demands, 1.0);
    }
    best
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::placement::Shard;

    /// One shard has all the requests, of which a quarter write.
    fn one_hot_shard(spreading: Spreading, moves: usize) -> Layout {
        let scenario = Scenario { nodes: 4, rack_size: 2, writes: 0.25, ..Scenario::THESIS };
        let shards = vec![Shard { node: 0, share: 1.0 }];
        lay_out(&Placement { nodes: vec![1.0, 0.0, 0.0, 0.0], shards }, &scenario, spreading, moves)
    }

    #[test]
    fn copies_share_the_gets_and_each_does_every_write() {
        let Layout { mixes, copies } = one_hot_shard(Spreading::None, 100);
        assert_eq!((copies, mixes), (3, vec![Mix([0.1875, 0.0, 0.25]); 4]));
    }

    #[test]
    fn a_shard_is_moved_before_it_is_copied() {
        assert_eq!([0, 1, 2].map(|moves| one_hot_shard(Spreading::None, moves).copies), [0, 0, 1]);
    }

    #[test]
    fn a_rack_holds_a_shard_once() {
        let Layout { mixes, copies } = one_hot_shard(Spreading::Static, 100);
        assert_eq!(copies, 1);
        assert!(mixes.chunks(2).all(|rack| rack[0].0[2] + rack[1].0[2] == 0.25), "{mixes:?}");
    }
}
