//! What endless loops cost the other calls on the same worker.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use tenon_bench::{Bench, Report};
use tenon_client::{Client, ErrorKind, Quota, Url};
use tokio::task::JoinSet;

use crate::fairness::{median_run, slow_to_half};
use crate::lab::{Kind, Lab, Server, load_into};
use crate::table::{Goal, print_columns, print_row, print_title};

const ENDLESS: &str = "use tenon_sdk::prelude::*;
pub async fn spin(_db: &Db) { loop { core::hint::black_box(0); } }
";

const LIMIT_MS: u64 = 100;

/// A loop that has been set aside gets little of a busy worker, so its end may come late.
const PATIENCE: Duration = Duration::from_secs(600);

pub const DISTURBED_AND_ALONE: [&str; 2] = ["Disturbed", "Alone"];

/// When loops are sent.
#[derive(Clone, Copy)]
enum Pace {
    /// So that this many are always in flight.
    InFlight(usize),
    /// One in each such period, whether or not the earlier ones have ended.
    Every(Duration),
}

pub fn constant(lab: &Lab) -> Result<()> {
    let server = lab.start(Kind::Tenon)?;
    let (hog, in_flight) = (looping_tenants(&server, 1)?, lab.shrunk(64));
    let flags = format!("--via call {} {}", lab.records(1_000_000), lab.run_for(2));
    let mut bench = server.load(&flags)?;
    let compare = |bench: &Bench, figure: fn(&Report) -> f64| {
        let run = || median_run(bench, figure).map(|report| figure(&report));
        let alone = run()?;
        anyhow::Ok((among_loops(&hog, Pace::InFlight(in_flight as usize), run)?, alone))
    };
    print_columns(&DISTURBED_AND_ALONE);
    print_title(&format!("Beside a tenant with {in_flight} loops in flight"));

    let (beside, alone) = compare(&bench, |report| report.ops_per_sec / 1e6)?;
    let cells = [beside, alone].map(|rate| format!("{rate:.2} M/s"));
    print_row("  a busy tenant's throughput", &cells, Goal::RatioAtLeast(beside / alone, 0.8));

    bench.set_load(1, 256);
    bench.change(|options| options.rate = Some(1000));
    let (beside, alone) = compare(&bench, |report| report.latency_us.p99 / 1e3)?;
    let cells = [beside, alone].map(|ms| format!("{ms:.3} ms"));
    print_row("  a quiet tenant's p99, at 1,000/s", &cells, Goal::Under(beside, 2.0, "ms"));
    Ok(())
}

/// The loops come from the tenants that make the load.
pub fn rare(lab: &Lab) -> Result<()> {
    let server = lab.start(Kind::Tenon)?;
    let tenants = looping_tenants(&server, 8)?;
    let flags = format!("--via call {} {}", lab.records(1_000_000), lab.run_for(5));
    let mut bench = load_into(&tenants, &flags)?;
    let rate = slow_to_half(&mut bench)?;
    let run = || median_run(&bench, |report| report.latency_us.p99);
    let alone = run()?;
    let beside = among_loops(&tenants, Pace::Every(Duration::from_secs(1)), run)?;

    print_columns(&DISTURBED_AND_ALONE);
    print_title("A loop a second from 8 tenants in turn, at half of peak");
    let reports = [&beside, &alone];
    let cells = reports.map(|report| format!("{:.2} M/s", report.ops_per_sec / 1e6));
    // What is in flight when the run ends is answered, but not counted.
    let goal = Goal::RatioAtLeast(beside.ops_per_sec / f64::from(rate), 0.99);
    print_row("  served; the ratio is to what was sent", &cells, goal);
    let p99 = reports.map(|report| report.latency_us.p99);
    print_row(
        "  p99",
        &p99.map(|us| format!("{us:.1} µs")),
        Goal::RatioAtMost(p99[0] / p99[1], 2.0),
    );
    Ok(())
}

fn looping_tenants(server: &Server, count: u32) -> Result<Vec<Url>> {
    let operator = server.operator()?;
    let make = |number| {
        let quotas = [(Quota::CallTimeMs, LIMIT_MS)].into();
        let url = operator.create_tenant_with(&format!("looping-{number}"), quotas)?;
        operator.sign_in(&url)?.push("endless", "endless.rs", ENDLESS)?;
        Ok(url)
    };
    (0..count).map(make).collect()
}

/// Runs `measure` while `tenants` take turns to send loops, and then waits for all those to end.
fn among_loops<T>(tenants: &[Url], pace: Pace, measure: impl FnOnce() -> Result<T>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let connect = |url| runtime.block_on(Client::connect_with(url, Default::default()));
    let clients = tenants.iter().map(connect).collect::<Result<Vec<_>, _>>()?;
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let sender = scope.spawn(|| runtime.block_on(send_loops(&clients, pace, &is_over)));
        let measured = measure();
        is_over.store(true, Relaxed);
        sender.join().expect("it does not panic").and(measured)
    })
}

async fn send_loops(clients: &[Client], pace: Pace, is_over: &AtomicBool) -> Result<()> {
    let mut loops = JoinSet::new();
    for client in clients.iter().cycle().take_while(|_| !is_over.load(Relaxed)) {
        loops.spawn(loop_until_ended(client.with_timeout(PATIENCE)));
        match pace {
            Pace::InFlight(most) if loops.len() < most => {}
            Pace::InFlight(_) => loops.join_next().await.expect("some are in flight")??,
            Pace::Every(period) => tokio::time::sleep(period).await,
        }
    }
    loops.join_all().await.into_iter().collect()
}

async fn loop_until_ended(client: Client) -> Result<()> {
    let outcome = client.call::<()>("endless.spin", ()).await;
    let is_ended = outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Limit);
    ensure!(is_ended, "wrong reply: an endless loop gave {outcome:?}");
    Ok(())
}
