//! YCSB's core workloads: reads, mixed with writes or with read-modify-writes.

use anyhow::Result;
use rand::RngExt;

use super::{Dataset, Workload};
use crate::exchange::{Answer, Composer, Function, Request};
use crate::sampler::{Records, Rng, below};
use crate::{Options, Via, records};

const KV: &str = include_str!("../../shipped/kv.rs");

pub static GET: Function =
    Function { name: "kv.get", rust: KV, lua: "return redis.call('GET', KEYS[1])" };

static PUT: Function =
    Function { name: "kv.put", rust: KV, lua: "return redis.call('SET', KEYS[1], ARGV[1])" };

static MODIFY: Function = Function {
    name: "ycsb.modify",
    rust: include_str!("../../extensions/ycsb.rs"),
    lua: "local old = redis.call('GET', KEYS[1])
          local changes = struct.pack('<I2', (struct.unpack('<I2', old, 5) + 1) % 65536)
          redis.call('SET', KEYS[1], old:sub(1, 4) .. changes .. old:sub(7))
          return old",
};

/// What an operation does to its record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Read,
    Write,
    Modify,
}

pub struct Ycsb {
    via: Via,
    read_percent: u32,
    /// What the operations that are not reads do.
    change: Kind,
    functions: [&'static Function; 2],
    records: Records,
    value_bytes: usize,
}

impl Ycsb {
    pub fn new(options: &Options, read_percent: u32, change: Kind) -> Self {
        Self {
            via: options.via,
            read_percent,
            change,
            functions: [&GET, if change == Kind::Modify { &MODIFY } else { &PUT }],
            records: Records::new(options),
            value_bytes: options.value_size as usize,
        }
    }
}

impl Dataset for Ycsb {
    fn functions(&self) -> &[&'static Function] {
        if self.via == Via::Call { &self.functions } else { &[] }
    }

    fn records_per_tenant(&self) -> u32 {
        self.records.per_tenant
    }

    fn first_value(&self, number: u32, composer: &mut Composer) {
        records::write_value(composer.value(self.value_bytes), number, 0);
    }
}

impl Workload for Ycsb {
    type Operation = (Kind, u32);

    #[inline(always)]
    fn begin<'c>(
        &self,
        tenant: u32,
        rng: &mut Rng,
        composer: &'c mut Composer,
    ) -> Option<(Self::Operation, Request<'c>)> {
        let number = self.records.draw(tenant, rng);
        let kind = if below(100, rng) < self.read_percent { Kind::Read } else { self.change };
        if kind == Kind::Write {
            records::write_value(composer.value(self.value_bytes), number, rng.random());
        }
        let request = match (self.via, kind) {
            (Via::Plain, Kind::Read | Kind::Modify) => composer.get(number),
            (Via::Plain, Kind::Write) => composer.put(number, None),
            (_, Kind::Read) => composer.call(&GET, number, &[]),
            (_, Kind::Modify) => composer.call(&MODIFY, number, &[]),
            (_, Kind::Write) => composer.call_with_value(&PUT, number, &[]),
        };
        Some(((kind, number), request))
    }

    #[inline(always)]
    fn advance<'c>(
        &self,
        (kind, number): &mut Self::Operation,
        answer: &Answer,
        composer: &'c mut Composer,
    ) -> Result<Option<Request<'c>>> {
        if *kind == Kind::Write {
            return answer.written().map(|()| None);
        }
        let old = answer.bytes()?;
        records::check_value(old, *number, self.value_bytes)?;
        if (self.via, *kind) != (Via::Plain, Kind::Modify) {
            return Ok(None);
        }
        let new = composer.value(old.len());
        new.copy_from_slice(old);
        records::count_change(new);
        *kind = Kind::Write;
        Ok(Some(composer.put(*number, None)))
    }
}
