//! Reads of several records in one request, each record drawn by itself.

use anyhow::Result;

use super::{Dataset, Workload};
use crate::exchange::{Answer, Composer, Request};
use crate::sampler::{Records, Rng};
use crate::{Options, records};

pub struct ManyReads {
    records: Records,
    keys: usize,
    value_bytes: usize,
}

impl ManyReads {
    pub fn new(options: &Options) -> Self {
        let (keys, value_bytes) = (options.list_keys as usize, options.value_size as usize);
        Self { records: Records::new(options), keys, value_bytes }
    }
}

impl Dataset for ManyReads {
    fn records_per_tenant(&self) -> u32 {
        self.records.per_tenant
    }

    fn first_value(&self, number: u32, composer: &mut Composer) {
        records::write_value(composer.value(self.value_bytes), number, 0);
    }
}

impl Workload for ManyReads {
    /// The tenant, and the generator as it was, from which the same records are drawn again.
    type Operation = (u32, Rng);

    #[inline(always)]
    fn begin<'c>(
        &self,
        tenant: u32,
        rng: &mut Rng,
        composer: &'c mut Composer,
    ) -> Option<(Self::Operation, Request<'c>)> {
        let operation = (tenant, rng.clone());
        let numbers = (0..self.keys).map(|_| self.records.draw(tenant, rng));
        Some((operation, composer.get_numbered(numbers)))
    }

    #[inline(always)]
    fn advance<'c>(
        &self,
        (tenant, rng): &mut Self::Operation,
        answer: &Answer,
        _: &'c mut Composer,
    ) -> Result<Option<Request<'c>>> {
        for value in answer.list(self.keys)? {
            let number = self.records.draw(*tenant, rng);
            records::check_value(value.bytes()?, number, self.value_bytes)?;
        }
        Ok(None)
    }
}
