//! The peak of a size, sampled while a workload runs.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use tenon_bench::{Bench, Report};

const SAMPLE_EVERY: Duration = Duration::from_millis(50);

pub struct Peak {
    pub bytes: f64,
    /// How far the last third of the run raised it: a size that is level does not.
    pub growth: String,
}

pub fn during(bench: &Bench, sample_bytes: impl Fn() -> Result<f64>) -> Result<(Report, Peak)> {
    let mut samples = Vec::new();
    let report = thread::scope(|scope| {
        let run = scope.spawn(|| bench.measure());
        while !run.is_finished() {
            samples.push(sample_bytes()?);
            thread::sleep(SAMPLE_EVERY);
        }
        run.join().expect("the generator does not panic")
    })?;
    let peak = |samples: &[f64]| samples.iter().copied().fold(0.0, f64::max);
    let growth = peak(&samples) / peak(&samples[..samples.len() * 2 / 3]) - 1.0;
    Ok((report, Peak { bytes: peak(&samples), growth: format!("{:+.1} %", growth * 100.0) }))
}
