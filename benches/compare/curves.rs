//! Latency against throughput: open-loop runs at shares of each server's own peak.

use anyhow::Result;
use tenon_bench::{Latency, Report};

use crate::fairness::median_run;
use crate::lab::{Kind, Lab, Persistence};
use crate::plot::{self, Axis, Panel};
use crate::speed::{Unit, load_sides};
use crate::table::{Goal, print_columns, print_row, print_title};

const NAMES: [&str; 3] = ["Tenon, as calls", "Tenon, plain", "Valkey, plain"];
const SIDES: [(Kind, &str); 3] =
    [(Kind::Tenon, "--via call"), (Kind::Tenon, ""), (Kind::Valkey, "")];

const PLOTTED_PERCENTS: [u32; 11] = [2, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95];
const LISTED_PERCENTS: [u32; 3] = [10, 50, 90];

type Percentile = fn(&Latency) -> f64;

const PERCENTILES: [(&str, Percentile); 2] = [("median", |it| it.p50), ("p99", |it| it.p99)];

pub fn latency_by_load(lab: &Lab) -> Result<()> {
    let flags = format!("{} {}", lab.records(1_000_000), lab.run_for(1));
    let mut sides = load_sides(lab, Persistence::Off, &flags, SIDES)?;
    let peak = |bench| Ok(median_run(bench, |run| run.ops_per_sec)?.ops_per_sec);
    let peaks = sides.iter().map(|(bench, _)| peak(bench)).collect::<Result<Vec<_>>>()?;
    let rate_cell = |per_sec: f64| Unit::Throughput.show(per_sec / 1e6);
    print_columns(&NAMES);
    print_row("peak", &Vec::from_iter(peaks.iter().copied().map(rate_cell)), Goal::None);

    // For each load, a run of each side.
    let mut loads: Vec<Vec<Report>> = Vec::new();
    for percent in PLOTTED_PERCENTS {
        let mut runs = Vec::new();
        for ((bench, _), peak) in sides.iter_mut().zip(&peaks) {
            bench.change(|it| it.rate = Some((peak * f64::from(percent) / 100.0).ceil() as u32));
            runs.push(median_run(bench, |run| run.latency_us.p99)?);
        }
        if LISTED_PERCENTS.contains(&percent) {
            print_title(&format!("At {percent}% of it"));
            let served = runs.iter().map(|run| rate_cell(run.ops_per_sec));
            print_row("  served", &Vec::from_iter(served), Goal::None);
            for (name, of) in PERCENTILES {
                let cells = runs.iter().map(|run| Unit::Latency.show(of(&run.latency_us)));
                print_row(&format!("  {name}"), &Vec::from_iter(cells), Goal::None);
            }
        }
        loads.push(runs);
    }

    let panels = PERCENTILES.map(|(name, of)| {
        let point = |run: &Report| (run.ops_per_sec / 1e6, of(&run.latency_us));
        let line = |side: usize| (NAMES[side], loads.iter().map(|it| point(&it[side])).collect());
        Panel {
            title: format!("YCSB-B on one core: {name} latency"),
            x: Axis::Linear("millions of operations a second"),
            y: Axis::Log("µs", 10.0),
            lines: (0..NAMES.len()).map(line).collect(),
            shaded: None,
        }
    });
    plot::draw("latency.svg", "Latency against throughput", &panels)
}
