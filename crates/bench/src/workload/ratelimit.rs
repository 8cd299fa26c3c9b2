//! A rate limiter: each operation takes one from a key that gets one a second.
//!
//! The burst is so large that a take is allowed, and so writes. Under a tight limit the faster server
//! would refuse more of them, which is less work.

use anyhow::{Result, bail};

use super::{Dataset, Workload};
use crate::Options;
use crate::exchange::{Answer, Composer, Function, Request};
use crate::sampler::{Records, Rng};

/// The script counts in microseconds, since Lua's numbers have 53 bits.
static TAKE: Function = Function {
    name: "ratelimit.take",
    rust: include_str!("../../shipped/ratelimit.rs"),
    lua: "local rate, period = tonumber(ARGV[1]), tonumber(ARGV[2])
          local burst, cost = tonumber(ARGV[3]), tonumber(ARGV[4])
          if rate == 0 or period == 0 or cost > burst then return redis.error_reply('bad limit') end
          local time, each = redis.call('TIME'), math.ceil(period * 1000 / rate)
          local now, allowed = time[1] * 1000000 + time[2], burst * each
          local owed = math.max((redis.call('GET', KEYS[1]) or 0) - now, 0)
          local wanted = owed + cost * each
          if wanted > allowed then
              return {0, math.max(allowed - owed, 0) / each, math.ceil((wanted - allowed) / 1000)}
          end
          redis.call('SET', KEYS[1], now + wanted, 'PX', math.ceil(wanted / 1000))
          return {1, (allowed - wanted) / each, 0}",
};
static FUNCTIONS: [&Function; 1] = [&TAKE];

const BURST: u64 = 1_000_000_000;

/// The rate, its period in milliseconds, [`BURST`] and the cost.
const LIMIT: [&[u8]; 4] = [b"1", b"1000", b"1000000000", b"1"];

pub struct RateLimit(Records);

impl RateLimit {
    pub fn new(options: &Options) -> Self {
        Self(Records::new(options))
    }
}

#[inline(always)]
fn check(answer: &Answer) -> Result<()> {
    use Answer::Number;
    match answer.list(3)? {
        // A popular key does run out, in a run of hours.
        [Number(1), Number(0..BURST), Number(0)] | [Number(0), Number(0), Number(1..)] => Ok(()),
        other => bail!("wrong reply: the limiter said {other:?}"),
    }
}

impl Dataset for RateLimit {
    fn functions(&self) -> &[&'static Function] {
        &FUNCTIONS
    }

    fn records_per_tenant(&self) -> u32 {
        self.0.per_tenant
    }

    #[inline(always)]
    fn load<'c>(&self, number: u32, composer: &'c mut Composer) -> Request<'c> {
        composer.call(&TAKE, number, &LIMIT)
    }

    fn check_loaded(&self, answer: &Answer) -> Result<()> {
        check(answer)
    }
}

impl Workload for RateLimit {
    type Operation = ();

    #[inline(always)]
    fn begin<'c>(
        &self,
        tenant: u32,
        rng: &mut Rng,
        composer: &'c mut Composer,
    ) -> Option<((), Request<'c>)> {
        Some(((), self.load(self.0.draw(tenant, rng), composer)))
    }

    #[inline(always)]
    fn advance<'c>(
        &self,
        (): &mut (),
        answer: &Answer,
        _: &'c mut Composer,
    ) -> Result<Option<Request<'c>>> {
        check(answer).map(|()| None)
    }
}
