//! The workload for an echo server: send a record's value, and check it when it comes back.

use anyhow::Result;

use super::{Dataset, Workload};
use crate::exchange::{Answer, Composer, Request};
use crate::sampler::{Rng, Sampler};
use crate::{Options, records};

pub struct Echo {
    value_bytes: usize,
    sampler: Sampler,
}

impl Echo {
    pub fn new(options: &Options) -> Self {
        let sampler = Sampler::new(options.distribution, options.records);
        Self { value_bytes: options.value_size as usize, sampler }
    }
}

impl Dataset for Echo {}

impl Workload for Echo {
    type Operation = u32;

    #[inline(always)]
    fn begin<'c>(
        &self,
        _: u32,
        rng: &mut Rng,
        composer: &'c mut Composer,
    ) -> Option<(u32, Request<'c>)> {
        let number = self.sampler.sample(rng);
        records::write_value(composer.value(self.value_bytes), number, 0);
        Some((number, composer.put(number, None)))
    }

    #[inline(always)]
    fn advance<'c>(
        &self,
        number: &mut u32,
        answer: &Answer,
        _: &'c mut Composer,
    ) -> Result<Option<Request<'c>>> {
        records::check_value(answer.bytes()?, *number, self.value_bytes).map(|_| None)
    }
}
