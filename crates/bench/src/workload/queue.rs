//! A job queue for each tenant. An operation puts a job, takes the oldest and acknowledges that, so
//! the backlog stays level.
//!
//! In Lua a queue is a sorted set of ids by when they are due, and a hash with all else.

use anyhow::{Result, ensure};
use rand::RngExt;

use super::{Dataset, Workload};
use crate::exchange::{Answer, Composer, Function, Request};
use crate::sampler::Rng;
use crate::{Options, records};

const QUEUE: &str = include_str!("../../shipped/queue.rs");

static PUT: Function = Function {
    name: "queue.put",
    rust: QUEUE,
    lua: "local jobs, time = KEYS[1] .. ':jobs', redis.call('TIME')
          local id = redis.call('HINCRBY', jobs, 'last', 1)
          redis.call('HSET', jobs, id, ARGV[1])
          redis.call('ZADD', KEYS[1], time[1] * 1000 + math.floor(time[2] / 1000) + ARGV[2], id)
          return id",
};

static TAKE: Function = Function {
    name: "queue.take",
    rust: QUEUE,
    lua: "local jobs, time = KEYS[1] .. ':jobs', redis.call('TIME')
          local now = time[1] * 1000 + math.floor(time[2] / 1000)
          local id = redis.call('ZRANGE', KEYS[1], '-inf', now, 'BYSCORE', 'LIMIT', '0', '1')[1]
          if not id then return false end
          local receipt = now + ARGV[1]
          redis.call('ZADD', KEYS[1], receipt, id)
          local deliveries = redis.call('HINCRBY', jobs, 'n' .. id, '1')
          return {tonumber(id), receipt, deliveries, redis.call('HGET', jobs, id)}",
};

static ACK: Function = Function {
    name: "queue.ack",
    rust: QUEUE,
    lua: "local id = ARGV[1]
          if redis.call('ZSCORE', KEYS[1], id) ~= ARGV[2] then return 0 end
          redis.call('HDEL', KEYS[1] .. ':jobs', id, 'n' .. id)
          return redis.call('ZREM', KEYS[1], id)",
};

/// Only a script: on Tenon a queue goes with its tenant.
static REMOVE: Function = Function {
    name: "queue.remove",
    rust: QUEUE,
    lua: "return redis.call('UNLINK', KEYS[1], KEYS[1] .. ':jobs')",
};

static FUNCTIONS: [&Function; 4] = [&PUT, &TAKE, &ACK, &REMOVE];

/// An hour, so that no job is delivered twice.
const LEASE_MS: &[u8] = b"3600000";

pub struct Queue {
    backlog: u32,
    body_bytes: usize,
}

/// The call that is in flight.
#[derive(Clone, Copy)]
pub enum Step {
    Put,
    Take,
    Ack,
}

impl Queue {
    pub fn new(options: &Options) -> Self {
        Self { backlog: options.records_per_tenant(), body_bytes: options.value_size as usize }
    }

    #[inline(always)]
    fn put<'c>(&self, tenant: u32, stamp: u16, composer: &'c mut Composer) -> Request<'c> {
        records::write_value(composer.value(self.body_bytes), tenant, stamp);
        composer.call_with_value(&PUT, tenant, &[b"0"])
    }
}

impl Dataset for Queue {
    fn functions(&self) -> &[&'static Function] {
        &FUNCTIONS
    }

    fn records_per_tenant(&self) -> u32 {
        self.backlog
    }

    fn load<'c>(&self, number: u32, composer: &'c mut Composer) -> Request<'c> {
        self.put(number / self.backlog, 0, composer)
    }

    fn remove<'c>(&self, number: u32, composer: &'c mut Composer) -> Request<'c> {
        composer.call(&REMOVE, number / self.backlog, &[])
    }
}

impl Workload for Queue {
    type Operation = (u32, Step);

    #[inline(always)]
    fn begin<'c>(
        &self,
        tenant: u32,
        rng: &mut Rng,
        composer: &'c mut Composer,
    ) -> Option<(Self::Operation, Request<'c>)> {
        Some(((tenant, Step::Put), self.put(tenant, rng.random(), composer)))
    }

    #[inline(always)]
    fn advance<'c>(
        &self,
        (tenant, step): &mut Self::Operation,
        answer: &Answer,
        composer: &'c mut Composer,
    ) -> Result<Option<Request<'c>>> {
        match *step {
            Step::Put => {
                let id = answer.number()?;
                ensure!(id > self.backlog.into(), "wrong reply: a new job has the old id {id}");
                *step = Step::Take;
                Ok(Some(composer.call(&TAKE, *tenant, &[LEASE_MS, b"0"])))
            }
            Step::Take => {
                let job = answer.list(4)?;
                let (id, receipt) = (job[0].number()?, job[1].number()?);
                ensure!(job[2].number()? == 1, "wrong reply: job {id} was delivered before");
                records::check_value(job[3].bytes()?, *tenant, self.body_bytes)?;
                *step = Step::Ack;
                let [mut first, mut second] = [itoa::Buffer::new(); 2];
                let args = [first.format(id).as_bytes(), second.format(receipt).as_bytes()];
                Ok(Some(composer.call(&ACK, *tenant, &args)))
            }
            Step::Ack => {
                ensure!(answer.number()? == 1, "wrong reply: a job that was taken is not held");
                Ok(None)
            }
        }
    }
}
