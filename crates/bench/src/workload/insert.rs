//! Inserts of new records: for good, or ones that expire, as a cache of sessions makes.

use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::Result;

use super::{Dataset, Workload};
use crate::exchange::{Answer, Composer, Request};
use crate::sampler::Rng;
use crate::{Options, records};

/// All runs of the process share it, so that none finds its records there already.
static NEXT_NUMBER: AtomicU32 = AtomicU32::new(0);

pub struct Insert {
    ttl_ms: Option<u64>,
    value_bytes: usize,
}

impl Insert {
    pub fn new(options: &Options, expires: bool) -> Self {
        let ttl_ms = expires.then_some(options.ttl.as_millis() as u64);
        Self { ttl_ms, value_bytes: options.value_size as usize }
    }
}

impl Dataset for Insert {
    fn inserted(&self) -> u32 {
        if self.ttl_ms.is_some() { 0 } else { NEXT_NUMBER.load(Ordering::Relaxed) }
    }
}

impl Workload for Insert {
    type Operation = ();

    #[inline(always)]
    fn begin<'c>(
        &self,
        _: u32,
        _: &mut Rng,
        composer: &'c mut Composer,
    ) -> Option<((), Request<'c>)> {
        let number = NEXT_NUMBER.fetch_add(1, Ordering::Relaxed);
        records::write_value(composer.value(self.value_bytes), number, 0);
        Some(((), composer.put(number, self.ttl_ms)))
    }

    #[inline(always)]
    fn advance<'c>(
        &self,
        (): &mut (),
        answer: &Answer,
        _: &'c mut Composer,
    ) -> Result<Option<Request<'c>>> {
        answer.written().map(|()| None)
    }
}
