//! Prints Tenon, Valkey and a spinning echo server side by side, each result beside its goal.
//!
//! `cargo bench --bench compare [-- FILTER...]` runs the measures that a filter names or is part of.
//! Each gets new servers. Those are pinned to the first core that this process may use and the
//! generator to the second, so `taskset` chooses the pair. With `--write`, the results also go into
//! `docs/performance.md`.

mod by_size;
mod cluster;
mod cold;
mod curves;
mod datagrams;
mod disk;
mod door;
mod durable;
mod echo;
mod embedded;
mod fairness;
#[expect(dead_code, reason = "tests use the rest")]
#[path = "../../tests/support/host.rs"]
mod host;
mod lab;
mod machine;
mod markdown;
mod memory;
mod metrics;
mod page;
mod peak;
mod plot;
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
mod wide;

use std::num::NonZeroU32;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::lab::Lab;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/performance.md");

type Measure = fn(&Lab) -> Result<()>;

const MEASURES: &[(&str, Measure)] = &[
    ("calls", speed::calls),
    ("plain", speed::plain),
    ("uniform", speed::uniform),
    ("aggregate", speed::aggregate),
    ("latency", speed::latency),
    ("depth-16", speed::shallow),
    ("curves", curves::latency_by_load),
    ("client", speed::client),
    ("memory-loaded", memory::loaded),
    ("memory-overwrites", memory::overwrites),
    ("memory-expiry", memory::expiry),
    ("memory-held", embedded::held),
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
    ("embedded-one", embedded::one_thread),
    ("embedded-two", embedded::two_threads),
    ("pause-memory", embedded::pauses::in_memory),
    ("pause-checkpoint", embedded::pauses::checkpoint),
    ("wide-values", wide::values),
    ("wide-keys", wide::keys),
    ("wide-records", wide::records),
    ("wide-loads", wide::loads),
    ("wide-connections", wide::connections),
    ("wide-workers", wide::workers),
    ("wide-tls", wide::tls),
    ("wide-bulk", wide::bulk),
    ("wide-cli", wide::cli),
];

#[derive(Parser)]
struct Args {
    /// Run only the measures of these names, or whose names contain these parts
    filters: Vec<String>,
    /// Write the results into docs/performance.md. Measures that share a region there run together
    #[arg(long, conflicts_with = "shrink")]
    write: bool,
    /// Divide the records, tenants and times of most measures, to try them out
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
    let Args { filters, write, shrink, echo, .. } = Args::parse();
    if echo {
        return echo::serve();
    }
    let (page, chosen) = (Path::new(PAGE), choose(&filters)?);
    let groups = match write {
        true => page::groups_of(page, &chosen)?,
        false => chosen.iter().map(|&name| vec![name.to_owned()]).collect(),
    };
    let groups = groups.iter().map(|group| group.iter().map(|name| find(name)).collect());
    let groups: Vec<Vec<_>> = groups.collect::<Result<_>>()?;

    let lab = Lab::new(shrink)?;
    if !host::Network::is_inside() {
        println!("{lab}");
    }
    for group in groups {
        group.iter().try_for_each(|measure| run(&lab, measure))?;
        let (names, results) = (Vec::from_iter(group.iter().map(|it| it.0)), table::take_results());
        // One that this build cannot measure keeps its figures.
        if write && !results.rows.is_empty() {
            page::write(page, &names, &results, &lab.machine)?;
        }
    }
    Ok(())
}

fn choose(filters: &[String]) -> Result<Vec<&'static str>> {
    let mut names = Vec::from_iter(MEASURES.iter().map(|(name, _)| *name));
    let picks =
        |filter: &str, name: &str| name == filter || find(filter).is_err() && name.contains(filter);
    for filter in filters {
        let is_used = names.iter().any(|name| picks(filter, name));
        ensure!(is_used, "no measure has \"{filter}\" in its name; they are: {}", names.join(", "));
    }
    names.retain(|name| filters.is_empty() || filters.iter().any(|it| picks(it, name)));
    Ok(names)
}

fn find(name: &str) -> Result<(&'static str, Measure)> {
    let measure = MEASURES.iter().find(|(own, _)| *own == name).copied();
    measure.with_context(|| format!("there is no measure \"{name}\"; take it out of {PAGE}"))
}

fn run(lab: &Lab, (name, measure): &(&str, Measure)) -> Result<()> {
    table::print_columns(&["Tenon", "Valkey", "Echo server"]);
    let outcome = measure(lab);
    // Ctrl-C stops the servers too, so it is the cause of whatever failed.
    lab.interrupt.check()?;
    outcome.with_context(|| format!("the measure \"{name}\" failed"))
}
