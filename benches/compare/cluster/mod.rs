//! A cluster: moving records, serving while they move, many ranges, and a takeover.

mod nodes;
pub mod rack;
mod valkey;

use std::ops::Range;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use tenon_bench::{Bench, TIMELINE_STEP};
use tenon_client::blocking::Client;
use tenon_protocol::{Slot, Slots};

use self::nodes::{Nodes, until};
use crate::lab::{Lab, load_into};
use crate::plot::{self, Axis, Panel};
use crate::process::scratch_dir;
use crate::table::{Goal, median, print_columns, print_row, print_title};

const RECORDS: u32 = 5_000_000;
const ROUNDS: usize = 3;
/// What a record of the default workload takes in a segment.
const RECORD_BYTES: f64 = 152.0;
const OFF: &str = "--durability off";
const LEASE: Duration = Duration::from_secs(4);

fn lower_half() -> Slots {
    Slots::from_ranges([0..=Slot::COUNT / 2 - 1]).expect("they are slots")
}

/// Makes a spread tenant on node `a`, and loads it.
fn load(nodes: &Nodes, name: &str, flags: &str) -> Result<Bench> {
    let url = nodes.operator.create_spread_tenant(name, Default::default())?;
    nodes.migrate(name, None, "a")?;
    load_into(&[url], flags)
}

/// Each round has new servers, so the target's memory is new too.
pub fn half(lab: &Lab) -> Result<()> {
    let flags = lab.records(RECORDS);
    let measure = |before_order: &dyn Fn() -> Result<()>| {
        let round = |_| {
            let cores = [("a", lab.server_core), ("b", lab.generator_core)];
            let nodes = Nodes::start(lab, OFF, &cores)?;
            let mut bench = load(&nodes, "moved", &flags)?;
            before_order()?;
            let took = nodes.migrate("moved", Some(lower_half()), "b")?;
            let rate = nodes.usage("b")?.records as f64 / took.as_secs_f64();
            check_records(&mut bench)?;
            drop(nodes);
            Ok([rate, valkey::move_half(lab, &flags, before_order)?])
        };
        let rounds = (0..ROUNDS).map(round).collect::<Result<Vec<_>>>()?;
        anyhow::Ok([0, 1].map(|side| median(rounds.clone(), |it| it[side])[side]))
    };
    let (as_it_is, mapped) = (measure(&|| Ok(()))?, measure(&map_free_memory)?);
    for (title, [tenon, valkey]) in
        [("moving half of 5M records", as_it_is), ("the same, into memory that is mapped", mapped)]
    {
        let cells = [tenon, valkey].map(|it| format!("{:.2} M/s", it / 1e6));
        print_row(title, &cells, Goal::RatioAtLeast(tenon / valkey, 10.0));
        print_row("  as bytes", &[format!("{:.0} MB/s", tenon * RECORD_BYTES / 1e6)], Goal::None);
    }
    Ok(())
}

/// Touches some gigabytes and frees them again. A hypervisor that takes free pages back can need fifty
/// times as long as the system for the first touch of one, and leaves these alone for a few seconds.
fn map_free_memory() -> Result<()> {
    let mut memory = memmap2::MmapMut::map_anon(2 << 30)?;
    memory.advise(memmap2::Advice::HugePage)?;
    memory.chunks_mut(4096).for_each(|page| page[0] = 1);
    Ok(())
}

/// Reads records at random, and so fails if any number of them is missing or wrong.
fn check_records(bench: &mut Bench) -> Result<()> {
    bench.change(|it| {
        (it.follow, it.distribution) = (true, tenon_bench::Distribution::Uniform);
        (it.warmup, it.duration) = (Duration::ZERO, Duration::from_millis(300));
    });
    bench.measure().map(drop)
}

pub fn under_load(lab: &Lab) -> Result<()> {
    print_columns(&["Tenon"]);
    let mut panels = Vec::new();
    // With two cores, the source shares either the generator's, which lowers the peak, or the target's.
    for (title, flags, source_core) in [
        ("Persistence off", OFF, lab.spare_core),
        ("Synced on two nodes", "", lab.spare_core),
        ("Persistence off, both nodes on one core", OFF, lab.server_core),
    ] {
        print_title(title);
        let nodes = Nodes::start(lab, flags, &[("a", source_core), ("b", lab.server_core)])?;
        panels.push(serve_while_moving(lab, title, &nodes)?);
    }
    plot::draw("migration.svg", "Requests served over time; the move is shaded", &panels)
}

fn serve_while_moving(lab: &Lab, title: &str, nodes: &Nodes) -> Result<Panel> {
    const BEFORE: Duration = Duration::from_secs(1);
    let mut bench =
        load(nodes, "moved", &format!("--follow {} {}", lab.records(RECORDS), lab.run_for(1)))?;
    let offered =
        median((0..ROUNDS).map(|_| bench.measure()).collect::<Result<_>>()?, |it| it.ops_per_sec)
            .ops_per_sec
            / 2.0;

    bench.change(|it| {
        (it.rate, it.depth) = (Some(offered as u32), 1024);
        (it.warmup, it.duration) = (Duration::ZERO, 25 * BEFORE);
    });
    map_free_memory()?;
    let (report, took) = thread::scope(|scope| {
        let mover = scope.spawn(|| {
            thread::sleep(BEFORE);
            nodes.migrate("moved", Some(lower_half()), "b")
        });
        anyhow::Ok((bench.measure()?, mover.join().expect("it does not panic")?))
    })?;

    let step_at = |time: Duration| time.div_duration_f64(TIMELINE_STEP) as usize;
    let moving = step_at(BEFORE)..step_at(BEFORE + took) + 1;
    let counts = report.timeline.get(moving.clone()).context("the move has outlasted the load")?;
    let served =
        counts.iter().sum::<u64>() as f64 / (TIMELINE_STEP * counts.len() as u32).as_secs_f64();
    let silent_steps =
        report.timeline.split(|count| *count != 0).map(<[u64]>::len).max().unwrap_or(0);
    let silence_ms = (TIMELINE_STEP * (silent_steps as u32 + 2)).as_millis() as f64;
    let cell = format!("{:.2} of {:.2} M/s", served / 1e6, offered / 1e6);
    print_row("  served during the move", &[cell], Goal::RatioAtLeast(served / offered, 0.8));
    print_row(
        "  longest time with no reply",
        &[format!("under {silence_ms:.0} ms")],
        Goal::Under(silence_ms.next_down(), 100.0, "ms"),
    );
    print_row("  the move", &[format!("{took:.2?}")], Goal::None);
    let latency =
        format!("{:.1}, {:.0} ms", report.latency_us.p50 / 1e3, report.latency_us.max / 1e3);
    print_row("  median and longest wait, whole run", &[latency], Goal::None);
    let shown = report.timeline.len().min(moving.end + step_at(4 * BEFORE));
    Ok(over_time(title, offered, &report.timeline[..shown], moving))
}

/// Plots the replies of each step of a run, of which those in `moving` came while records moved.
fn over_time(title: &str, offered: f64, timeline: &[u64], moving: Range<usize>) -> Panel {
    const STEPS_A_POINT: usize = 5;
    let secs = |steps: usize| (TIMELINE_STEP * steps as u32).as_secs_f64();
    let served = timeline.chunks_exact(STEPS_A_POINT).enumerate().map(|(at, counts)| {
        (secs(at * STEPS_A_POINT), counts.iter().sum::<u64>() as f64 / secs(STEPS_A_POINT) / 1e6)
    });
    let offered = [0, timeline.len()].map(|step| (secs(step), offered / 1e6));
    Panel {
        title: format!("{title}; the move is shaded"),
        x: Axis::Linear("seconds"),
        y: Axis::Linear("M requests a second"),
        lines: vec![("offered", offered.into()), ("served", served.collect())],
        shaded: Some(secs(moving.start)..secs(moving.end)),
    }
}

/// The same tenant moves by lending, and between nodes that have no shared tier to lend from.
pub fn cold(lab: &Lab) -> Result<()> {
    const VALUE_BYTES: u32 = 4096;
    const COLD_RECORDS: u32 = 300_000;
    let (tier, memory) = (scratch_dir()?, "--memory 160MiB");
    let flags = format!("--workload c --value-size {VALUE_BYTES} {}", lab.records(COLD_RECORDS));
    let tier_bytes = || {
        anyhow::Ok(
            fs::read_dir(&tier)?
                .filter_map(|it| it.ok()?.metadata().ok())
                .map(|it| it.len())
                .sum::<u64>(),
        )
    };
    let measure = |serve_flags: &str, uploaded_bytes: u64| {
        let nodes =
            Nodes::start(lab, serve_flags, &[("a", lab.server_core), ("b", lab.generator_core)])?;
        let mut bench = load(&nodes, "cold", &flags)?;
        until("the uploads", || Ok(tier_bytes()? >= uploaded_bytes / 100 * 95))?;
        let before = nodes.tier_read_bytes()?;
        map_free_memory()?;
        let took = nodes.migrate("cold", None, "b")?;
        let reads = nodes.tier_read_bytes()? - before;
        check_records(&mut bench)?;
        anyhow::Ok((took, reads))
    };
    let data_bytes = u64::from(lab.shrunk(COLD_RECORDS)) * u64::from(VALUE_BYTES);
    let lending = format!("{memory} --disk-cache 64MiB --shared-tier {}", tier.path().display());
    let (mut rounds, mut reads) = (Vec::new(), 0);
    for _ in 0..ROUNDS {
        let (lent, read) = measure(&lending, data_bytes)?;
        fs::remove_dir_all(&tier).and_then(|()| fs::create_dir(&tier))?;
        rounds.push([lent, measure(memory, 0)?.0]);
        reads += read;
    }
    let [lent, copied] = median(rounds, |[lent, copied]| copied.div_duration_f64(*lent));
    print_columns(&["With a shared tier", "Copied, with none"]);
    print_title("Moving 1.2 GB with 160 MiB of memory, synced on two nodes");
    let cells = [lent, copied].map(|it| format!("{it:.2?}"));
    print_row(
        "  until it is durable on the target",
        &cells,
        Goal::RatioAtLeast(copied.div_duration_f64(lent), 6.0),
    );
    print_row(
        "  read from the shared tier",
        &[format!("{reads} B")],
        Goal::Under(reads as f64, 1.0, "B"),
    );
    Ok(())
}

/// Two tenants on the same two nodes take many short turns, since the goal is finer than the noise.
pub fn ranges(lab: &Lab) -> Result<()> {
    const TURNS: usize = 101;
    let nodes = Nodes::start(lab, OFF, &[("a", lab.server_core), ("b", lab.server_core)])?;
    let flags = format!("{} --follow --warmup 20ms --duration 100ms", lab.records(1_000_000));
    let stripes = Slots::from_ranges((0..512).map(|at| 32 * at..=32 * at + 15))?;
    let split = |name, slots| {
        let bench = load(&nodes, name, &flags)?;
        nodes.migrate(name, Some(slots), "b").map(|_| bench)
    };
    let sides = [split("many", stripes)?, split("one", lower_half())?];
    let turn = |_| anyhow::Ok([sides[0].measure()?.ops_per_sec, sides[1].measure()?.ops_per_sec]);
    let [many, one] =
        median((0..TURNS).map(turn).collect::<Result<_>>()?, |[many, one]| many / one);
    print_columns(&["512 ranges each", "One range each"]);
    print_row(
        "YCSB-B on two nodes that share a core",
        &[many, one].map(|it| format!("{:.2} M/s", it / 1e6)),
        Goal::RatioAtLeast(many / one, 0.98),
    );
    Ok(())
}

/// The worst of a few rounds.
pub fn failover(lab: &Lab) -> Result<()> {
    let (mut serving, mut copied) = (Duration::ZERO, Duration::ZERO);
    for _ in 0..ROUNDS {
        let cores = [("b", lab.server_core), ("c", lab.server_core), ("a", lab.generator_core)];
        let mut nodes = Nodes::start(lab, &format!("--lease {LEASE:?}"), &cores)?;
        let url = nodes.operator.create_tenant("kept")?;
        nodes.migrate("kept", None, "a")?;
        let mut bench = load_into(std::slice::from_ref(&url), &lab.records(1_000_000))?;
        let client = Client::connect_with(&url, Default::default())?;
        client.put("count", "41")?;

        let killed = Instant::now();
        nodes.kill("a")?;
        ensure!(
            client.get("count")?.as_deref() == Some(b"41") && client.increment("count", 1)? == 42,
            "a write was lost"
        );
        serving = serving.max(killed.elapsed());
        nodes.settle(2)?;
        copied = copied.max(killed.elapsed());
        check_records(&mut bench)?;
    }
    print_columns(&["Worst of 3"]);
    print_title(&format!("From killing a node with 1M records, with a lease of {LEASE:?}."));
    let goal = Goal::Under(serving.as_secs_f64(), LEASE.as_secs_f64() + 2.0, "s");
    print_row("  until a read and a write succeed", &[format!("{serving:.2?}")], goal);
    print_row("  until all has two copies again", &[format!("{copied:.2?}")], Goal::None);
    Ok(())
}
