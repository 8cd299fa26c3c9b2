//! Gets that a peer answers from the owner's memory, beside those that the owner answers.

use anyhow::{Result, ensure};
use tenon_bench::{Bench, Distribution};

use super::OFF;
use super::nodes::{Nodes, until};
use crate::lab::{Lab, load_into};
use crate::speed::{Measured, Unit};
use crate::table::{Goal, median, print_row, print_title};

const RECORDS: u32 = 1_000_000;
const ROUNDS: usize = 5;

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

    print_title("Gets over shared memory: from a peer, from their owner, from a server in no rack");
    for (name, (connections, depth), distribution) in [
        ("  one at a time, median", (1, 1), Distribution::Zipf),
        ("  4 x 256 in flight", (4, 256), Distribution::Zipf),
        ("  the same, uniform", (4, 256), Distribution::Uniform),
    ] {
        let unit = if depth == 1 { Unit::Latency } else { Unit::Throughput };
        let run = |bench: &mut Bench, (server, is_peer)| {
            bench.set_load(connections, depth);
            bench.change(|options| (options.peer, options.distribution) = (is_peer, distribution));
            Measured::of(bench, server, unit)
        };
        let mut runs = [(); 3].map(|()| Vec::new());
        for _ in 0..ROUNDS {
            runs[0].push(run(&mut benches[0], (nodes.server("b"), true))?);
            runs[1].push(run(&mut benches[0], (nodes.server("a"), false))?);
            runs[2].push(run(&mut benches[1], (&alone, false))?);
        }
        let [peer, owner, alone] = runs.map(|runs| median(runs, |run| run.figure));
        let ratio = peer.figure / owner.figure;
        let goal =
            if depth == 1 { Goal::RatioAtMost(ratio, 1.1) } else { Goal::RatioAtLeast(ratio, 0.5) };
        print_row(name, &[peer.cell, owner.cell, alone.cell], goal);
    }
    let answered = nodes.usage("b")?.rack.map_or(0, |rack| rack.peer_gets);
    ensure!(answered > 0, "the peer has answered no get from the owner's memory");
    Ok(())
}
