//! Gets that a peer answers from the owner's memory, beside those that the owner answers.

use anyhow::{Result, ensure};
use tenon_bench::Distribution;

use super::OFF;
use super::nodes::{Nodes, until};
use crate::lab::{Lab, load_into};
use crate::speed::{Measured, Unit, medians};
use crate::table::{Goal, print_columns, print_row};

const RECORDS: u32 = 1_000_000;

/// All servers have the same core, on which only one works at a time.
pub fn gets(lab: &Lab) -> Result<()> {
    let cores = [("a", lab.server_core), ("b", lab.server_core)];
    let nodes = Nodes::start(lab, &format!("{OFF} --rack one"), &cores)?;
    let flags = format!("--workload c {} {}", lab.records(RECORDS), lab.run_for(1));
    let url = nodes.operator.create_tenant("pooled")?;
    nodes.migrate("pooled", None, "a")?;
    let alone = lab.start_one_worker("")?;
    let mut benches = [load_into(&[url], &flags)?, alone.load(&flags)?];
    until("the peer", || Ok(nodes.usage("b")?.rack.is_some_and(|rack| rack.peers == 1)))?;

    print_columns(&["From a peer", "From their owner", "From a server in no rack"]);
    for (name, (connections, depth), distribution) in [
        ("one at a time, median", (1, 1), Distribution::Zipf),
        ("4 x 256 in flight", (4, 256), Distribution::Zipf),
        ("the same, uniform", (4, 256), Distribution::Uniform),
    ] {
        let unit = if depth == 1 { Unit::Latency } else { Unit::Throughput };
        let run = |side: usize| {
            let (bench, server) =
                [(0, nodes.server("b")), (0, nodes.server("a")), (1, &alone)][side];
            let bench = &mut benches[bench];
            bench.set_load(connections, depth);
            bench
                .change(|options| (options.peer, options.distribution) = (side == 0, distribution));
            Measured::of(bench, server, unit)
        };
        let [peer, owner, alone] = medians(run, |run| run.figure)?;
        let ratio = peer.figure / owner.figure;
        let goal =
            if depth == 1 { Goal::RatioAtMost(ratio, 1.1) } else { Goal::RatioAtLeast(ratio, 0.5) };
        print_row(name, &[peer.cell, owner.cell, alone.cell], goal);
    }
    let answered = nodes.usage("b")?.rack.map_or(0, |rack| rack.peer_gets);
    ensure!(answered > 0, "the peer has answered no get from the owner's memory");
    Ok(())
}
