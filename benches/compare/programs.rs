//! The programs in `extensions/`, against the same logic on the client or in Valkey's Lua.

use std::time::Duration;

use anyhow::Result;

use crate::lab::Kind::{self, Tenon, Valkey};
use crate::lab::{Lab, Persistence};
use crate::speed::{Measured, Unit, load_sides, take_turns};
use crate::table::{Goal, print_columns, print_row, print_title};

const RECORDS: u32 = 1_000_000;

pub const ONE_AT_A_TIME: &str = "--connections 1 --depth 1";

pub const CALL_AND_CLIENT: [&str; 2] = ["As a call", "On the client"];

pub fn tao(lab: &Lab) -> Result<()> {
    let sides = [
        (Tenon, "--workload tao --via call"),
        (Tenon, "--workload tao --via combined"),
        (Tenon, "--workload tao --via plain"),
        (Valkey, "--workload b"),
    ];
    let flags = lab.records(RECORDS);
    let [call, combined, plain, valkey] = race(lab, lab.time(1), &flags, sides, Unit::Throughput)?;
    let goal = Goal::RatioAtLeast(call.figure / valkey.figure, 2.0);
    print_row("TAO mix as calls, against plain YCSB-B", &[call.cell, valkey.cell.clone()], goal);
    for (name, side) in [("  only the ranges as calls", combined), ("  all on the client", plain)] {
        let ratio = Goal::Ratio(side.figure / valkey.figure);
        print_row(name, &[side.cell, valkey.cell.clone()], ratio);
    }
    Ok(())
}

pub fn tree(lab: &Lab) -> Result<()> {
    let flags = format!("{} {ONE_AT_A_TIME}", trees(lab, RECORDS, 8));
    let [call, client] = call_and_client(lab, lab.time(1), &flags, Unit::Latency)?;
    print_columns(&CALL_AND_CLIENT);
    print_title("A tree search, among 1M records");
    let goal = Goal::RatioAtLeast(client.figure / call.figure, 6.0);
    print_row("  depth 8", &[call.cell, client.cell], goal);
    Ok(())
}

pub fn ratelimit(lab: &Lab) -> Result<()> {
    against_lua(lab, "rate limiter, against Lua", "ratelimit", RECORDS, 10.0)
}

pub fn queue(lab: &Lab) -> Result<()> {
    against_lua(lab, "queue: put, take and ack, against Lua", "queue", 10_000, 2.0)
}

pub fn leaderboard(lab: &Lab) -> Result<()> {
    against_lua(lab, "leaderboard: set and top 10, against Lua", "leaderboard", RECORDS, 2.0)
}

/// The flags for trees of about so many records, and at least one however they are shrunk.
pub fn trees(lab: &Lab, records: u32, depth: u32) -> String {
    let records = lab.shrunk(records).max(1 << depth);
    format!("--workload tree --tree-depth {depth} --records {records}")
}

pub fn call_and_client(
    lab: &Lab,
    time: Duration,
    flags: &str,
    unit: Unit,
) -> Result<[Measured; 2]> {
    race(lab, time, flags, [(Tenon, "--via call"), (Tenon, "--via plain")], unit)
}

fn against_lua(lab: &Lab, name: &str, workload: &str, records: u32, least: f64) -> Result<()> {
    let flags = format!("--workload {workload} --via call {}", lab.records(records));
    let [tenon, lua] =
        race(lab, lab.time(1), &flags, [(Tenon, ""), (Valkey, "")], Unit::Thousands)?;
    let goal = Goal::RatioAtLeast(tenon.figure / lua.figure, least);
    print_row(name, &[tenon.cell, lua.cell], goal);
    Ok(())
}

fn race<const N: usize>(
    lab: &Lab,
    time: Duration,
    flags: &str,
    sides: [(Kind, &str); N],
    unit: Unit,
) -> Result<[Measured; N]> {
    let flags = format!("--warmup {:?} --duration {time:?} {flags}", time / 5);
    take_turns(&load_sides(lab, Persistence::Off, &flags, sides)?, unit)
}
