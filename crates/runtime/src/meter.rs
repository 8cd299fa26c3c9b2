//! Times a call at its yield points, with few looks at the clock.

use std::cell::Cell;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use tenon_protocol::Error;

use crate::Function;

/// How long a call runs before it yields.
const TIME_SLICE: Duration = Duration::from_micros(100);

/// Says whether a call should yield before that.
pub type IsWanted = Box<dyn Fn(Instant) -> bool>;

/// A slice that is over within this has had the core to itself. For a longer one the thread's CPU
/// time is read, which takes a system call, so that a busy machine is not held against a call.
const UNDISTURBED: Duration = Duration::from_micros(200);

/// How much older than a slice the reading may be from which its CPU time is counted.
const STALE: Duration = Duration::from_millis(1);

thread_local! {
    /// When the thread's CPU time was last read, and what it was.
    static READING: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) };
}

/// The fuel between two looks at the clock, in reads. It doubles up to the most while the looks
/// come quickly.
const LEAST_FUEL: isize = 16;
const MOST_FUEL: isize = 1024;
const QUICK: Duration = Duration::from_micros(2);

#[derive(Default)]
pub struct Meter {
    /// The CPU time of the attempt's slices that have ended.
    cpu_time: Duration,
    /// What the next attempt starts with, as the one before was rewound.
    carried: Duration,
    /// When the slice first looked at the clock, and when last.
    looks: Option<(Instant, Instant)>,
    fuel: isize,
}

impl Meter {
    /// Returns the slice's first fuel. An attempt that ends on that never reads a clock.
    #[inline]
    pub fn begin_slice(&mut self, is_resumed: bool) -> isize {
        *self = Self {
            cpu_time: if is_resumed { self.cpu_time } else { self.carried },
            carried: Duration::ZERO,
            looks: is_resumed.then(first_look).map(|now| (now, now)),
            fuel: LEAST_FUEL,
        };
        self.fuel
    }

    pub fn carry_over(&mut self) {
        self.carried = self.cpu_time;
    }

    /// Tops up `fuel`, and returns whether the slice is over. Fails once the attempt is past its limit.
    pub fn refuel(
        &mut self,
        fuel: &mut isize,
        is_wanted: &IsWanted,
        function: &Function,
    ) -> Result<bool, Error> {
        let (first, now) = match self.looks {
            Some((first, _)) => (first, Instant::now()),
            None => [first_look(); 2].into(),
        };
        let is_quick = self.looks.is_some_and(|(_, last)| now - last < QUICK);
        self.fuel = if is_quick { (self.fuel * 2).min(MOST_FUEL) } else { LEAST_FUEL };
        (*fuel, self.looks) = (self.fuel, Some((first, now)));
        if now - first < TIME_SLICE && !is_wanted(now) {
            return Ok(false);
        }
        self.end_slice(Duration::ZERO, function).map(|()| true)
    }

    /// Fails if the attempt is past its limit. A slice that has not looked at the clock counts as
    /// `untimed`, which it has run at least.
    pub fn end_slice(&mut self, untimed: Duration, function: &Function) -> Result<(), Error> {
        let now = Instant::now();
        self.cpu_time += match (self.looks.replace((now, now)), READING.get()) {
            (Some((first, _)), Some((_, before))) if now - first > UNDISTURBED => {
                (now - first).min(read_cpu_time(now) - before)
            }
            (Some((first, _)), _) => now - first,
            (None, _) => untimed,
        };
        let limit = function.limits.cpu_time;
        if self.cpu_time <= limit {
            return Ok(());
        }
        let message =
            format!("the call ran past its limit of {limit:?}; split its work over calls");
        Err(function.kills.note(message))
    }
}

fn first_look() -> Instant {
    let now = Instant::now();
    if READING.get().is_none_or(|(at, _)| now - at > STALE) {
        read_cpu_time(now);
    }
    now
}

fn read_cpu_time(now: Instant) -> Duration {
    let time = clock_gettime(ClockId::ThreadCPUTime).try_into().expect("CPU time is not negative");
    READING.set(Some((now, time)));
    time
}
