//! Inserts of new records that expire, as a cache of sessions makes. They leave nothing to remove.

use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::Result;

use super::{Dataset, Workload};
use crate::exchange::{Answer, Composer, Request};
use crate::sampler::Rng;
use crate::{Options, records};

pub struct Expire {
    next_number: AtomicU32,
    ttl_ms: u64,
    value_bytes: usize,
}

impl Expire {
    pub fn new(options: &Options) -> Self {
        Self {
            next_number: AtomicU32::new(0),
            ttl_ms: options.ttl.as_millis() as u64,
            value_bytes: options.value_size as usize,
        }
    }
}

impl Dataset for Expire {}

impl Workload for Expire {
    type Operation = ();

    #[inline(always)]
    fn begin<'c>(
        &self,
        _: u32,
        _: &mut Rng,
        composer: &'c mut Composer,
    ) -> Option<((), Request<'c>)> {
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        records::write_value(composer.value(self.value_bytes), number, 0);
        Some(((), composer.put(number, Some(self.ttl_ms))))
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
