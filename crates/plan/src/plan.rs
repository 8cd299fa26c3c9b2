//! Runs the model for each seed, and sums up.

use serde::Serialize;

use crate::placement::{Placement, Popularity};
use crate::queue::{Mix, saturating_load, sustainable_load};
use crate::replication::{Layout, lay_out};
use crate::{Refusal, Scenario, ServiceTimes, Spreading};

/// What a cluster sustains.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Plan {
    /// The mean gain of static spreading over no pooling, if every request took the same time and
    /// latency did not matter.
    pub ideal_speedup: f64,
    /// The same, with its spread.
    pub ideal_speedup_by_seed: Figure,
    /// The requests for the hottest node's records, over those of the average node.
    pub node_skew: Figure,
    /// The same for the average node of the hottest rack.
    pub rack_skew: Figure,
    /// What the hottest rack sustains by itself with adaptive spreading, over that with static.
    pub hottest_rack_adaptive_gain: Figure,
    /// Each way of spreading without replication, and then with it.
    pub outcomes: Vec<Outcome>,
    /// What was planned for.
    pub scenario: Scenario,
}

/// What one way of running the cluster sustains within the target.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Outcome {
    /// Where gets go.
    pub spreading: Spreading,
    /// Whether hot shards are moved and copied.
    pub replication: bool,
    /// The sustainable load.
    pub requests_per_sec: Figure,
    /// That load as a share of what the nodes would serve of evenly spread local reads.
    pub utilization: Figure,
    /// That load over the load with neither pooling nor replication.
    pub speedup: Figure,
    /// The extra copies of shards.
    pub copies: Figure,
    /// The seed whose load is the median.
    pub median_seed: u64,
}

/// A number that depends on where the records happen to fall, over all the seeds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Figure {
    pub mean: f64,
    pub min: f64,
    pub max: f64,
}

impl Figure {
    fn of<T>(items: &[T], value: impl Fn(&T) -> f64) -> Self {
        let values = || items.iter().map(&value);
        Self {
            mean: values().sum::<f64>() / items.len() as f64,
            min: values().fold(f64::INFINITY, f64::min),
            max: values().fold(0.0, f64::max),
        }
    }
}

impl Plan {
    /// Plans for a scenario, unless it is beyond the limits. The same one always gives the same plan.
    pub fn new(scenario: &Scenario) -> Result<Self, Refusal> {
        scenario.check()?;
        let popularity = Popularity::new(scenario);
        let seeds = (0..scenario.seeds as u64).map(|it| scenario.first_seed.wrapping_add(it));
        let trials: Vec<_> = seeds.map(|seed| Trial::run(scenario, &popularity, seed)).collect();

        let capacity = (scenario.nodes * scenario.workers) as f64 * 1e6;
        let capacity = capacity / scenario.service_us.local_read;
        let outcome = |(way, (spreading, replication)): (usize, _)| {
            let mut by_rate: Vec<_> = trials.iter().collect();
            by_rate.sort_by(|a, b| a.rates[way].total_cmp(&b.rates[way]));
            Outcome {
                spreading,
                replication,
                requests_per_sec: Figure::of(&trials, |trial| trial.rates[way]),
                utilization: Figure::of(&trials, |trial| trial.rates[way] / capacity),
                speedup: Figure::of(&trials, |trial| trial.rates[way] / trial.rates[0]),
                copies: Figure::of(&trials, |trial| trial.copies[way] as f64),
                median_seed: by_rate[by_rate.len() / 2].seed,
            }
        };
        let ideal = Figure::of(&trials, |trial| trial.ideal_speedup);
        Ok(Self {
            ideal_speedup: ideal.mean,
            ideal_speedup_by_seed: ideal,
            node_skew: Figure::of(&trials, |trial| trial.node_skew),
            rack_skew: Figure::of(&trials, |trial| trial.rack_skew),
            hottest_rack_adaptive_gain: Figure::of(&trials, |trial| trial.adaptive_gain),
            outcomes: ways().enumerate().map(outcome).collect(),
            scenario: scenario.clone(),
        })
    }

    /// One of the [`outcomes`](Self::outcomes).
    pub fn outcome(&self, spreading: Spreading, replication: bool) -> &Outcome {
        let is_it = |it: &&Outcome| (it.spreading, it.replication) == (spreading, replication);
        self.outcomes.iter().find(is_it).expect("a plan has every outcome")
    }
}

fn ways() -> impl Iterator<Item = (Spreading, bool)> {
    [false, true].into_iter().flat_map(|replication| Spreading::ALL.map(|it| (it, replication)))
}

/// What one way of running makes of a placement.
pub fn layout(placement: &Placement, scenario: &Scenario, way: (Spreading, bool)) -> Layout {
    lay_out(placement, scenario, way.0, if way.1 { scenario.moves } else { 0 })
}

/// The requests a second at which clients see a p99 of `p99_us` from these nodes.
pub fn rate_at(p99_us: f64, mixes: &[Mix], scenario: &Scenario) -> f64 {
    let load = sustainable_load(mixes, scenario.service_us, p99_us - scenario.round_trip_us);
    load * scenario.workers as f64 * 1e6
}

/// What one seed gave.
struct Trial {
    seed: u64,
    ideal_speedup: f64,
    node_skew: f64,
    rack_skew: f64,
    adaptive_gain: f64,
    /// For each of the [`ways`].
    rates: Vec<f64>,
    copies: Vec<usize>,
}

impl Trial {
    fn run(scenario: &Scenario, popularity: &Popularity, seed: u64) -> Self {
        let placement = popularity.place(scenario, seed);
        let layouts: Vec<_> = ways().map(|way| layout(&placement, scenario, way)).collect();
        let [unpooled, even, adaptive] = [0, 1, 2].map(|way| &layouts[way].mixes[..]);
        let rate = |mixes: &[Mix]| rate_at(scenario.p99_us, mixes, scenario);

        // The hottest pool of a size, and its skew.
        let hottest = |size: usize| {
            let skew = |pool: &[f64]| pool.iter().sum::<f64>() / pool.len() as f64;
            let skews = placement.nodes.chunks(size).map(skew).enumerate();
            let (at, skew) = skews.max_by(|a, b| a.1.total_cmp(&b.1)).expect("there is a node");
            (at * size..scenario.nodes.min((at + 1) * size), skew * scenario.nodes as f64)
        };
        let (rack, rack_skew) = hottest(scenario.rack_size);
        let alike = ServiceTimes { local_read: 1.0, remote_read: 1.0, write: 1.0 };
        Self {
            seed,
            ideal_speedup: saturating_load(even, alike) / saturating_load(unpooled, alike),
            node_skew: hottest(1).1,
            rack_skew,
            adaptive_gain: rate(&adaptive[rack.clone()]) / rate(&even[rack]),
            rates: layouts.iter().map(|layout| rate(&layout.mixes)).collect(),
            copies: layouts.iter().map(|layout| layout.copies).collect(),
        }
    }
}
