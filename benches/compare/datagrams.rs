//! Calls as datagrams, beside the same calls over TCP.

use anyhow::Result;
use tenon_bench::Bench;
use tenon_protocol::Url;

use crate::lab::{Lab, Server, load_at};
use crate::speed::{Measured, Unit, take_turns};
use crate::table::{Goal, print_row, print_title};

const RECORDS: u32 = 1_000_000;

pub fn kernel(lab: &Lab) -> Result<()> {
    let server = || lab.start_one_worker("--udp 127.0.0.1:0");
    compare(lab, "kernel UDP", [server()?, server()?], Some(1.0))
}

/// Calls the first server by datagram, on what `device` names, and the second over TCP. The time of
/// a lone call may be at most `goal` times that over TCP.
pub fn compare(lab: &Lab, device: &str, servers: [Server; 2], goal: Option<f64>) -> Result<()> {
    let flags = format!("{} {} --via call", lab.records(RECORDS), lab.run_for(1));
    let load = |(server, is_udp): (Server, bool)| {
        Ok((load_at(&Url { is_udp, ..server.url("admin")? }, &flags)?, server))
    };
    let mut sides: Vec<(Bench, Server)> =
        servers.into_iter().zip([true, false]).map(load).collect::<Result<_>>()?;

    print_title(&format!("YCSB-B as calls: {device}, TCP"));
    for (name, (connections, depth), uses_client) in [
        ("  one at a time, median", (1, 1), false),
        ("  one at a time, async client", (1, 1), true),
        ("  4 x 32 in flight", (4, 32), false),
        ("  4 x 256 in flight", (4, 256), false),
    ] {
        for (bench, _) in &mut sides {
            bench.set_load(connections, depth);
            bench.change(|options| options.client = uses_client);
        }
        let unit = if depth == 1 { Unit::Latency } else { Unit::Throughput };
        let [udp, tcp]: [Measured; 2] = take_turns(&sides, unit)?;
        let ratio = udp.figure / tcp.figure;
        let goal = goal.filter(|_| depth == 1).map(|most| Goal::RatioAtMost(ratio, most));
        print_row(name, &[udp.cell, tcp.cell], goal.unwrap_or(Goal::Ratio(ratio)));
    }
    Ok(())
}
