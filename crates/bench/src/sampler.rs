//! Chooses records, uniformly or by Zipf's law, from a table that stays in the nearest caches.

use rand::RngExt;
use rand_distr::Distribution as _;
use rand_distr::weighted::WeightedAliasIndex;

use crate::Distribution;

/// The generator of every random choice.
pub type Rng = rand::rngs::SmallRng;

/// YCSB's skew.
const THETA: f64 = 0.99;

/// A band of ranks is at most this many times narrower than its first rank. Its ranks are drawn
/// alike, so each one's probability is within 1% of the exact one.
const RANKS_PER_WIDTH: u32 = 64;

/// Draws numbers below a count, each draw independent of the last.
pub enum Sampler {
    Uniform { count: u32 },
    Zipf { band_index: WeightedAliasIndex<u32>, bands: Vec<Band>, scatter: Scatter },
}

/// Neighbouring ranks, counted from 0. A million ranks make about 700 bands.
#[derive(Clone, Copy)]
pub struct Band {
    first: u32,
    width: u32,
}

impl Sampler {
    pub fn new(distribution: Distribution, count: u32) -> Self {
        if distribution == Distribution::Uniform {
            return Self::Uniform { count };
        }
        let band_at = |first: u32| {
            let width = (first / RANKS_PER_WIDTH).max(1).min(count - first);
            (width > 0).then_some(Band { first, width })
        };
        let bands: Vec<_> =
            std::iter::successors(band_at(0), |band| band_at(band.first + band.width)).collect();
        // The alias method multiplies each weight by the number of bands.
        let heaviest = f64::from(u32::MAX / bands.len() as u32);
        let weights = bands.iter().map(|band| (band.weight() * heaviest) as u32).collect();
        let band_index = WeightedAliasIndex::new(weights).expect("no band outweighs rank 0");
        Self::Zipf { band_index, bands, scatter: Scatter::new(count) }
    }

    #[inline(always)]
    pub fn sample(&self, rng: &mut Rng) -> u32 {
        match self {
            Self::Uniform { count } => below(*count, rng),
            Self::Zipf { band_index, bands, scatter } => {
                let band = bands[band_index.sample(rng)];
                scatter.place(u64::from(band.first + below(band.width, rng)))
            }
        }
    }
}

impl Band {
    /// The sum of its ranks' weights, by the midpoint rule. Rank 0 weighs 1.
    fn weight(self) -> f64 {
        let middle = f64::from(self.first) + f64::from(self.width + 1) / 2.0;
        f64::from(self.width) * middle.powf(-THETA)
    }
}

/// A uniform number below `count`, with no branch. Its bias is below 2^-32.
#[inline(always)]
pub fn below(count: u32, rng: &mut Rng) -> u32 {
    ((u128::from(rng.random::<u64>()) * u128::from(count)) >> 64) as u32
}

/// A permutation that sends neighbours far apart, so that popular records are not loaded together.
pub struct Scatter {
    count: u64,
    stride: u64,
}

impl Scatter {
    pub fn new(count: u32) -> Self {
        let golden = (f64::from(count) * 0.618_033_988_75) as u64;
        let count = u64::from(count);
        let stride = (golden..).find(|stride| num_integer::gcd(*stride, count) == 1);
        Self { count, stride: stride.expect("count + 1 is coprime with count") }
    }

    /// The place of `position`, which is below 2^33 and wraps at the count.
    #[inline(always)]
    pub fn place(&self, position: u64) -> u32 {
        (position * self.stride % self.count) as u32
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
            let seen: u32 =
                ranks.clone().map(|rank| drawn[scatter.place(rank.into()) as usize]).sum();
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
    fn the_largest_count_fits_a_small_table() {
        let Sampler::Zipf { bands, .. } = Sampler::new(Distribution::Zipf, 2_000_000_000) else {
            panic!("not Zipf")
        };
        assert!(bands.len() < 1300);
    }

    #[test]
    fn scattering_is_a_permutation() {
        for count in [1, 2, 10, 1024, 30_030] {
            let scatter = Scatter::new(count);
            let mut places: Vec<_> = (0..count).map(|rank| scatter.place(rank.into())).collect();
            places.sort_unstable();
            assert!(places.into_iter().eq(0..count));
        }
    }
}
