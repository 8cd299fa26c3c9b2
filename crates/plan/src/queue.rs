//! The latency of nodes that serve Poisson arrivals in turn, each kind in a fixed time (M/G/1).
//!
//! The thesis simulates these queues. Here the Pollaczek-Khinchine formula gives the Laplace
//! transform of the waiting time, and Abate and Whitt's Euler method inverts it, which is much
//! faster and has no noise.

use std::f64::consts::PI;

use num_complex::Complex64;

use crate::ServiceTimes;

/// The share of requests that may miss the target.
const LATE: f64 = 0.01;
/// The load is found to a millionth of that which saturates.
const HALVINGS: usize = 20;
/// A chance below `e` to the power of minus this is taken as none. It also sets the inversion's error.
const PRECISION: f64 = 18.4;
/// The inversion's series is summed to this many terms, and averaged over so many more.
const PLAIN_TERMS: usize = 16;
const AVERAGED_TERMS: usize = 11;

/// A node's local reads, remote reads and writes, for each request that the cluster gets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mix(pub [f64; 3]);

impl Mix {
    pub fn requests(&self) -> f64 {
        self.0.iter().sum()
    }

    /// The time that the node spends.
    pub fn work(&self, times: ServiceTimes) -> f64 {
        self.dot(times.by_kind())
    }

    fn dot(&self, by_kind: [f64; 3]) -> f64 {
        self.0[0] * by_kind[0] + self.0[1] * by_kind[1] + self.0[2] * by_kind[2]
    }
}

/// The load, in requests a microsecond, that keeps the busiest node always busy.
pub fn saturating_load(mixes: &[Mix], times: ServiceTimes) -> f64 {
    1.0 / mixes.iter().map(|mix| mix.work(times)).fold(0.0, f64::max)
}

/// The highest load that saturates no node, and at which 99% of the requests of all these nodes are
/// done within `limit_us` of arriving.
pub fn sustainable_load(mixes: &[Mix], times: ServiceTimes, limit_us: f64) -> f64 {
    let waits = times.by_kind().map(|service_us| Wait::new(limit_us - service_us, times));
    let allowed = LATE * mixes.iter().map(Mix::requests).sum::<f64>();
    let (mut low, mut high) = (0.0, saturating_load(mixes, times));
    for _ in 0..HALVINGS {
        let load = (low + high) / 2.0;
        let late = |mix: &Mix| -> f64 {
            let kinds = mix.0.iter().zip(&waits).filter(|(share, _)| **share > 0.0);
            kinds.map(|(share, wait)| share * wait.chance_of_longer(mix, load)).sum()
        };
        match mixes.iter().map(late).sum::<f64>() <= allowed {
            true => low = load,
            false => high = load,
        }
    }
    low
}

/// A time of waiting, with the parts of the inversion that are the same for every node and load.
struct Wait {
    time_us: f64,
    times: ServiceTimes,
    /// Kingman's bound: while a node's load times its mix times these is under 1, nobody waits so long.
    growth: [f64; 3],
    terms: Vec<Term>,
}

/// A point `z` at which the transform is taken.
struct Term {
    weight: f64,
    z: Complex64,
    /// For each kind of request, `1 - exp(-z * its service time)`.
    kinds: [Complex64; 3],
}

impl Wait {
    fn new(time_us: f64, times: ServiceTimes) -> Self {
        let rate = PRECISION / time_us;
        let growth = times.by_kind().map(|it| ((rate * it).exp_m1() / rate).min(f64::MAX));
        let term = |(k, weight): (usize, f64)| {
            let z = Complex64::new(PRECISION / 2.0, PI * k as f64) / time_us;
            let weight = weight * (PRECISION / 2.0).exp() / time_us;
            Term { weight, z, kinds: times.by_kind().map(|it| 1.0 - (-z * it).exp()) }
        };
        Self { time_us, times, growth, terms: euler_weights().enumerate().map(term).collect() }
    }

    /// The chance that a request waits longer, at a node that `load` does not saturate.
    fn chance_of_longer(&self, mix: &Mix, load: f64) -> f64 {
        if self.time_us <= 0.0 {
            return 1.0;
        }
        if load * mix.dot(self.growth) <= 1.0 {
            return 0.0;
        }
        let busy = load * mix.work(self.times);
        let [a, b, c] = mix.0.map(|share| share * load);
        let in_time = self.terms.iter().map(|Term { weight, z, kinds }| {
            weight * (z - kinds[0] * a - kinds[1] * b - kinds[2] * c).inv().re
        });
        (1.0 - (1.0 - busy) * in_time.sum::<f64>()).clamp(0.0, busy)
    }
}

/// The weights that sum an alternating series, with a binomial average of its last partial sums.
fn euler_weights() -> impl Iterator<Item = f64> {
    let (mut left, mut binomial) = (1.0, 0.5_f64.powi(AVERAGED_TERMS as i32));
    (0..PLAIN_TERMS + AVERAGED_TERMS).map(move |k| {
        if let Some(j) = k.checked_sub(PLAIN_TERMS) {
            left -= binomial;
            binomial *= (AVERAGED_TERMS - j) as f64 / (j + 1) as f64;
        }
        let sign = if k % 2 == 0 { 1.0 } else { -1.0 };
        if k == 0 { 0.5 } else { sign * left }
    })
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    /// Erlang's chance of waiting at most `time` in an M/D/1 queue whose service takes 1.
    fn erlang(load: f64, time: f64) -> f64 {
        let term = |k: i32| {
            let u = load * (f64::from(k) - time);
            u.powi(k) / (1..=k).map(f64::from).product::<f64>() * (-u).exp()
        };
        (1.0 - load) * (0..=time as i32).map(term).sum::<f64>()
    }

    #[test]
    fn one_kind_of_request_waits_as_in_erlangs_formula() {
        let times = ServiceTimes::in_thesis_ratios(1.0);
        for load in [0.02, 0.3, 0.7, 0.95, 0.999] {
            for time in [1e-6, 0.3, 1.0, 1.5, 4.2, 12.0] {
                let chance = Wait::new(time, times).chance_of_longer(&Mix([1.0, 0.0, 0.0]), load);
                let exact = 1.0 - erlang(load, time);
                // The distribution has a corner at one service time, which the series rounds off.
                let error = if time == 1.0 { 2e-3 } else { 1e-4 };
                assert!((chance - exact).abs() < error, "{load}, {time}: {chance}, not {exact}");
            }
        }
    }

    /// The share of requests that take longer than `limit_us`, in a simulation of each one.
    fn simulate(mixes: &[Mix], times: ServiceTimes, load: f64, limit_us: f64) -> f64 {
        const REQUESTS: u32 = 8_000_000;
        let mut rng = Rng::with_seed(1);
        let (mut now, mut free_at, mut late) = (0.0, vec![0.0_f64; mixes.len()], 0);
        for _ in 0..REQUESTS {
            now -= (1.0 - rng.f64()).ln() / load;
            let mut draw = rng.f64();
            let mut shares = mixes.iter().flat_map(|mix| mix.0);
            let at = shares.position(|share| {
                draw -= share;
                draw < 0.0
            });
            let (node, kind) = at.map_or((0, 0), |at| (at / 3, at % 3));
            free_at[node] = free_at[node].max(now) + times.by_kind()[kind];
            late += u32::from(free_at[node] - now > limit_us);
        }
        f64::from(late) / f64::from(REQUESTS)
    }

    #[test]
    fn at_the_sustainable_load_a_simulation_finds_one_request_in_a_hundred_late() {
        let mixes = [Mix([0.3, 0.1, 0.096]), Mix([0.05, 0.35, 0.004]), Mix([0.1, 0.0, 0.0])];
        let slow_writes = ServiceTimes { write: 300.0, ..ServiceTimes::THESIS };
        for (times, limit_us) in [
            (ServiceTimes::THESIS, 10.0),
            (ServiceTimes::THESIS, 25.0),
            (ServiceTimes::THESIS, 100.0),
            (slow_writes, 1000.0),
        ] {
            let late = simulate(&mixes, times, sustainable_load(&mixes, times, limit_us), limit_us);
            assert!((late / LATE - 1.0).abs() < 0.06, "{limit_us} µs: {late}");
        }
    }

    #[test]
    fn a_node_with_too_few_requests_to_move_the_p99_still_may_not_saturate() {
        let times = ServiceTimes { write: 1e4, ..ServiceTimes::THESIS };
        let load = sustainable_load(&[Mix([0.999, 0.0, 0.0]), Mix([0.0, 0.0, 0.001])], times, 2e4);
        assert!((0.0999..0.1).contains(&load), "{load}");
    }
}
