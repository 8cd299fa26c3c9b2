//! What thousands of tenants cost: throughput, memory and the time to restart.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tenon_client::blocking::Client;
use tenon_client::{ErrorKind, Url};
use tenon_server::STORE_FOLDER;

use crate::lab::{Kind, Lab, Persistence, load_into};
use crate::plot::{self, Axis, Panel};
use crate::process::scratch_dir;
use crate::speed::{Unit, take_turns};
use crate::table::{Goal, print_columns, print_row, print_title};

const KV: &str = include_str!("../../extensions/kv.rs");

const FEW: u32 = 8;

/// The goal is for the last against the first.
const COUNTS: [u32; 5] = [FEW, 32, 128, 512, 1024];

/// A build for each of 10,000 tenants would take an hour.
const SHARED_SOURCES: u32 = 32;

pub fn throughput(lab: &Lab) -> Result<()> {
    let counts = COUNTS.map(|count| lab.shrunk(count).next_power_of_two().max(count.min(2 * FEW)));
    let [.., many] = counts;
    // Every side divides this evenly.
    let records = lab.shrunk(1 << 20).next_multiple_of(many);
    let flags = format!("--via call --records {records} {}", lab.run_for(1));
    // The sides in between leave some of the many idle, which saves hundreds of builds.
    let (of_few, of_many) = (built_folder(lab, FEW)?, built_folder(lab, many)?);
    let folders = counts.iter().map(|_| scratch_dir()).collect::<Result<Vec<_>>>()?;
    let mut sides = Vec::new();
    for (count, folder) in counts.into_iter().zip(&folders) {
        copy_store(if count == FEW { &of_few } else { &of_many }, folder.path())?;
        let server = lab.start_in(folder.path())?;
        let (operator, mut urls) = (server.operator()?, Vec::new());
        // This waits for the SDK, which would otherwise be built during the run.
        push_marked(&operator.sign_in(&operator.create_tenant("first")?)?, u32::MAX)?;
        for number in 0..count {
            let url = operator.rotate_token(&name(number))?;
            check_mark(&operator.sign_in(&url)?, number)?;
            urls.push(url);
        }
        sides.push((load_into(&urls, &flags)?, server));
    }

    print_columns(&[&format!("{many} tenants"), &format!("{FEW} tenants")]);
    let mut lines = Vec::new();
    for (name, is_apart) in [("batches of one tenant", true), ("mixed batches", false)] {
        sides.iter_mut().for_each(|(bench, _)| bench.change(|it| it.tenant_per_batch = is_apart));
        let measured: [_; COUNTS.len()] = take_turns(&sides, Unit::Throughput)?;
        let points = counts.iter().zip(&measured).map(|(&count, it)| (count.into(), it.figure));
        lines.push((name, points.collect()));
        let [few, .., many] = measured;
        let goal = Goal::RatioAtLeast(many.figure / few.figure, 0.85);
        print_row(name, &[many.cell, few.cell], goal);
    }
    let panel = Panel {
        title: "YCSB-B as calls on one core, with the same records in all".to_owned(),
        x: Axis::Log("busy tenants, each with its own library", 2.0),
        y: Axis::Linear("M calls a second"),
        lines,
        shaded: None,
    };
    plot::draw("tenants.svg", "Throughput against the number of tenants", &[panel])
}

pub fn many(lab: &Lab) -> Result<()> {
    let (count, sources) = (lab.shrunk(10_000), lab.shrunk(SHARED_SOURCES));
    let mut server = lab.start_with(Kind::Tenon, Persistence::Synced)?;
    let (operator, empty_bytes) = (server.operator()?, server.resident_bytes()?);
    let mut urls = Vec::new();
    for number in 0..count {
        lab.interrupt.check()?;
        let url = operator.create_tenant(&name(number))?;
        push_marked(&operator.sign_in(&url)?, number % sources)?;
        urls.push(url);
    }
    let print_memory = |row, bytes: f64| {
        let kib = (bytes - empty_bytes) / f64::from(count) / 1024.0;
        print_row(row, &[format!("{kib:.1} KiB")], Goal::Under(kib, 64.0, "KiB"));
    };
    let call = |operator: &Client, (number, url): (u32, &Url)| {
        check_mark(&operator.sign_in(url)?, number % sources)
    };
    print_title(&format!("{count} tenants with an extension each, from {sources} sources; synced"));
    print_memory("  memory of one, before any call", server.resident_bytes()?);

    drop(operator);
    server.kill()?;
    let start = Instant::now();
    lab.restart(&mut server)?;
    let operator = server.operator()?;
    call(&operator, (count - 1, &urls[count as usize - 1]))?;
    let secs = start.elapsed().as_secs_f64();
    print_row(
        "  from a restart to the first answer",
        &[format!("{secs:.2} s")],
        Goal::Under(secs, 5.0, "s"),
    );
    print_memory("  memory of one, after the restart", server.resident_bytes()?);

    (0..).zip(&urls).try_for_each(|tenant| call(&operator, tenant))?;
    print_memory("  memory of one, after a call each", server.resident_bytes()?);
    Ok(())
}

/// A data folder with `count` tenants that have a library each and no records. It is kept between
/// runs, since the server builds again only the sources that it does not have built.
fn built_folder(lab: &Lab, count: u32) -> Result<PathBuf> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("tenants-{count}"));
    if !folder.exists() && count > FEW {
        eprintln!("building {count} extensions, which {} keeps for later runs", folder.display());
    }
    let server = lab.start_in(&folder).with_context(|| format!("delete {}", folder.display()))?;
    let operator = server.operator()?;
    for number in 0..count {
        lab.interrupt.check()?;
        let url = match operator.create_tenant(&name(number)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                operator.rotate_token(&name(number))
            }
            made => made,
        };
        push_marked(&operator.sign_in(&url?)?, number)?;
    }
    // A snapshot makes every commit durable, so the kill that follows loses none.
    operator.begin_backup()?;
    Ok(folder)
}

fn copy_store(from_data: &Path, to_data: &Path) -> Result<()> {
    let to = to_data.join(STORE_FOLDER);
    fs::create_dir(&to)?;
    for file in fs::read_dir(from_data.join(STORE_FOLDER))? {
        let file = file?;
        fs::copy(file.path(), to.join(file.file_name()))?;
    }
    Ok(())
}

fn name(number: u32) -> String {
    format!("tenant-{number}")
}

/// Pushes `kv` with one more function, which makes its library unlike that of any other `mark`.
fn push_marked(tenant: &Client, mark: u32) -> Result<()> {
    let source = format!("{KV}\npub async fn mark(_db: &Db) -> u32 {{ {mark} }}\n");
    Ok(tenant.push("kv", "kv.rs", &source).map(drop)?)
}

fn check_mark(tenant: &Client, mark: u32) -> Result<()> {
    ensure!(tenant.call::<u32>("kv.mark", ())? == mark, "another tenant's library answered");
    Ok(())
}
