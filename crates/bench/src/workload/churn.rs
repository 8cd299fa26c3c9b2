//! Deletes a record, and stores it again.

use anyhow::Result;

use super::{Dataset, Workload};
use crate::exchange::{Answer, Composer, Request};
use crate::sampler::{Records, Rng};
use crate::{Options, records};

pub struct Churn {
    records: Records,
    value_bytes: usize,
}

impl Churn {
    pub fn new(options: &Options) -> Self {
        Self { records: Records::new(options), value_bytes: options.value_size as usize }
    }
}

impl Dataset for Churn {
    fn records_per_tenant(&self) -> u32 {
        self.records.per_tenant
    }

    fn first_value(&self, number: u32, composer: &mut Composer) {
        records::write_value(composer.value(self.value_bytes), number, 0);
    }
}

impl Workload for Churn {
    /// The record, until it is stored again.
    type Operation = Option<u32>;

    #[inline(always)]
    fn begin<'c>(
        &self,
        tenant: u32,
        rng: &mut Rng,
        composer: &'c mut Composer,
    ) -> Option<(Option<u32>, Request<'c>)> {
        let number = self.records.draw(tenant, rng);
        Some((Some(number), Request::Delete { key: composer.key(number) }))
    }

    #[inline(always)]
    fn advance<'c>(
        &self,
        deleted: &mut Option<u32>,
        answer: &Answer,
        composer: &'c mut Composer,
    ) -> Result<Option<Request<'c>>> {
        answer.written()?;
        Ok(deleted.take().map(|number| self.load(number, composer)))
    }
}
