//! The aggregation: read a list of keys, and sum the numbers in their values. Above order 1, the
//! result is a polynomial of that sum, which stands for any work on what was read.
//!
//! A tenant's values come first in its numbering, then its lists. Each value is in about one list.

use anyhow::{Result, ensure};

use super::{Dataset, Workload};
use crate::exchange::{Answer, Composer, Function, Request};
use crate::sampler::{Rng, Sampler, Scatter};
use crate::{Options, Via, records};

pub static SUM: Function = Function {
    name: "aggregate.sum",
    rust: include_str!("../../shipped/aggregate.rs"),
    lua: "local list, len, keys, sum = redis.call('GET', KEYS[1]), tonumber(ARGV[1]), {}, 0
          for at = 1, #list, len do keys[#keys + 1] = list:sub(at, at + len - 1) end
          for _, value in ipairs(redis.call('MGET', unpack(keys))) do
              sum = sum + struct.unpack('<I8', value)
          end
          return sum",
};

pub static POLYNOMIAL: Function = Function {
    name: "polynomial.of_sum",
    rust: include_str!("../../extensions/polynomial.rs"),
    lua: "",
};

pub struct Aggregate {
    via: Via,
    functions: [&'static Function; 1],
    values: u32,
    lists: u32,
    list_keys: u32,
    key_bytes: usize,
    key_bytes_text: String,
    value_bytes: usize,
    order: u32,
    order_text: String,
    /// Above order 1, each list's result, so that checking a call does not repeat its work.
    results: Vec<u64>,
    sampler: Sampler,
    scatter: Scatter,
}

pub struct Operation {
    tenant: u32,
    list: u32,
    has_list: bool,
}

impl Aggregate {
    /// Calls go to `sum`, which does as [`SUM`], or above order 1 as [`POLYNOMIAL`].
    pub fn new(options: &Options, sum: &'static Function) -> Self {
        let values = options.records_per_tenant();
        let lists = values.div_ceil(options.list_keys);
        let mut aggregate = Self {
            order: options.order,
            order_text: options.order.to_string(),
            results: Vec::new(),
            via: options.via,
            functions: [sum],
            values,
            lists,
            list_keys: options.list_keys,
            key_bytes: options.key_size as usize,
            key_bytes_text: options.key_size.to_string(),
            value_bytes: options.value_size as usize,
            sampler: Sampler::new(options.distribution, lists),
            scatter: Scatter::new(values),
        };
        if options.order > 1 {
            let all =
                (0..options.tenants).flat_map(|tenant| (0..lists).map(move |list| (tenant, list)));
            aggregate.results = all
                .map(|(tenant, list)| polynomial(aggregate.sum(tenant, list), options.order))
                .collect();
        }
        aggregate
    }

    #[inline(always)]
    fn sum(&self, tenant: u32, list: u32) -> u64 {
        self.members(tenant, list).map(u64::from).sum()
    }

    /// The numbers of the records in a list, which are also what their values count for.
    #[inline(always)]
    fn members(&self, tenant: u32, list: u32) -> impl Iterator<Item = u32> {
        let (base, first) = (tenant * self.records_per_tenant(), list * self.list_keys);
        (first..first + self.list_keys).map(move |at| base + self.scatter.place(at))
    }
}

/// `x + x^2 + ... + x^order`, modulo 2^64: the client's side of [`POLYNOMIAL`].
#[inline(always)]
fn polynomial(x: u64, order: u32) -> u64 {
    (0..order).fold(0u64, |result, _| result.wrapping_add(1).wrapping_mul(x))
}

impl Dataset for Aggregate {
    fn functions(&self) -> &[&'static Function] {
        if self.via == Via::Call { &self.functions } else { &[] }
    }

    fn records_per_tenant(&self) -> u32 {
        self.values + self.lists
    }

    fn first_value(&self, number: u32, composer: &mut Composer) {
        let (tenant, index) = num_integer::div_rem(number, self.records_per_tenant());
        let Some(list) = index.checked_sub(self.values) else {
            return records::write_value(composer.value(self.value_bytes), number, 0);
        };
        let keys = composer.keys(self.members(tenant, list));
        composer.value(keys.len()).copy_from_slice(&keys);
    }
}

impl Workload for Aggregate {
    type Operation = Operation;

    #[inline(always)]
    fn begin<'c>(
        &self,
        tenant: u32,
        rng: &mut Rng,
        composer: &'c mut Composer,
    ) -> Option<(Operation, Request<'c>)> {
        let list = self.sampler.sample(rng);
        let number = tenant * self.records_per_tenant() + self.values + list;
        let request = match self.via {
            Via::Plain => composer.get(number),
            _ if self.order > 1 => {
                let more = [self.key_bytes_text.as_bytes(), self.order_text.as_bytes()];
                composer.call(self.functions[0], number, &more)
            }
            _ => composer.call(self.functions[0], number, &[self.key_bytes_text.as_bytes()]),
        };
        Some((Operation { tenant, list, has_list: false }, request))
    }

    #[inline(always)]
    fn advance<'c>(
        &self,
        operation: &mut Operation,
        answer: &Answer,
        composer: &'c mut Composer,
    ) -> Result<Option<Request<'c>>> {
        let Operation { tenant, list, has_list } = *operation;
        let members = || self.members(tenant, list);
        let result = match self.via {
            Via::Call | Via::Combined => answer.number()?,
            Via::Plain if has_list => (answer.list(self.list_keys as usize)?.iter().zip(members()))
                .map(|(value, member)| {
                    records::check_value(value.bytes()?, member, self.value_bytes)
                })
                .try_fold(0u64, |sum, number| number.map(|number| sum.saturating_add(number)))
                .map(|sum| polynomial(sum, self.order))?,
            Via::Plain => {
                let listed = answer.bytes()?;
                let keys = listed.chunks_exact(self.key_bytes);
                ensure!(
                    listed.len() == self.key_bytes * self.list_keys as usize
                        && keys
                            .clone()
                            .zip(members())
                            .all(|(key, member)| key == composer.key(member)),
                    "wrong reply: list {list} does not hold the keys that were stored"
                );
                operation.has_list = true;
                return Ok(Some(composer.get_many(keys)));
            }
        };
        let expected = match self.order {
            1 => self.sum(tenant, list),
            _ => self.results[(tenant * self.lists + list) as usize],
        };
        ensure!(result == expected, "wrong reply: list {list} comes to {expected}, not {result}");
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn a_wrong_sum_and_a_wrong_list_are_caught() {
        let advance = |via, answer| {
            let options = Options::parse_from(["bench", "--records", "4", "--via", via]);
            let mut operation = Operation { tenant: 0, list: 0, has_list: false };
            let mut composer = Composer::new(&options, "run4name");
            Aggregate::new(&options, &SUM).advance(&mut operation, &answer, &mut composer).is_ok()
        };
        assert!(advance("call", Answer::Number(6)));
        assert!(!advance("call", Answer::Number(7)));
        assert!(!advance("plain", Answer::Bytes(&[b'a'; 120])));
        assert!(!advance("plain", Answer::Bytes(b"")));
    }
}
