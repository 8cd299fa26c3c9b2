//! What the calls of one function have come to.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tenon_protocol::control::FunctionInfo;

/// Reading the clock twice would add half to a short call. So after this many calls, only one in
/// this many has its first slice timed, and stands for the rest. Later slices are all timed.
const SAMPLE: u64 = 61;

/// A first slice is over by then, unless its thread was kept from its core.
const LONGEST: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Stats {
    calls: AtomicU64,
    errors: AtomicU64,
    cpu_time_ns: AtomicU64,
}

/// Times a slice that stands for this many.
pub struct Stopwatch(Instant, u64);

impl Stopwatch {
    pub fn start() -> Self {
        Self(Instant::now(), 1)
    }
}

impl Stats {
    #[inline(always)]
    pub fn begin_call(&self) -> Option<Stopwatch> {
        match self.calls.fetch_add(1, Relaxed) {
            calls if calls < SAMPLE => Some(Stopwatch::start()),
            calls => calls.is_multiple_of(SAMPLE).then(|| Stopwatch(Instant::now(), SAMPLE)),
        }
    }

    #[cold]
    pub fn end_slice(&self, Stopwatch(began, count): Stopwatch) {
        self.cpu_time_ns.fetch_add(began.elapsed().min(LONGEST).as_nanos() as u64 * count, Relaxed);
    }

    #[cold]
    pub fn count_error(&self) {
        self.errors.fetch_add(1, Relaxed);
    }

    pub fn fill(&self, info: &mut FunctionInfo) {
        (info.calls, info.errors) = (self.calls.load(Relaxed), self.errors.load(Relaxed));
        info.cpu_time_us = self.cpu_time_ns.load(Relaxed) / 1000;
    }
}
