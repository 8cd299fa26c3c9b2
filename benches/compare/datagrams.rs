//! Calls as datagrams: beside the same calls over TCP, and through DPDK beside the kernel's sockets.

use std::process::{Output, Stdio};

use anyhow::{Result, ensure};
use tenon_bench::Bench;
use tenon_protocol::Url;

use crate::host::{Host, Network, run};
use crate::lab::{Lab, Server, load_at};
use crate::speed::{Measured, Unit, take_turns};
use crate::table::{Goal, print_columns, print_row};

const RECORDS: u32 = 1_000_000;

/// Each row's name, its connections and their depth, and whether it uses the async client.
const ROWS: [(&str, (u32, u32), bool); 4] = [
    ("one at a time, median", (1, 1), false),
    ("one at a time, async client", (1, 1), true),
    ("4 x 32 in flight", (4, 32), false),
    ("4 x 256 in flight", (4, 256), false),
];

pub fn kernel(lab: &Lab) -> Result<()> {
    let server = || lab.start_one_worker("--udp 127.0.0.1:0");
    let rows = measure(lab, [(server()?, true), (server()?, false)])?;
    print(["Kernel UDP", "TCP"], rows, Some(1.0));
    Ok(())
}

/// This program runs again in network namespaces of its own, and hands its rows back as JSON.
pub fn dpdk(lab: &Lab) -> Result<()> {
    if !cfg!(feature = "dpdk") {
        eprintln!("DPDK is not measured, since this build lacks it: add --features dpdk");
        return Ok(());
    }
    if Network::is_inside() {
        println!("{}", serde_json::to_string(&across_veth(lab)?)?);
        return Ok(());
    }
    let Output { status, stdout, .. } = lab.run_again(Network::again_inside(), "dpdk")?;
    ensure!(status.success(), "it needs user namespaces, unshare, nsenter, ip and ethtool");
    print(["DPDK, veth", "Kernel UDP, veth"], serde_json::from_slice(&stdout)?, None);
    Ok(())
}

fn across_veth(lab: &Lab) -> Result<Vec<[Measured; 2]>> {
    let host = Network::set_up().add_host();
    // A veth leaves checksums to a device that is not there.
    run(Host::loopback().command("ethtool").args(["-K", "to1", "tx", "off"]).stdout(Stdio::null()));
    run(host.command("ethtool").args(["-K", "out", "tx", "off"]).stdout(Stdio::null()));
    run(host.command("sh").args(["-c", "echo 0 >/proc/sys/net/ipv4/ip_forward"]));

    // One server at a time: DPDK's would get a copy of each of the other's frames.
    let alone = |flags: &[&str]| measure(lab, [(lab.start_on(&host, flags)?, true)]);
    let device = "--no-huge --no-pci --vdev=net_af_packet0,iface=out";
    let dpdk = alone(&["--dpdk", "10.77.1.3:7411", "--dpdk-args", device])?;
    let kernel = alone(&["--udp", "10.77.1.2:7411"])?;
    Ok(dpdk.into_iter().zip(kernel).map(|([dpdk], [kernel])| [dpdk, kernel]).collect())
}

/// Measures each of the [`ROWS`] on servers that take turns, each by datagram or else over TCP.
fn measure<const N: usize>(lab: &Lab, servers: [(Server, bool); N]) -> Result<Vec<[Measured; N]>> {
    let flags = format!("{} {} --via call", lab.records(RECORDS), lab.run_for(1));
    let load = |(server, is_udp): (Server, bool)| {
        Ok((load_at(&Url { is_udp, ..server.url("admin")? }, &flags)?, server))
    };
    let mut sides: Vec<(Bench, Server)> = servers.into_iter().map(load).collect::<Result<_>>()?;
    let row = |(_, (connections, depth), uses_client)| {
        for (bench, _) in &mut sides {
            bench.set_load(connections, depth);
            bench.change(|options| options.client = uses_client);
        }
        let datagrams = || received(&sides[0].1);
        let before = datagrams()?;
        let row = take_turns(&sides, if depth == 1 { Unit::Latency } else { Unit::Throughput })?;
        ensure!(datagrams()? > before + 100, "the calls have fallen back on TCP");
        Ok(row)
    };
    ROWS.into_iter().map(row).collect()
}

fn received(server: &Server) -> Result<u64> {
    Ok(server
        .operator()?
        .server_info()?
        .workers
        .iter()
        .map(|worker| worker.datagrams.received)
        .sum())
}

/// A lone call's time on the first side may be at most `goal` times that on the second.
fn print(sides: [&str; 2], rows: Vec<[Measured; 2]>, goal: Option<f64>) {
    print_columns(&sides);
    for ((name, (_, depth), _), [first, second]) in ROWS.into_iter().zip(rows) {
        let ratio = first.figure / second.figure;
        let goal = goal.filter(|_| depth == 1).map(|most| Goal::RatioAtMost(ratio, most));
        print_row(name, &[first.cell, second.cell], goal.unwrap_or(Goal::Ratio(ratio)));
    }
}
