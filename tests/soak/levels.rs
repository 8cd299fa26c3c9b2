//! Samples what the server holds, and judges whether each level has stopped rising.

use std::time::{Duration, Instant};

use crate::METRICS;
use crate::support::disk::size;
use crate::support::footprint::footprint;
use crate::support::metrics::scrape;
use crate::support::shell::Shell;

const SAMPLES_A_ROW: usize = 20;

/// A level holds if the median of its last third is within a margin of that of its middle third.
/// Medians leave out what a build, a backup or a runaway call takes for a moment.
struct Gauge {
    name: &'static str,
    /// If so it is judged over the whole soak, and otherwise over the long run.
    outlasts_a_restart: bool,
    /// The margin is the sum of these two.
    percent: u64,
    units: u64,
}

const GAUGES: [Gauge; 7] = [
    Gauge { name: "resident KiB", outlasts_a_restart: false, percent: 5, units: 0 },
    Gauge { name: "threads", outlasts_a_restart: false, percent: 0, units: 2 },
    Gauge { name: "descriptors", outlasts_a_restart: false, percent: 0, units: 4 },
    Gauge { name: "mappings", outlasts_a_restart: false, percent: 0, units: 16 },
    Gauge { name: "disk KiB", outlasts_a_restart: true, percent: 10, units: 0 },
    Gauge { name: "tier KiB", outlasts_a_restart: true, percent: 10, units: 0 },
    Gauge { name: "records", outlasts_a_restart: true, percent: 10, units: 0 },
];

impl Gauge {
    fn holds(&self, series: &[u64]) -> bool {
        let (name, third) = (self.name, series.len() / 3);
        assert!(third >= 10, "{name} has only {} samples", series.len());
        let [middle, last] = [&series[third..2 * third], &series[2 * third..]].map(median);
        let most = middle + middle * self.percent / 100 + self.units;
        eprintln!("{name:>13}: {middle} in the middle third, {last} in the last; {most} allowed");
        last <= most
    }
}

fn median(series: &[u64]) -> u64 {
    *series.to_vec().select_nth_unstable(series.len() / 2).1
}

pub struct Levels {
    began: Instant,
    period: Duration,
    due: Instant,
    /// Each with the number of the server's run.
    samples: Vec<(usize, [u64; GAUGES.len()])>,
}

impl Levels {
    pub fn new(length: Duration) -> Self {
        let (began, period) = (Instant::now(), (length / 720).max(Duration::from_millis(250)));
        eprintln!("seconds run{}", GAUGES.map(|it| format!("{:>13}", it.name)).concat());
        Self { began, period, due: began, samples: Vec::new() }
    }

    /// Returns whether it has taken a sample in which more was stored than was in memory.
    pub fn sample_if_due(&mut self, run: usize, shell: &Shell) -> bool {
        if Instant::now() < self.due {
            return false;
        }
        self.due = Instant::now() + self.period;
        let (process, metrics) = (footprint(shell.pid()), scrape(METRICS.parse().unwrap()));
        let [data, builds, tier] = ["tenon-data", "builds", "tier"].map(|it| size(&shell.path(it)));
        let sample = [
            process.resident_bytes >> 10,
            process.threads as u64,
            process.descriptors as u64,
            process.mappings as u64,
            (data + builds) >> 10,
            tier >> 10,
            metrics["records"] as u64,
        ];
        if self.samples.len().is_multiple_of(SAMPLES_A_ROW) {
            let row = sample.map(|level| format!("{level:>13}")).concat();
            eprintln!("{:>7}{run:>4}{row}", self.began.elapsed().as_secs());
        }
        self.samples.push((run, sample));
        metrics["stored_bytes"] > metrics["memory_store_bytes"]
    }

    /// The levels that do not hold.
    pub fn rising(&self, long_run: usize) -> Vec<&'static str> {
        let rises = |(column, gauge): &(usize, &Gauge)| {
            let samples = self.samples.iter();
            let judged = samples.filter(|(run, _)| gauge.outlasts_a_restart || *run == long_run);
            !gauge.holds(&Vec::from_iter(judged.map(|(_, sample)| sample[*column])))
        };
        GAUGES.iter().enumerate().filter(rises).map(|(_, gauge)| gauge.name).collect()
    }
}

#[test]
fn a_slow_leak_is_found_and_neither_warming_up_nor_a_spike_is_taken_for_one() {
    let rising = |level: fn(u64) -> u64| {
        let mut levels = Levels::new(Duration::ZERO);
        let sample = |at| (1 + at as usize / 360, [level(at); GAUGES.len()]);
        levels.samples = (0..720).map(sample).collect();
        levels.rising(2)
    };
    assert!(rising(|at| at.min(100) + if at % 7 == 0 { at } else { 0 }).is_empty());
    assert_eq!(rising(|at| 100 + at / 2), GAUGES.map(|it| it.name));
    assert_eq!(rising(|at| 100 + at % 360 / 24), ["threads", "descriptors"]);
}
