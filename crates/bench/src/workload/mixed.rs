//! Short calls among long ones, on the aggregation's records. Only the short ones are timed.

use anyhow::Result;

use super::aggregate::{self, Aggregate};
use super::{Dataset, Workload, ycsb};
use crate::exchange::{Answer, Composer, Function, Request};
use crate::sampler::{Rng, Sampler, below};
use crate::{Options, records};

static LONG_SUM: Function =
    Function { name: "long.sum", rust: include_str!("../../extensions/long.rs"), ..aggregate::SUM };

static FUNCTIONS: [&Function; 2] = [&ycsb::GET, &LONG_SUM];

pub struct Mixed {
    long: Aggregate,
    long_percent: u32,
    value_bytes: usize,
    sampler: Sampler,
}

pub enum Operation {
    Short { number: u32 },
    Long(aggregate::Operation),
}

impl Mixed {
    pub fn new(options: &Options) -> Self {
        Self {
            long: Aggregate::new(options, &LONG_SUM),
            long_percent: options.long_percent,
            value_bytes: options.value_size as usize,
            sampler: Sampler::new(options.distribution, options.records_per_tenant()),
        }
    }
}

impl Dataset for Mixed {
    fn functions(&self) -> &[&'static Function] {
        &FUNCTIONS
    }

    fn records_per_tenant(&self) -> u32 {
        self.long.records_per_tenant()
    }

    fn first_value(&self, number: u32, composer: &mut Composer) {
        self.long.first_value(number, composer);
    }
}

impl Workload for Mixed {
    type Operation = Operation;

    #[inline(always)]
    fn begin<'c>(
        &self,
        tenant: u32,
        rng: &mut Rng,
        composer: &'c mut Composer,
    ) -> Option<(Operation, Request<'c>)> {
        if below(100, rng) < self.long_percent {
            let (operation, request) = self.long.begin(tenant, rng, composer)?;
            return Some((Operation::Long(operation), request));
        }
        let number = tenant * self.records_per_tenant() + self.sampler.sample(rng);
        Some((Operation::Short { number }, composer.call(&ycsb::GET, number, &[])))
    }

    #[inline(always)]
    fn advance<'c>(
        &self,
        operation: &mut Operation,
        answer: &Answer,
        composer: &'c mut Composer,
    ) -> Result<Option<Request<'c>>> {
        match operation {
            Operation::Short { number } => {
                records::check_value(answer.bytes()?, *number, self.value_bytes).map(|_| None)
            }
            Operation::Long(operation) => self.long.advance(operation, answer, composer),
        }
    }

    #[inline(always)]
    fn is_timed(operation: &Operation) -> bool {
        matches!(operation, Operation::Short { .. })
    }
}
