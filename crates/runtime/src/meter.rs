//! Times a call at its yield points, with few looks at the clock.

use std::time::{Duration, Instant};

use tenon_protocol::{Error, ErrorKind};

/// How long a call runs before it yields.
pub const TIME_SLICE: Duration = Duration::from_micros(100);

/// The fuel between two looks at the clock, in reads. It doubles up to the most while the looks
/// come quickly.
const LEAST_FUEL: isize = 16;
const MOST_FUEL: isize = 1024;
const QUICK: Duration = Duration::from_micros(2);

#[derive(Default)]
pub struct Meter {
    attempt_time: Duration,
    slice_time: Duration,
    clock_read: Option<Instant>,
    fuel: isize,
}

impl Meter {
    /// Returns the slice's first fuel. An attempt that ends on that never reads the clock.
    #[inline]
    pub fn begin_slice(&mut self, is_resumed: bool) -> isize {
        *self = Self {
            attempt_time: if is_resumed { self.attempt_time } else { Duration::ZERO },
            slice_time: Duration::ZERO,
            clock_read: is_resumed.then(Instant::now),
            fuel: LEAST_FUEL,
        };
        self.fuel
    }

    /// Tops up `fuel` and returns whether the slice is spent, or fails once the attempt is past `limit`.
    pub fn refuel(&mut self, fuel: &mut isize, limit: Duration) -> Result<bool, Error> {
        let now = Instant::now();
        let passed = self.clock_read.replace(now).map(|before| now - before);
        self.attempt_time += passed.unwrap_or_default();
        self.slice_time += passed.unwrap_or_default();
        if self.attempt_time > limit {
            let message =
                format!("the call ran past its limit of {limit:?}; split its work over calls");
            return Err(Error::new(ErrorKind::Limit, message));
        }
        let is_quick = passed.is_some_and(|passed| passed < QUICK);
        self.fuel = if is_quick { (self.fuel * 2).min(MOST_FUEL) } else { LEAST_FUEL };
        *fuel = self.fuel;
        Ok(self.slice_time >= TIME_SLICE)
    }
}
