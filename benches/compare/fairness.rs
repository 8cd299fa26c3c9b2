//! How workers are shared: between short and long calls, by weight, and by stealing.

use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use tenon_bench::{Bench, Report};
use tenon_client::blocking::Client;
use tenon_client::{Quota, Url};

use crate::lab::{Kind, Lab, WARMUP, load_into};
use crate::runaway::DISTURBED_AND_ALONE;
use crate::table::{Goal, median, print_columns, print_row, print_title};

const ROUNDS: usize = 3;

/// Calls so long that the async client, which sleeps when it waits, keeps two workers busy on a
/// small part of a core.
const HEAVY: &str = "--workload aggregate --via call --list-keys 1024 --client";

pub fn long_calls(lab: &Lab) -> Result<()> {
    const LONG_PERCENT: u32 = 15;
    let server = lab.start(Kind::Tenon)?;
    let flags = format!(
        "--workload mixed --via call --tenants 8 --list-keys 128 --long-percent {LONG_PERCENT}"
    );
    let mut bench =
        server.load(&format!("{flags} {} {}", lab.records(1_000_000), lab.run_for(2)))?;
    let rate = slow_to_half(&mut bench)?;
    let p50 = |report: &Report| report.latency_us.p50;
    let mixed = p50(&median_run(&bench, p50)?);
    let short_rate = (rate - rate / 100 * LONG_PERCENT).max(1);
    bench.change(|options| (options.long_percent, options.rate) = (0, Some(short_rate)));
    let alone = p50(&median_run(&bench, p50)?);

    print_columns(&DISTURBED_AND_ALONE);
    print_title(&format!("{LONG_PERCENT}% of calls do 128 gets, at half of peak ({rate}/s)"));
    let cells = [mixed, alone].map(|us| format!("{us:.1} µs"));
    print_row("  the short calls' median", &cells, Goal::RatioAtMost(mixed / alone, 1.5));
    Ok(())
}

pub fn weights(lab: &Lab) -> Result<()> {
    const SECS: u64 = 10;
    let server = lab.start(Kind::Tenon)?;
    let operator = server.operator()?;
    let flags = format!("{HEAVY} --connections 1 {} {}", lab.records(100_000), lab.run_for(SECS));
    let load = |name, weight| {
        let url = operator.create_tenant_with(name, [(Quota::CpuWeight, weight)].into())?;
        load_into(&[url], &flags)
    };
    let benches = [load("heavy", 3)?, load("light", 1)?];
    let cpu_ms = || {
        let of = |name| anyhow::Ok(operator.tenant_info(name)?.cpu_time_us as f64 / 1e3);
        anyhow::Ok([of("heavy")?, of("light")?])
    };
    let (used_ms, rates) = thread::scope(|scope| {
        let runs = benches.each_ref().map(|bench| scope.spawn(|| bench.measure()));
        // The middle of the run, in which both are sure to be sending.
        thread::sleep(WARMUP + lab.time(SECS) / 10);
        let before = cpu_ms()?;
        thread::sleep(lab.time(SECS) * 8 / 10);
        let after = cpu_ms()?;
        let [heavy, light] = runs.map(|run| run.join().expect("it does not panic"));
        anyhow::Ok((
            [0, 1].map(|at| after[at] - before[at]),
            [heavy?.ops_per_sec, light?.ops_per_sec],
        ))
    })?;

    print_columns(&["Weight 3", "Weight 1"]);
    print_title("Two tenants that each could fill the worker");
    let goal = |[heavy, light]: [f64; 2]| Goal::RatioNear(heavy / light, 3.0, 0.1);
    print_row("  CPU time", &used_ms.map(|ms| format!("{ms:.0} ms")), goal(used_ms));
    print_row("  throughput", &rates.map(|rate| format!("{rate:.0}/s")), goal(rates));
    Ok(())
}

pub fn stealing(lab: &Lab) -> Result<()> {
    let sharing = if lab.has_spare_core() { "" } else { "; one shares the generator's core" };
    print_columns(&["Throughput", "Workers busy", "Stolen"]);
    print_title(&format!("Two workers, all load on one's tenants{sharing}"));
    for (locality, flags) in [("on", ""), ("off", "--no-steering")] {
        let off = spread(lab, &format!("{flags} --no-stealing"))?;
        let on = spread(lab, flags)?;
        let ratio = Goal::Ratio(on.ops_per_sec / off.ops_per_sec);
        print_row(&format!("  locality {locality}, stealing off"), &off.cells(), Goal::None);
        print_row(&format!("  locality {locality}, stealing on, against off"), &on.cells(), ratio);
        let [least, most] = [f64::min, f64::max].map(|pick| pick(on.busy[0], on.busy[1]));
        print_row(
            "    the less busy worker, against the other",
            &[],
            Goal::RatioAtLeast(least / most, 0.5),
        );
    }
    Ok(())
}

/// What two workers made of one run.
struct Spread {
    ops_per_sec: f64,
    /// The share of the time that each spent on requests.
    busy: [f64; 2],
    stolen: u64,
}

impl Spread {
    fn cells(&self) -> [String; 3] {
        let [first, second] = self.busy.map(|share| share * 100.0);
        let busy = format!("{first:.0}%, {second:.0}%");
        [format!("{:.0}/s", self.ops_per_sec), busy, self.stolen.to_string()]
    }
}

fn spread(lab: &Lab, server_flags: &str) -> Result<Spread> {
    let server = lab.start_two_workers(server_flags)?;
    let operator = server.operator()?;
    let flags = format!("{HEAVY} {} {}", lab.records(1_000_000), lab.run_for(2));
    let bench = load_into(&tenants_of_one_worker(&operator)?, &flags)?;
    let run = |_| {
        let (before, start) = (operator.server_info()?.workers, Instant::now());
        let ops_per_sec = bench.measure()?.ops_per_sec;
        let (after, elapsed_us) = (operator.server_info()?.workers, start.elapsed().as_micros());
        let busy =
            [0, 1].map(|at| (after[at].busy_us - before[at].busy_us) as f64 / elapsed_us as f64);
        let stolen = (0..2).map(|at| after[at].stolen - before[at].stolen).sum();
        Ok(Spread { ops_per_sec, busy, stolen })
    };
    Ok(median((0..ROUNDS).map(run).collect::<Result<_>>()?, |run| run.ops_per_sec))
}

/// New tenants go to the workers in turn, so every other one has the same of two.
fn tenants_of_one_worker(operator: &Client) -> Result<Vec<Url>> {
    let made = (0..8).map(|number| operator.create_tenant(&format!("tenant-{number}")));
    Ok(made.collect::<Result<Vec<_>, _>>()?.into_iter().step_by(2).collect())
}

/// Makes `bench` an open loop at half of the most that it reaches, and returns that rate.
pub fn slow_to_half(bench: &mut Bench) -> Result<u32> {
    let rate = (median_run(bench, |report| report.ops_per_sec)?.ops_per_sec / 2.0) as u32;
    ensure!(rate > 0, "no operation finished");
    bench.change(|options| options.rate = Some(rate));
    Ok(rate)
}

/// The middle one of a few runs, by `figure`.
pub fn median_run(bench: &Bench, figure: impl Fn(&Report) -> f64) -> Result<Report> {
    Ok(median((0..ROUNDS).map(|_| bench.measure()).collect::<Result<_>>()?, figure))
}
