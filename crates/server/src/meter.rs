//! Counts what the workers answer, and how long after it came.
//!
//! Each worker writes dials of its own, once for each slice, so a request costs no clock and no
//! shared cache line. The requests that one slice answers all get the latency of its end.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use tenon_protocol::monitor::{LATENCY_BOUNDS_US, Sample};
use tenon_protocol::{Error, ErrorKind, RequestId, reply};

/// Past this many slices whose replies wait for the disk, that wait is left out of their latency.
const MOST_HELD: usize = 1 << 14;

thread_local! {
    /// Errors are encoded, and replies released, in places that have none of the worker's state.
    static METER: RefCell<Option<Meter>> = const { RefCell::new(None) };
}

/// One worker's counts. Only that worker writes them.
#[derive(Default)]
#[repr(align(128))]
pub struct Dials {
    latencies: [AtomicU64; LATENCY_BOUNDS_US.len() + 1],
    latency_sum_us: AtomicU64,
    errors: [AtomicU64; ErrorKind::SENT.len()],
}

impl Dials {
    /// Has this thread count on these dials from now on.
    pub fn attach(self: &Arc<Self>) {
        METER.set(Some(Meter { dials: self.clone(), held: Vec::new(), released_epoch: 0 }));
    }

    /// Puts the sums of all workers' dials in `sample`.
    pub fn read(all: &[Arc<Self>], sample: &mut Sample) {
        let sum = |dial: &dyn Fn(&Self) -> &AtomicU64| {
            all.iter().map(|dials| dial(dials).load(Relaxed)).sum::<u64>()
        };
        let buckets = 0..=LATENCY_BOUNDS_US.len();
        sample.latencies = buckets.map(|at| sum(&|it| &it.latencies[at])).collect();
        sample.latency_sum_us = sum(&|it| &it.latency_sum_us);
        sample.errors = (ErrorKind::SENT.iter().enumerate())
            .map(|(at, kind)| (kind.name().to_owned(), sum(&|it| &it.errors[at])))
            .collect();
    }

    fn count(&self, requests: u64, since: Instant, now: Instant) {
        let latency_us = (now - since).as_micros() as u64;
        let bucket = LATENCY_BOUNDS_US.iter().take_while(|bound| **bound < latency_us).count();
        add(&self.latencies[bucket], requests);
        add(&self.latency_sum_us, requests * latency_us);
    }
}

struct Meter {
    dials: Arc<Dials>,
    held: Vec<Answers>,
    released_epoch: u64,
}

/// The requests that one slice has answered.
#[derive(Clone, Copy)]
pub struct Answers {
    /// When they came.
    pub since: Instant,
    pub count: u64,
    /// How many of the replies are held back, and until which epoch.
    held: u64,
    epoch: u64,
}

impl Answers {
    pub fn since(since: Instant) -> Self {
        Self { since, count: 0, held: 0, epoch: 0 }
    }

    /// Notes that one of the replies waits for `epoch`.
    #[inline]
    pub fn hold(&mut self, epoch: u64) {
        (self.held, self.epoch) = (self.held + 1, self.epoch.max(epoch));
    }

    /// Counts them, at the end of the slice.
    pub fn record(self) {
        with_meter(|meter| {
            let held = if meter.held.len() < MOST_HELD { self.held.min(self.count) } else { 0 };
            if held > 0 {
                meter.held.push(Self { held, ..self });
            }
            if self.count > held {
                meter.dials.count(self.count - held, self.since, Instant::now());
            }
        });
    }
}

/// Counts the replies that this worker has held back for `epoch` or an earlier one.
#[inline]
pub fn note_released(epoch: u64) {
    with_meter(|Meter { dials, held, released_epoch }| {
        if std::mem::replace(released_epoch, epoch) != epoch && !held.is_empty() {
            let now = Instant::now();
            let released = held.extract_if(.., |answers| answers.epoch <= epoch);
            released.for_each(|answers| dials.count(answers.held, answers.since, now));
        }
    });
}

/// Counts a request that has failed.
#[cold]
pub fn count_error(kind: ErrorKind) {
    if let Some(at) = ErrorKind::SENT.iter().position(|sent| *sent == kind) {
        with_meter(|meter| add(&meter.dials.errors[at], 1));
    }
}

/// The same, and appends its reply.
#[cold]
pub fn encode_error(out: &mut Vec<u8>, id: RequestId, error: &Error) {
    count_error(error.kind());
    reply::encode_error(out, id, error);
}

#[inline]
fn with_meter(act: impl FnOnce(&mut Meter)) {
    METER.with_borrow_mut(|meter| meter.as_mut().map(act));
}

fn add(dial: &AtomicU64, amount: u64) {
    dial.store(dial.load(Relaxed).wrapping_add(amount), Relaxed);
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_held_reply_is_counted_when_its_epoch_is_released() {
        let dials = [Arc::<Dials>::default()];
        dials[0].attach();
        let slow = || {
            let mut sample = Sample::default();
            Dials::read(&dials, &mut sample);
            sample.latencies[LATENCY_BOUNDS_US.len()]
        };
        let mut answers = Answers::since(Instant::now() - Duration::from_secs(11));
        answers.count = 3;
        answers.hold(7);
        answers.record();
        note_released(6);
        assert_eq!(slow(), 2);
        note_released(7);
        assert_eq!(slow(), 3);
    }
}
