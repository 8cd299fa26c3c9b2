//! The price of durability: synced throughput and latency, the time to restart, and disk use.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use anyhow::{Result, ensure};
use tenon_client::blocking::Client;
use tenon_server::STORE_FOLDER;

use crate::lab::Kind::{self, Echo, Tenon, Valkey};
use crate::lab::{Lab, Persistence, Server};
use crate::speed::{Unit, race_with};
use crate::table::{AGAINST, Goal, print_columns, print_row};
use crate::{disk, peak};

const IN_FLIGHT: f64 = 4.0 * 256.0;

pub fn writes(lab: &Lab) -> Result<()> {
    print_columns(&AGAINST);
    for depth in [256, 64] {
        let flags = format!("--workload overwrite --depth {depth} {}", lab.records(1_000_000));
        let sides = [(Tenon, ""), (Valkey, "")];
        let [tenon, valkey] = race_with(lab, Persistence::Synced, &flags, sides, Unit::Throughput)?;
        let goal = Goal::RatioAtLeast(tenon.figure / valkey.figure, 3.0);
        print_row(
            &format!("synced writes, 4 x {depth} in flight, against Valkey"),
            &[tenon.cell, valkey.cell],
            goal,
        );
    }
    Ok(())
}

/// Meeting either of the two goals is enough.
pub fn calls(lab: &Lab) -> Result<()> {
    let (flags, sides) = (lab.records(1_000_000), [(Tenon, "--via call"), (Valkey, "")]);
    let [tenon, valkey] = race_with(lab, Persistence::Synced, &flags, sides, Unit::Throughput)?;
    let goal = Goal::RatioAtLeast(tenon.figure / valkey.figure, 3.0);
    print_columns(&AGAINST);
    print_row(
        "YCSB-B as calls, against Valkey's `GET` and `SET`",
        &[tenon.cell.clone(), valkey.cell],
        goal,
    );
    let millions_per_sec = IN_FLIGHT / disk::sync_times()?.in_place_us;
    let goal = Goal::RatioAtLeast(tenon.figure / millions_per_sec, 0.8);
    print_row(
        "  or against all that is in flight, once a sync",
        &[tenon.cell, Unit::Throughput.show(millions_per_sec)],
        goal,
    );
    Ok(())
}

pub fn latency(lab: &Lab) -> Result<()> {
    let (flags, writes) = ("--connections 1 --depth 1 --records 10k", "--workload overwrite");
    let sides = [(Tenon, writes), (Valkey, writes), (Echo, "")];
    let [tenon, valkey, echo] = race_with(lab, Persistence::Synced, flags, sides, Unit::Latency)?;
    let disk::SyncTimes { appending_us, in_place_us } = disk::sync_times()?;
    print_columns(&AGAINST);
    let ratio = Goal::Ratio(tenon.figure / valkey.figure);
    print_row(
        "a lone synced write, median, against Valkey",
        &[tenon.cell.clone(), valkey.cell],
        ratio,
    );
    let ratio = |sync_us: f64| tenon.figure / (sync_us + echo.figure);
    let cells =
        |sync_us: f64| [tenon.cell.clone(), format!("{sync_us:.0} + {:.0} µs", echo.figure)];
    let goal = Goal::RatioAtMost(ratio(in_place_us), 1.5);
    print_row("  against a sync in place, plus echo", &cells(in_place_us), goal);
    let ratio = Goal::Ratio(ratio(appending_us));
    print_row("  against a sync that appends, plus echo", &cells(appending_us), ratio);
    Ok(())
}

/// From starting the process to reading the last record written. The files are in the page cache.
pub fn restart(lab: &Lab) -> Result<()> {
    let flags = format!("--workload c --distribution uniform {}", lab.records(10_000_000));
    let measure = |kind| {
        let mut server = lab.start_with(kind, Persistence::Logged)?;
        let bench = server.load(&format!("{flags} --warmup 0s --duration 500ms"))?;
        write_last(&server)?;
        server.kill()?;
        let start = Instant::now();
        lab.restart(&mut server)?;
        read_last(&server)?;
        let secs = start.elapsed().as_secs_f64();
        // It fails if any record that it draws is missing or wrong.
        bench.measure()?;
        anyhow::Ok(secs)
    };
    let secs = [measure(Tenon)?, measure(Valkey)?];
    let goal = Goal::RatioAtLeast(secs[1] / secs[0], 5.0);
    print_columns(&AGAINST);
    print_row(
        "restart after a kill, 10M records, against Valkey",
        &secs.map(|it| format!("{it:.2} s")),
        goal,
    );
    Ok(())
}

pub fn disk_use(lab: &Lab) -> Result<()> {
    let server = lab.start_with(Tenon, Persistence::Synced)?;
    let flags = "--workload overwrite --distribution uniform --warmup 0s --duration 30s";
    let bench = server.load(&format!("{flags} {}", lab.records(1_000_000)))?;
    let folder = server.data().join(STORE_FOLDER);
    let (report, peak) = peak::during(&bench, || Ok(disk::allocated_bytes(&folder) as f64))?;
    let (settings, records) = (&report.settings, f64::from(report.settings.records));
    let live_bytes = records * f64::from(settings.key_size + settings.value_size);
    let goal = Goal::RatioAtMost(peak.bytes / live_bytes, 2.5);
    let cells = [peak.bytes, live_bytes].map(|bytes| format!("{:.0} MB", bytes / 1e6));
    print_columns(&AGAINST);
    print_row("peak disk use, against keys and values", &cells, goal);
    print_row("  its growth in the last third", &[peak.growth], Goal::None);
    let overwrites = format!("{:.1} times", report.operations as f64 / records);
    print_row("  each record overwritten", &[overwrites], Goal::None);
    Ok(())
}

fn write_last(server: &Server) -> Result<()> {
    match server.kind {
        Kind::Tenon => Ok(client(server)?.put("last", "kept").map(drop)?),
        _ => expect_resp(server, "SET last kept\r\n", "+OK\r\n"),
    }
}

fn read_last(server: &Server) -> Result<()> {
    if server.kind != Kind::Tenon {
        return expect_resp(server, "GET last\r\n", "$4\r\nkept\r\n");
    }
    ensure!(client(server)?.get("last")?.is_some_and(|it| it == b"kept"), "a write was lost");
    Ok(())
}

fn client(server: &Server) -> Result<Client> {
    Ok(Client::connect_with(&server.url("default")?, Default::default())?)
}

fn expect_resp(server: &Server, command: &str, expected: &str) -> Result<()> {
    let (mut stream, mut reply) = (TcpStream::connect(&server.address)?, String::new());
    write!(stream, "{command}QUIT\r\n")?;
    stream.read_to_string(&mut reply)?;
    ensure!(reply.starts_with(expected), "{command:?} gave {reply:?}");
    Ok(())
}
