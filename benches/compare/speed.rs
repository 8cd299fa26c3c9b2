//! Throughput and latency, each the median of short runs that take turns; and the cost of idling.

use std::time::Duration;

use anyhow::Result;
use tenon_bench::{Bench, Report};
use tenon_client::blocking::Client;

use crate::lab::Kind::{self, Echo, Tenon, Valkey};
use crate::lab::{Lab, Persistence, Server};
use crate::table::{Goal, median, print_row};

const ROUNDS: usize = 5;
const RUN: &str = "--warmup 200ms --duration 1s";

/// Long enough that one tick of the kernel's accounting is 0.2%.
const IDLE: Duration = Duration::from_secs(5);

pub fn calls(lab: &Lab) -> Result<()> {
    let sides = [(Tenon, "--via call"), (Valkey, ""), (Valkey, "--via call")];
    let [tenon, plain, lua] = race(lab, "", sides, Unit::Throughput)?;
    let goal = Goal::RatioAtLeast(tenon.figure / plain.figure, 4.5);
    print_row("YCSB-B as calls, Valkey plain", &[tenon.cell.clone(), plain.cell], goal);
    let ratio = Goal::Ratio(tenon.figure / lua.figure);
    print_row("YCSB-B as calls, Valkey's Lua", &[tenon.cell, lua.cell], ratio);
    Ok(())
}

pub fn plain(lab: &Lab) -> Result<()> {
    outrun(lab, "YCSB-B, plain", "", [Tenon, Valkey, Echo], 5.0)
}

pub fn uniform(lab: &Lab) -> Result<()> {
    let flags = "--distribution uniform --records 10M";
    outrun(lab, "uniform over 10M records, plain", flags, [Tenon, Valkey], 4.0)
}

pub fn aggregate(lab: &Lab) -> Result<()> {
    let flags = "--workload aggregate --via call";
    outrun(lab, "aggregate of 4, Valkey's Lua", flags, [Tenon, Valkey], 15.0)
}

pub fn latency(lab: &Lab) -> Result<()> {
    let sides = [(Tenon, "--via call"), (Valkey, "--via call"), (Echo, "")];
    let [tenon, lua, echo] = race(lab, "--connections 1 --depth 1", sides, Unit::Latency)?;
    let goal = Goal::RatioAtMost(tenon.figure / echo.figure, 1.25);
    print_row("one call at a time, median, to echo", &[tenon.cell, lua.cell, echo.cell], goal);
    Ok(())
}

pub fn client(lab: &Lab) -> Result<()> {
    let sides = [(Tenon, ""), (Tenon, "--via call")];
    let [plain, calls] = race(lab, "--client", sides, Unit::Throughput)?;
    print_row("YCSB-B, async client, plain", &[plain.cell], Goal::None);
    print_row("YCSB-B, async client, as calls", &[calls.cell], Goal::None);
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
            cell: format!("{} ({}/{generator})", unit.show(figure), percent(server_share)),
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
    let mut runs = [(); N].map(|()| Vec::new());
    for _ in 0..ROUNDS {
        for ((bench, server), runs) in loaded.iter().zip(&mut runs) {
            runs.push(Measured::of(bench, server, unit)?);
        }
    }
    Ok(runs.map(|runs| median(runs, |run| run.figure)))
}
