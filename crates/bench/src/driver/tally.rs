//! What one thread has counted and timed.

use std::ops::Range;
use std::time::Duration;

use hdrhistogram::Histogram;

const LONGEST_LATENCY_NS: u64 = 3600 * 1_000_000_000;

/// The time that each count of a timeline stands for.
pub const TIMELINE_STEP: Duration = Duration::from_millis(10);
/// A timeline ends after an hour.
const MOST_STEPS: usize = 360_000;

pub struct Tally {
    /// Operations finished, in the warm-up too.
    pub finished: u64,
    /// Operations finished in the measured time.
    pub measured: u64,
    /// The measured time in which there was something to send or receive.
    pub busy_ns: u64,
    /// Operations finished in each step of the measured time, if they are noted.
    pub timeline: Vec<u64>,
    window_ns: Range<u64>,
    latencies_ns: Histogram<u64>,
    /// A latency and how often it has come in a row. A batch's replies mostly share one.
    repeated: (u64, u64),
}

impl Tally {
    /// A tally of what happens in `window_ns`.
    pub fn new(window_ns: Range<u64>) -> Self {
        let latencies_ns = Histogram::new_with_max(LONGEST_LATENCY_NS, 3).expect("valid bounds");
        Self {
            finished: 0,
            measured: 0,
            busy_ns: 0,
            timeline: Vec::new(),
            window_ns,
            latencies_ns,
            repeated: (0, 0),
        }
    }

    /// Notes a finished operation, with its start if it is to be timed. One that outlasts the window
    /// is timed too, so that a late stall shows.
    #[inline(always)]
    pub fn finish(&mut self, started_ns: Option<u64>, now_ns: u64) {
        self.finished += 1;
        if now_ns < self.window_ns.start {
            return;
        }
        self.measured += u64::from(now_ns < self.window_ns.end);
        let Some(latency_ns) = started_ns.map(|started_ns| now_ns - started_ns) else { return };
        if latency_ns != self.repeated.0 {
            self.record_repeated();
            self.repeated.0 = latency_ns;
        }
        self.repeated.1 += 1;
    }

    pub fn note_over_time(&mut self, finished: u64, now_ns: u64) {
        if self.window_ns.contains(&now_ns) {
            self.add_to_step(
                ((now_ns - self.window_ns.start) / TIMELINE_STEP.as_nanos() as u64) as usize,
                finished,
            );
        }
    }

    pub fn note_busy(&mut self, from_ns: u64, to_ns: u64) {
        self.busy_ns +=
            to_ns.min(self.window_ns.end).saturating_sub(from_ns.max(self.window_ns.start));
    }

    pub fn add(&mut self, mut other: Self) {
        other.record_repeated();
        self.latencies_ns.add(other.latencies_ns).expect("the bounds are the same");
        self.finished += other.finished;
        self.measured += other.measured;
        self.busy_ns += other.busy_ns;
        other
            .timeline
            .into_iter()
            .enumerate()
            .for_each(|(step, count)| self.add_to_step(step, count));
    }

    pub fn latency_ns(&mut self, quantile: f64) -> u64 {
        self.record_repeated();
        self.latencies_ns.value_at_quantile(quantile)
    }

    fn add_to_step(&mut self, step: usize, count: u64) {
        if step < MOST_STEPS {
            self.timeline.resize(self.timeline.len().max(step + 1), 0);
            self.timeline[step] += count;
        }
    }

    fn record_repeated(&mut self) {
        if let (latency_ns, count @ 1..) = std::mem::take(&mut self.repeated) {
            self.latencies_ns.saturating_record_n(latency_ns, count);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_warm_up_is_left_out_and_a_late_reply_is_timed_but_not_counted() {
        let (mut thread, mut all) = (Tally::new(1000..2000), Tally::new(1000..2000));
        thread.finish(Some(0), 999);
        (0..9).for_each(|_| thread.finish(Some(1000), 1010));
        thread.finish(Some(1900), 2400);
        thread.finish(None, 1999);
        all.add(thread);
        assert_eq!((all.finished, all.measured), (12, 10));
        assert_eq!([0.9, 1.0].map(|quantile| all.latency_ns(quantile)), [10, 500]);
    }
}
