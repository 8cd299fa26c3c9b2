//! Five times more data than memory: the process's size, and the speed of hot and of cold reads.

use anyhow::Result;
use tenon_bench::{Bench, Report};

use crate::disk;
use crate::lab::{Kind, Lab, Persistence, Server};
use crate::table::{AGAINST, Goal, print_columns, print_row};

const MEMORY_BYTES: u32 = 256 << 20;
const DATA_OVER_MEMORY: u32 = 5;
const VALUE_BYTES: u32 = 1 << 10;

/// At least this share of uniform reads cannot be in the server's memory.
const COLD_SHARE: f64 = 1.0 - 1.0 / DATA_OVER_MEMORY as f64;

/// Most Zipf reads are of hot records, so the median read is one.
pub fn zipf(lab: &Lab) -> Result<()> {
    let measure = |persistence| {
        let (server, mut bench) = load(lab, persistence, "--warmup 3s --duration 3s")?;
        let busy = bench.measure()?;
        bench.set_load(1, 1);
        let median_us = bench.measure()?.latency_us.p50;
        anyhow::Ok((server.peak_resident_bytes()?, busy, median_us))
    };
    let (peak_bytes, busy, median_us) = measure(Persistence::Within(MEMORY_BYTES))?;
    let (_, busy_in_memory, in_memory_us) = measure(Persistence::Synced)?;
    print_columns(&AGAINST);
    let sizes = [peak_bytes, MEMORY_BYTES.into()];
    let cells = sizes.map(|bytes| format!("{:.0} MiB", bytes / f64::from(1 << 20)));
    let goal = Goal::RatioAtMost(sizes[0] / sizes[1], 1.1);
    print_row("peak resident set, against `--memory`", &cells, goal);
    let cells = [median_us, in_memory_us].map(|us| format!("{us:.1} µs"));
    let goal = Goal::RatioAtMost(median_us / in_memory_us, 2.0);
    print_row("a lone Zipf read, median, against all in memory", &cells, goal);
    let rates = [busy.ops_per_sec, busy_in_memory.ops_per_sec];
    let ratio = Goal::Ratio(rates[0] / rates[1]);
    print_row("Zipf reads, against all in memory", &rates.map(thousands), ratio);
    Ok(())
}

/// The last row shows whether the reads reached the disk, or only the page cache.
pub fn uniform(lab: &Lab) -> Result<()> {
    let flags = "--distribution uniform --warmup 0s --duration 5s";
    let (server, bench) = load(lab, Persistence::Within(MEMORY_BYTES), flags)?;
    bench.measure()?;
    let before = server.disk_read_bytes()?;
    let Report { ops_per_sec, operations, settings, .. } = bench.measure()?;
    let bytes_a_read = (server.disk_read_bytes()? - before) as f64 / operations as f64;
    drop(server);

    let cold_per_sec = ops_per_sec * COLD_SHARE;
    let fio = disk::random_reads_per_sec(u64::from(settings.records * VALUE_BYTES))?;
    let goal = fio.map_or(Goal::None, |fio| Goal::RatioAtLeast(cold_per_sec / fio, 0.7));
    let fio = fio.map_or("install the package fio".to_owned(), thousands);
    print_columns(&AGAINST);
    print_row("uniform cold reads, against fio's of 4 KiB", &[thousands(cold_per_sec), fio], goal);
    print_row("  from the disk, for each read", &[format!("{bytes_a_read:.0} B")], Goal::None);
    Ok(())
}

fn load(lab: &Lab, persistence: Persistence, flags: &str) -> Result<(Server, Bench)> {
    let server = lab.start_with(Kind::Tenon, persistence)?;
    let records = lab.records(MEMORY_BYTES / VALUE_BYTES * DATA_OVER_MEMORY);
    let bench =
        server.load(&format!("--workload c --value-size {VALUE_BYTES} {records} {flags}"))?;
    Ok((server, bench))
}

fn thousands(per_sec: f64) -> String {
    format!("{:.1} k/s", per_sec / 1e3)
}
