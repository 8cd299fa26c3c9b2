//! Tenon's Redis door beside Valkey, both under the same generator.

use anyhow::Result;
use tenon_bench::Bench;

use crate::lab::{Kind, Lab, Server};
use crate::process::free_address;
use crate::speed::{Measured, Unit, take_turns};
use crate::table::{Goal, print_columns, print_row};

const RECORDS: u32 = 1_000_000;

/// A generator that is busier than this may be what limits a server.
const SATURATED: f64 = 0.9;

pub fn plain(lab: &Lab) -> Result<()> {
    compare("`GET` and `SET`", &load(lab, RECORDS, "", "")?, Unit::Throughput, 4.0)
}

pub fn calls(lab: &Lab) -> Result<()> {
    let sides = load(lab, RECORDS, "", "--via call")?;
    compare("`FCALL` of `kv`, against `GET` and `SET`", &sides, Unit::Throughput, 3.5)
}

pub fn increments(lab: &Lab) -> Result<()> {
    compare("`INCR`", &load(lab, RECORDS, "--workload incr", "")?, Unit::Throughput, 3.0)
}

pub fn many_reads(lab: &Lab) -> Result<()> {
    let sides = load(lab, RECORDS, "--workload mget --list-keys 10", "")?;
    compare("`MGET` of 10", &sides, Unit::Thousands, 3.0)
}

pub fn connections(lab: &Lab) -> Result<()> {
    let mut sides = load(lab, RECORDS, "", "")?;
    sides.iter_mut().for_each(|(bench, _)| bench.set_load(1000, 1));
    compare("1,000 connections, 1 in flight on each", &sides, Unit::Thousands, 1.0)
}

pub fn large_values(lab: &Lab) -> Result<()> {
    let sides = load(lab, 10_000, "--value-size 64KiB --depth 8", "")?;
    // At first every write takes new pages from the system, until the cleaner starts to free some.
    take_turns::<2>(&sides, Unit::Thousands)?;
    compare("10,000 values of 64 KiB, 4 x 8 in flight", &sides, Unit::Thousands, 1.0)
}

/// Starts Tenon and Valkey, and loads both by `flags` and Tenon by its own too.
fn load(lab: &Lab, records: u32, flags: &str, own: &str) -> Result<[(Bench, Server); 2]> {
    let flags = format!("{} {} {flags}", lab.records(records), lab.run_for(1));
    let (valkey, door) = (lab.start(Kind::Valkey)?, free_address()?);
    let tenon = lab.start_one_worker(&format!("--resp {door}"))?;
    let through_door = tenon.load(&format!("--door {door} {flags} {own}"))?;
    Ok([(through_door, tenon), (valkey.load(&flags)?, valkey)])
}

fn compare(name: &str, sides: &[(Bench, Server)], unit: Unit, goal: f64) -> Result<()> {
    let both: [Measured; 2] = take_turns(sides, unit)?;
    print_columns(&["Tenon's door", "Valkey"]);
    let held_to_goal = |[tenon, valkey]: [f64; 2]| Goal::RatioAtLeast(tenon / valkey, goal);
    let cells = both.each_ref().map(|side| side.cell.clone());
    print_row(name, &cells, held_to_goal(both.each_ref().map(|side| side.figure)));
    if both.iter().any(|side| side.generator_share > Some(SATURATED)) {
        let figures = both.map(|side| side.figure / side.server_share);
        let cells = figures.map(|figure| unit.show(figure));
        print_row("  in a second of the server's CPU time", &cells, held_to_goal(figures));
    }
    Ok(())
}
