//! Throughput and latency, each the median of short runs that take turns; and the cost of idling.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tenon_bench::{Bench, Report};
use tenon_client::blocking::Client;

use crate::lab::Kind::{self, Echo, Tenon, Valkey};
use crate::lab::{Lab, Persistence, Server};
use crate::table::{Goal, median, print_columns, print_row};

const ROUNDS: usize = 5;
const RUN: &str = "--warmup 200ms --duration 1s";

/// Long enough that one tick of the kernel's accounting is 0.2%.
const IDLE: Duration = Duration::from_secs(5);

const CALLS_AND_PLAIN: [&str; 2] = ["As calls", "Plain"];

pub fn calls(lab: &Lab) -> Result<()> {
    let sides = [(Tenon, "--via call"), (Tenon, ""), (Valkey, ""), (Valkey, "--via call")];
    let [calls, plain, valkey, lua] = race(lab, "", sides, Unit::Throughput)?;
    let goal = Goal::RatioAtLeast(calls.figure / valkey.figure, 4.5);
    print_row(
        "as calls to `kv`, against `GET` and `SET`",
        &[calls.cell.clone(), valkey.cell],
        goal,
    );
    let ratio = Goal::Ratio(calls.figure / lua.figure);
    print_row("as calls to `kv`, against Lua", &[calls.cell.clone(), lua.cell], ratio);
    print_columns(&CALLS_AND_PLAIN);
    let goal = Goal::RatioAtLeast(calls.figure / plain.figure, 0.85);
    print_row("Tenon, in batches", &[calls.cell, plain.cell], goal);
    Ok(())
}

pub fn plain(lab: &Lab) -> Result<()> {
    outrun(lab, "plain, against Valkey", "", [Tenon, Valkey, Echo], 6.0)
}

pub fn uniform(lab: &Lab) -> Result<()> {
    let flags = "--distribution uniform --records 10M";
    outrun(lab, "plain, uniform over 10M records", flags, [Tenon, Valkey], 4.0)
}

pub fn aggregate(lab: &Lab) -> Result<()> {
    let flags = "--workload aggregate --via call";
    outrun(lab, "aggregate of 4 as a call, against Lua", flags, [Tenon, Valkey], 15.0)
}

pub fn latency(lab: &Lab) -> Result<()> {
    let sides = [(Tenon, "--via call"), (Valkey, "--via call"), (Echo, "")];
    let [tenon, lua, echo] = race(lab, "--connections 1 --depth 1", sides, Unit::Latency)?;
    let goal = Goal::RatioAtMost(tenon.figure / echo.figure, 1.25);
    print_row(
        "one call at a time, median; Valkey runs Lua",
        &[tenon.cell, lua.cell, echo.cell],
        goal,
    );
    Ok(())
}

pub fn shallow(lab: &Lab) -> Result<()> {
    let sides = [(Tenon, ""), (Valkey, ""), (Echo, "")];
    let [tenon, valkey, echo] = race(lab, "--depth 16", sides, Unit::Throughput)?;
    let goal = Goal::RatioAtLeast(tenon.figure / echo.figure, 0.8);
    print_row(
        "plain, 16 in flight on each connection",
        &[tenon.cell, valkey.cell, echo.cell],
        goal,
    );
    Ok(())
}

pub fn client(lab: &Lab) -> Result<()> {
    let sides = [(Tenon, "--via call"), (Tenon, "")];
    let [calls, plain] = race(lab, "--client", sides, Unit::Throughput)?;
    let ratio = Goal::Ratio(calls.figure / plain.figure);
    print_columns(&CALLS_AND_PLAIN);
    print_row("through the async client, one `await` a request", &[calls.cell, plain.cell], ratio);
    Ok(())
}

/// The server has records and an extension, has just been busy, and has a silent client.
pub fn idle(lab: &Lab) -> Result<()> {
    let server = lab.start(Tenon)?;
    server.load(&format!("--via call {RUN}"))?.measure()?;
    let _silent = Client::connect_with(&server.url("default")?, Default::default())?;
    let ((), share) = server.cpu_share(|| {
        std::thread::sleep(IDLE);
        Ok(())
    })?;
    let percent = share * 100.0;
    print_row("an idle server's CPU", &[format!("{percent:.1} %")], Goal::Under(percent, 1.0, "%"));
    Ok(())
}

/// Prints the throughput of Tenon, Valkey and any other of `kinds` under one workload.
fn outrun<const N: usize>(
    lab: &Lab,
    name: &str,
    flags: &str,
    kinds: [Kind; N],
    goal: f64,
) -> Result<()> {
    let results = race(lab, flags, kinds.map(|kind| (kind, "")), Unit::Throughput)?;
    let goal = Goal::RatioAtLeast(results[0].figure / results[1].figure, goal);
    print_row(name, &results.map(|result| result.cell), goal);
    Ok(())
}

#[derive(Clone, Copy)]
pub enum Unit {
    Throughput,
    /// Throughput that would lose its digits in millions.
    Thousands,
    Latency,
}

impl Unit {
    /// A figure that is in this unit, with the unit's name.
    pub fn show(self, figure: f64) -> String {
        let name = match self {
            Self::Thousands => "k/s",
            Self::Throughput => "M/s",
            Self::Latency => "µs",
        };
        let decimals = if figure < 1000.0 { 2 } else { 0 };
        format!("{figure:.decimals$} {name}")
    }
}

#[derive(Deserialize, Serialize)]
pub struct Measured {
    pub figure: f64,
    pub cell: String,
    /// The share of a core that the server used.
    pub server_share: f64,
    /// The share of its time that the generator had work, if that is known.
    pub generator_share: Option<f64>,
}

impl Measured {
    /// One run.
    pub fn of(bench: &Bench, server: &Server, unit: Unit) -> Result<Self> {
        let (report, server_share) = server.cpu_share(|| bench.measure())?;
        Ok(Self::new(&report, server_share, unit))
    }

    fn new(report: &Report, server_share: f64, unit: Unit) -> Self {
        let figure = match unit {
            Unit::Thousands => report.ops_per_sec / 1e3,
            Unit::Throughput => report.ops_per_sec / 1e6,
            Unit::Latency => report.latency_us.p50,
        };
        let percent = |share: f64| format!("{:.0}", share * 100.0);
        let generator = report.generator_busy.map_or("?".to_owned(), percent);
        Self {
            figure,
            cell: format!("{} [{}/{generator}]", unit.show(figure), percent(server_share)),
            server_share,
            generator_share: report.generator_busy,
        }
    }
}

fn race<const N: usize>(
    lab: &Lab,
    flags: &str,
    sides: [(Kind, &str); N],
    unit: Unit,
) -> Result<[Measured; N]> {
    race_with(lab, Persistence::Off, flags, sides, unit)
}

/// Gives each side a server of its own, runs them in turn, and returns each one's median run.
pub fn race_with<const N: usize>(
    lab: &Lab,
    persistence: Persistence,
    flags: &str,
    sides: [(Kind, &str); N],
    unit: Unit,
) -> Result<[Measured; N]> {
    take_turns(&load_sides(lab, persistence, &format!("{RUN} {flags}"), sides)?, unit)
}

/// Starts a server for each side, and loads it by `flags` and the side's own.
pub fn load_sides<const N: usize>(
    lab: &Lab,
    persistence: Persistence,
    flags: &str,
    sides: [(Kind, &str); N],
) -> Result<Vec<(Bench, Server)>> {
    let load = |(kind, own_flags)| {
        let server = lab.start_with(kind, persistence)?;
        Ok((server.load(&format!("{flags} {own_flags}"))?, server))
    };
    sides.into_iter().map(load).collect()
}

/// Runs `N` loaded sides in turn, and returns each one's median run.
pub fn take_turns<const N: usize>(loaded: &[(Bench, Server)], unit: Unit) -> Result<[Measured; N]> {
    medians(|side| Measured::of(&loaded[side].0, &loaded[side].1, unit), |run| run.figure)
}

/// Calls `run` with the numbers of `N` sides in turn, and returns each one's median run by `figure`.
pub fn medians<T, const N: usize>(
    mut run: impl FnMut(usize) -> Result<T>,
    figure: fn(&T) -> f64,
) -> Result<[T; N]> {
    let mut runs = [(); N].map(|()| Vec::new());
    for _ in 0..ROUNDS {
        for (side, runs) in runs.iter_mut().enumerate() {
            runs.push(run(side)?);
        }
    }
    Ok(runs.map(|runs| median(runs, figure)))
}
