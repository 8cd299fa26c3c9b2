//! Counters, each operation adding one.
//!
//! A counter starts at its record's number times 2^32, so a sum says whose it is. That holds until
//! one counter has had 2^32 increments, which takes hours.

use anyhow::{Result, ensure};

use super::{Dataset, Workload};
use crate::Options;
use crate::exchange::{Answer, Composer, Request};
use crate::sampler::{Records, Rng};

pub struct Counters(Records);

impl Counters {
    pub fn new(options: &Options) -> Self {
        Self(Records::new(options))
    }
}

#[inline(always)]
fn start_of(number: u32) -> u64 {
    u64::from(number) << 32
}

impl Dataset for Counters {
    fn records_per_tenant(&self) -> u32 {
        self.0.per_tenant
    }

    fn first_value(&self, number: u32, composer: &mut Composer) {
        let mut digits = itoa::Buffer::new();
        let digits = digits.format(start_of(number));
        composer.value(digits.len()).copy_from_slice(digits.as_bytes());
    }
}

impl Workload for Counters {
    type Operation = u32;

    #[inline(always)]
    fn begin<'c>(
        &self,
        tenant: u32,
        rng: &mut Rng,
        composer: &'c mut Composer,
    ) -> Option<(u32, Request<'c>)> {
        let number = self.0.draw(tenant, rng);
        Some((number, Request::Increment { key: composer.key(number) }))
    }

    #[inline(always)]
    fn advance<'c>(
        &self,
        &mut number: &mut u32,
        answer: &Answer,
        _: &'c mut Composer,
    ) -> Result<Option<Request<'c>>> {
        let sum = answer.number()?;
        let possible = start_of(number) + 1..start_of(number + 1);
        ensure!(possible.contains(&sum), "wrong reply: counter {number} cannot be at {sum}");
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn anothers_sum_and_one_that_has_not_risen_are_caught() {
        let options = Options::parse_from(["bench", "--records", "9"]);
        let (counters, composer) = (Counters::new(&options), &mut Composer::new(&options, "run"));
        let passes = |sum| counters.advance(&mut 7, &Answer::Number(sum), composer).is_ok();
        let sums = [start_of(7) + 1, start_of(7), start_of(8) + 1, 1];
        assert_eq!(sums.map(passes), [true, false, false, false]);
    }
}
