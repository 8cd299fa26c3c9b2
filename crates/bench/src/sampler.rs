//! Chooses records, uniformly or by Zipf's law, from a table that stays in the nearest caches.

use rand::RngExt;

use crate::{Distribution, Options};

/// The generator of every random choice.
pub type Rng = rand::rngs::SmallRng;

/// YCSB's skew.
const THETA: f64 = 0.99;

/// The ranks are cut into this many cells of equal probability, and drawn alike within a cell.
/// That leaves each rank's probability within 1% of the exact one.
const CELLS: usize = 2048;

/// Draws the numbers of a tenant's records, where each tenant has an even share of `--records`.
pub struct Records {
    pub per_tenant: u32,
    sampler: Sampler,
}

impl Records {
    pub fn new(options: &Options) -> Self {
        let per_tenant = options.records_per_tenant();
        Self { per_tenant, sampler: Sampler::new(options.distribution, per_tenant) }
    }

    #[inline(always)]
    pub fn draw(&self, tenant: u32, rng: &mut Rng) -> u32 {
        tenant * self.per_tenant + self.sampler.sample(rng)
    }
}

/// Draws numbers below a count, each draw independent of the last.
pub enum Sampler {
    Uniform { count: u32 },
    Zipf { edges: Box<[u64; CELLS + 1]>, scatter: Scatter },
}

impl Sampler {
    pub fn new(distribution: Distribution, count: u32) -> Self {
        match distribution {
            Distribution::Uniform => Self::Uniform { count },
            Distribution::Zipf => {
                Self::Zipf { edges: zipf_edges(count), scatter: Scatter::new(count) }
            }
        }
    }

    /// Takes one random number, and neither branches on it nor divides.
    #[inline(always)]
    pub fn sample(&self, rng: &mut Rng) -> u32 {
        match self {
            Self::Uniform { count } => below(*count, rng),
            Self::Zipf { edges, scatter } => {
                let random: u64 = rng.random();
                let cell = random as usize % CELLS;
                let point = edges[cell] + scale(random, edges[cell + 1] - edges[cell]);
                scatter.place((point >> 32) as u32)
            }
        }
    }
}

/// Where each cell starts and the last one ends, as ranks from 0 with 32 bits of fraction.
fn zipf_edges(count: u32) -> Box<[u64; CELLS + 1]> {
    // Ranks within a thousandth of each other are weighed together, by the middle one.
    let next = |first: &u32| (*first < count).then(|| (first + 1 + first / 1000).min(count));
    let firsts: Vec<_> = std::iter::successors(Some(0), next).map(f64::from).collect();
    let bands = firsts
        .windows(2)
        .map(|band| (band[0], band[1] - band[0], ((band[0] + band[1] + 1.0) / 2.0).powf(-THETA)));
    let total: f64 = bands.clone().map(|(_, width, weight)| width * weight).sum();
    let mut edges = Box::new([u64::from(count) << 32; CELLS + 1]);
    let (mut cell, mut before) = (0, 0.0);
    for (first, width, weight) in bands {
        let into_band = |cell: usize| (total * cell as f64 / CELLS as f64 - before) / weight;
        while cell < CELLS && into_band(cell) < width {
            edges[cell] = ((first + into_band(cell)) * 2f64.powi(32)) as u64;
            cell += 1;
        }
        before += width * weight;
    }
    edges
}

/// A uniform number below `count`, with no branch. Its bias is below 2^-32.
#[inline(always)]
pub fn below(count: u32, rng: &mut Rng) -> u32 {
    scale(rng.random(), count.into()) as u32
}

/// `whole` times a fraction that counts in units of 2^-64, rounded down.
#[inline(always)]
fn scale(fraction: u64, whole: u64) -> u64 {
    ((u128::from(fraction) * u128::from(whole)) >> 64) as u64
}

/// A permutation that sends neighbours far apart, so that popular records are not loaded together.
pub struct Scatter {
    count: u64,
    /// A stride that is coprime with the count, as a fraction of it, rounded up.
    stride: u64,
}

impl Scatter {
    pub fn new(count: u32) -> Self {
        let golden = (f64::from(count) * 0.618_033_988_75) as u32;
        let stride = (golden..count).find(|stride| num_integer::gcd(*stride, count) == 1);
        let stride = u128::from(stride.expect("count - 1 is coprime with count"));
        Self { count: count.into(), stride: (stride << 64).div_ceil(count.into()) as u64 }
    }

    /// `position` strides on, modulo the count. The rounding is too small to change any result.
    #[inline(always)]
    pub fn place(&self, position: u32) -> u32 {
        scale(self.stride.wrapping_mul(position.into()), self.count) as u32
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    fn draws(distribution: Distribution, count: u32, draws: u32) -> Vec<u32> {
        let (sampler, mut rng) = (Sampler::new(distribution, count), Rng::seed_from_u64(1));
        let mut drawn = vec![0; count as usize];
        (0..draws).for_each(|_| drawn[sampler.sample(&mut rng) as usize] += 1);
        drawn
    }

    #[test]
    fn zipf_draws_each_decade_of_ranks_as_often_as_the_law_says() {
        let (count, total) = (100_000, 1_000_000);
        let (drawn, scatter) = (draws(Distribution::Zipf, count, total), Scatter::new(count));
        let weight = |rank: u32| f64::from(rank + 1).powf(-THETA);
        let all: f64 = (0..count).map(weight).sum();
        for ranks in [0..1, 1..2, 2..10, 10..100, 100..1000, 1000..10_000, 10_000..count] {
            let expected = ranks.clone().map(weight).sum::<f64>() / all * f64::from(total);
            let seen: u32 = ranks.clone().map(|rank| drawn[scatter.place(rank) as usize]).sum();
            assert!((f64::from(seen) / expected - 1.0).abs() < 0.02, "{ranks:?}: {seen}");
        }
    }

    #[test]
    fn every_record_is_drawn_and_no_other() {
        for distribution in [Distribution::Zipf, Distribution::Uniform] {
            for count in [1, 2, 129, 1000] {
                assert!(!draws(distribution, count, 200_000).contains(&0), "{count}");
            }
        }
    }

    #[test]
    fn each_ranks_probability_is_within_a_percent() {
        let (count, one) = (1_000_000, 1u64 << 32);
        let mut shares = vec![0.0; count as usize];
        for cell in zipf_edges(count).windows(2) {
            for rank in cell[0] / one..cell[1].div_ceil(one) {
                let overlap = cell[1].min((rank + 1) * one) - cell[0].max(rank * one);
                shares[rank as usize] += overlap as f64 / (cell[1] - cell[0]) as f64 / CELLS as f64;
            }
        }
        let weights = (1..=count).map(|rank| f64::from(rank).powf(-THETA));
        let all: f64 = weights.clone().sum();
        assert!(
            weights.zip(shares).all(|(weight, share)| (share * all / weight - 1.0).abs() < 0.01)
        );
    }

    #[test]
    fn the_largest_count_does_not_overflow() {
        let count = 2_000_000_000;
        assert!(zipf_edges(count).is_sorted_by(|a, b| a < b));
        let scatter = Scatter::new(count);
        assert_eq!(scatter.place(count - 1) + scatter.place(1), count);
    }

    #[test]
    fn scattering_is_a_permutation() {
        for count in [1, 2, 10, 1024, 30_030] {
            let scatter = Scatter::new(count);
            let mut places: Vec<_> = (0..count).map(|rank| scatter.place(rank)).collect();
            places.sort_unstable();
            assert!(places.into_iter().eq(0..count));
        }
    }
}
