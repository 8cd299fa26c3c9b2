//! `tenon plan`: turns its flags into a scenario for the queuing model.

mod measure;
mod report;

use std::path::PathBuf;

use anyhow::{Context, Result};
use tenon_plan::{Plan, Refusal, Scenario, ServiceTimes};

use crate::failure::Misuse;
use crate::output::Format;
use crate::target::Target;

const DEFAULT: Scenario = Scenario::THESIS;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Flags {
    /// Nodes in the cluster
    #[arg(long, value_name = "N", default_value_t = DEFAULT.nodes)]
    nodes: usize,
    /// Nodes that serve each other's gets [default: 16, or all if there are fewer]
    #[arg(long, value_name = "N")]
    rack_size: Option<usize>,
    /// The skew of the records' popularity; 0 is none
    #[arg(long, value_name = "THETA", default_value_t = DEFAULT.zipf)]
    zipf: f64,
    /// The share of requests that write: 0.05, 5%
    #[arg(long, value_name = "SHARE", default_value_t = DEFAULT.writes, value_parser = share)]
    writes: f64,
    /// Records in the cluster: 250M, 10G
    #[arg(long, value_name = "N", default_value_t = DEFAULT.records, value_parser = count)]
    records: u64,
    /// The time within which 99% of requests must be answered [default: 1ms]
    #[arg(long, value_name = "TIME", value_parser = micros)]
    p99: Option<f64>,
    /// A worker's time for a get of its node's own record [default: 5us]
    #[arg(long, value_name = "TIME", value_parser = micros)]
    local_read: Option<f64>,
    /// The same for a record of another node of the rack [default: 1.68 x the local read]
    #[arg(long, value_name = "TIME", value_parser = micros)]
    remote_read: Option<f64>,
    /// The same for a put [default: 1.38 x the local read]
    #[arg(long, value_name = "TIME", value_parser = micros)]
    write: Option<f64>,
    /// What the network adds to each request [default: 34.9us]
    #[arg(long, value_name = "TIME", value_parser = micros)]
    round_trip: Option<f64>,
    /// Workers of each node [default: 1, or as many as the measured node has]
    #[arg(long, value_name = "N")]
    workers: Option<usize>,
    /// Measure the service times that are not given, by loading a running node for a few seconds
    #[arg(long)]
    measure: bool,
    /// Shards of each node; a shard is what replication moves or copies
    #[arg(long, value_name = "N", default_value_t = DEFAULT.shards, value_parser = count)]
    shards: u64,
    /// The most times that replication moves or copies a shard
    #[arg(long, value_name = "N", default_value_t = DEFAULT.moves)]
    moves: usize,
    /// Placements of the records to average over
    #[arg(long, value_name = "N", default_value_t = DEFAULT.seeds)]
    seeds: usize,
    /// The seed of the first placement
    #[arg(long, value_name = "N", default_value_t = DEFAULT.first_seed)]
    first_seed: u64,
    /// Draw the p99 against the load, into this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

/// Where a service time came from.
#[derive(Clone, Copy, serde::Serialize)]
#[serde(rename_all = "snake_case")]
enum Origin {
    Given,
    Measured,
    /// The thesis's time, or its ratio to the local read.
    Thesis,
}

impl Flags {
    pub fn run(self, target: &Target) -> Result<()> {
        let misuse = |refusal: Refusal| Misuse(refusal.into());
        let mut scenario = self.scenario();
        scenario.check_sizes().map_err(misuse)?;
        let measured = self.measure.then(|| measure::run(target)).transpose()?.unwrap_or_default();

        let choose = |given: Option<f64>, measured: Option<f64>, thesis| match (given, measured) {
            (Some(time), _) => (time, Origin::Given),
            (None, Some(time)) => (time, Origin::Measured),
            (None, None) => (thesis, Origin::Thesis),
        };
        let local = choose(self.local_read, measured.local_read, DEFAULT.service_us.local_read);
        let thesis = ServiceTimes::in_thesis_ratios(local.0);
        let remote = choose(self.remote_read, measured.remote_read, thesis.remote_read);
        let write = choose(self.write, measured.write, thesis.write);
        scenario.service_us =
            ServiceTimes { local_read: local.0, remote_read: remote.0, write: write.0 };
        scenario.workers = self.workers.or(measured.workers).unwrap_or(DEFAULT.workers);

        let plan = Plan::new(&scenario).map_err(misuse)?;
        if let Some(path) = &self.plot {
            std::fs::write(path, plan.plot())
                .with_context(|| format!("cannot write the plot to {}", path.display()))?;
        }
        report::print(&plan, [local.1, remote.1, write.1], &self.format)
    }

    /// All but what may be measured.
    fn scenario(&self) -> Scenario {
        let &Self { nodes, zipf, writes, records, shards, moves, seeds, first_seed, .. } = self;
        Scenario {
            nodes,
            rack_size: self.rack_size.unwrap_or(DEFAULT.rack_size.min(nodes)),
            workers: self.workers.unwrap_or(DEFAULT.workers),
            zipf,
            writes,
            records,
            shards,
            moves,
            service_us: DEFAULT.service_us,
            round_trip_us: self.round_trip.unwrap_or(DEFAULT.round_trip_us),
            p99_us: self.p99.unwrap_or(DEFAULT.p99_us),
            seeds,
            first_seed,
        }
    }
}

fn share(text: &str) -> Result<f64, &'static str> {
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    number.parse().map(|it: f64| it / whole).map_err(|_| "write a share, such as 0.05 or 5%")
}

fn count(text: &str) -> Result<u64, &'static str> {
    // As a size, "10B" is ten, and whoever types it here means ten billion.
    let count = parse_size::parse_size(text).ok().filter(|_| !text.trim().ends_with(['b', 'B']));
    count.ok_or("write a number, such as 500, 250M or, for ten billion, 10G")
}

fn micros(text: &str) -> Result<f64, String> {
    tenon_bench::parse_duration(text).map(|time| time.as_nanos() as f64 / 1e3)
}
