//! The workload for an echo server: send a record's key, and check it when it comes back.

use anyhow::{Result, ensure};

use super::{Dataset, Workload};
use crate::Options;
use crate::exchange::{Answer, Composer, Request};
use crate::sampler::{Rng, Sampler};

pub struct Echo(Sampler);

impl Echo {
    pub fn new(options: &Options) -> Self {
        Self(Sampler::new(options.distribution, options.records))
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
        let number = self.0.sample(rng);
        Some((number, composer.get(number)))
    }

    #[inline(always)]
    fn advance<'c>(
        &self,
        number: &mut u32,
        answer: &Answer,
        composer: &'c mut Composer,
    ) -> Result<Option<Request<'c>>> {
        ensure!(answer.bytes()? == composer.key(*number), "wrong reply: not the key that was sent");
        Ok(None)
    }
}
