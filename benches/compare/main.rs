//! Prints Tenon, Valkey and a spinning echo server side by side, each result beside its goal.
//!
//! `cargo bench --bench compare [-- FILTER...]` runs the measures that a filter names or is part of.
//! Each gets new servers. Those are pinned to the first core that this process may use and the
//! generator to the second, so `taskset` chooses the pair.

mod by_size;
mod cluster;
mod cold;
mod datagrams;
mod disk;
mod door;
mod durable;
mod echo;
mod fairness;
#[expect(dead_code, reason = "tests use the rest")]
#[path = "../../tests/support/host.rs"]
mod host;
mod lab;
mod memory;
mod metrics;
mod peak;
mod process;
mod programs;
mod push;
mod runaway;
mod speed;
mod stalled;
mod table;
mod tenants;
mod valkey;
mod waiting;

use std::num::NonZeroU32;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::lab::Lab;

type Measure = fn(&Lab) -> Result<()>;

const MEASURES: &[(&str, Measure)] = &[
    ("calls", speed::calls),
    ("plain", speed::plain),
    ("uniform", speed::uniform),
    ("aggregate", speed::aggregate),
    ("latency", speed::latency),
    ("client", speed::client),
    ("memory-loaded", memory::loaded),
    ("memory-overwrites", memory::overwrites),
    ("memory-expiry", memory::expiry),
    ("push", push::pushes),
    ("idle", speed::idle),
    ("disk-writes", durable::writes),
    ("disk-ycsb", durable::calls),
    ("disk-one-write", durable::latency),
    ("disk-restart", durable::restart),
    ("disk-zipf", cold::zipf),
    ("disk-cold", cold::uniform),
    ("disk-use", durable::disk_use),
    ("tenants", tenants::throughput),
    ("many-tenants", tenants::many),
    ("runaway", runaway::constant),
    ("runaway-rare", runaway::rare),
    ("long-calls", fairness::long_calls),
    ("weights", fairness::weights),
    ("stealing", fairness::stealing),
    ("tao", programs::tao),
    ("tree", programs::tree),
    ("ratelimit", programs::ratelimit),
    ("queue", programs::queue),
    ("leaderboard", programs::leaderboard),
    ("waiting", waiting::calls),
    ("by-size", by_size::call_against_client),
    ("door-plain", door::plain),
    ("door-fcall", door::calls),
    ("door-incr", door::increments),
    ("door-mget", door::many_reads),
    ("door-connections", door::connections),
    ("door-large", door::large_values),
    ("udp", datagrams::kernel),
    ("dpdk", datagrams::dpdk),
    ("metrics", metrics::cost),
    ("cluster-move", cluster::half),
    ("cluster-load", cluster::under_load),
    ("cluster-cold", cluster::cold),
    ("cluster-ranges", cluster::ranges),
    ("cluster-failover", cluster::failover),
    ("rack", cluster::rack::gets),
];

#[derive(Parser)]
struct Args {
    /// Run only the measures of these names, or whose names contain these parts
    filters: Vec<String>,
    /// Divide the records, tenants and times of the measures from disk-writes on, to try them out
    #[arg(long, value_name = "N", default_value = "1")]
    shrink: NonZeroU32,
    /// Passed by cargo bench
    #[arg(long, hide = true)]
    bench: bool,
    /// Be the echo server
    #[arg(long, hide = true)]
    echo: bool,
}

fn main() -> Result<()> {
    // `cargo test --all-targets` runs this too, without the flag and perhaps with libtest's.
    if !std::env::args().any(|arg| arg == "--bench") {
        return Ok(());
    }
    let Args { filters, shrink, echo, .. } = Args::parse();
    if echo {
        return echo::serve();
    }
    let is_name = |filter: &str| MEASURES.iter().any(|(name, _)| *name == filter);
    let picks =
        |filter: &str, name: &str| name == filter || !is_name(filter) && name.contains(filter);
    let wanted = |name: &str| filters.is_empty() || filters.iter().any(|it| picks(it, name));
    let chosen: Vec<_> = MEASURES.iter().filter(|(name, _)| wanted(name)).collect();
    let names = Vec::from_iter(MEASURES.iter().map(|(name, _)| *name)).join(", ");
    ensure!(!chosen.is_empty(), "no measure has such a name; they are: {names}");

    let lab = Lab::new(shrink)?;
    // There it goes on with its parent's table.
    if !host::Network::is_inside() {
        println!("{lab}\n");
        table::print_columns(&["Tenon", "Valkey", "echo"]);
    }
    for (name, measure) in chosen {
        // Ctrl-C stops the servers too, so it is the cause of whatever failed.
        let outcome = measure(&lab);
        lab.interrupt.check()?;
        outcome.map_err(|error| error.context(format!("the measure \"{name}\" failed")))?;
    }
    Ok(())
}
