//! Times a call at its yield points, with few looks at the clock.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use tenon_protocol::Error;

use crate::Function;

/// How long a call runs before it yields.
const TIME_SLICE: Duration = Duration::from_micros(100);

/// The fuel between two looks at the clock, in reads. It doubles up to the most while the looks
/// come quickly.
const LEAST_FUEL: isize = 16;
const MOST_FUEL: isize = 1024;
const QUICK: Duration = Duration::from_micros(2);

#[derive(Default)]
pub struct Meter {
    /// The CPU time of the attempt's slices after its first. Reading that clock takes a system
    /// call, which short calls are spared; the wall clock would count a busy machine against a call.
    cpu_time: Duration,
    /// The thread's CPU time when such a slice began.
    cpu_at_start: Option<Duration>,
    /// When the slice first looked at the clock, and when last.
    looks: Option<(Instant, Instant)>,
    fuel: isize,
}

impl Meter {
    /// Returns the slice's first fuel. An attempt that ends on that never reads a clock.
    #[inline]
    pub fn begin_slice(&mut self, is_resumed: bool) -> isize {
        *self = Self {
            cpu_time: if is_resumed { self.cpu_time } else { Duration::ZERO },
            cpu_at_start: is_resumed.then(thread_cpu_time),
            looks: is_resumed.then(Instant::now).map(|now| (now, now)),
            fuel: LEAST_FUEL,
        };
        self.fuel
    }

    /// Tops up `fuel` and returns whether the slice is spent. Fails once the attempt is past its limit.
    pub fn refuel(&mut self, fuel: &mut isize, function: &Function) -> Result<bool, Error> {
        let now = Instant::now();
        let is_quick = self.looks.is_some_and(|(_, last)| now - last < QUICK);
        self.fuel = if is_quick { (self.fuel * 2).min(MOST_FUEL) } else { LEAST_FUEL };
        *fuel = self.fuel;
        let first = self.looks.map_or(now, |(first, _)| first);
        self.looks = Some((first, now));
        if now - first < TIME_SLICE {
            return Ok(false);
        }
        self.end_slice(TIME_SLICE, function).map(|()| true)
    }

    /// Fails if the attempt is past its limit. A first slice counts as `least`, which it has run.
    pub fn end_slice(&mut self, least: Duration, function: &Function) -> Result<(), Error> {
        self.cpu_time += self.cpu_at_start.take().map_or(least, |start| thread_cpu_time() - start);
        let limit = function.limits.cpu_time;
        if self.cpu_time <= limit {
            return Ok(());
        }
        let message =
            format!("the call ran past its limit of {limit:?}; split its work over calls");
        Err(function.kills.note(message))
    }
}

fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().expect("CPU time is not negative")
}
