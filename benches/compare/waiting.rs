//! Calls that wait, each on an empty queue of its own: what they cost, and how soon one wakes.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tenon_client::Client;

use crate::lab::{Kind, Lab};
use crate::table::{Goal, median, print_row};

const QUEUE: &str = include_str!("../../extensions/queue.rs");

const CALLS: u32 = 10_000;

/// One call in so many is woken, so that nearly all still wait at the last of them.
const WOKEN_EVERY: usize = 10;

/// Longer than the measure takes.
const WAIT_MS: u64 = 120_000;
const PATIENCE: Duration = Duration::from_secs(30);

/// Its id, receipt, deliveries and body.
type Job = (u64, u64, u32, String);

pub fn calls(lab: &Lab) -> Result<()> {
    let (server, count) = (lab.start(Kind::Tenon)?, lab.shrunk(CALLS));
    let url = server.operator()?.create_tenant("waiting")?;
    server.operator()?.sign_in(&url)?.push("queue", "queue.rs", QUEUE)?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let consumer = runtime.block_on(Client::connect_with(&url, Default::default()))?;
    let producer = runtime.block_on(Client::connect_with(&url, Default::default()))?;
    let wait = |queue: u32| {
        let consumer = consumer.with_timeout(Duration::from_millis(WAIT_MS));
        runtime.spawn(async move {
            let job = consumer.call::<Job>("queue.take", (queue, WAIT_MS, WAIT_MS)).await;
            job.map(|(.., body)| (body, Instant::now()))
        })
    };
    let mut waiters: Vec<_> = (0..count).map(wait).collect();
    runtime.block_on(until_waiting(&producer, &url.name, count))?;

    let ((), share) = server.cpu_share(|| {
        std::thread::sleep(lab.time(2));
        Ok(())
    })?;
    let percent = share * 100.0;
    let name = format!("the server's CPU while {count} calls wait");
    print_row(&name, &[format!("{percent:.1} %")], Goal::Under(percent, 1.0, "%"));

    let mut wakes_ms = Vec::new();
    for (queue, waiter) in waiters.iter_mut().enumerate().step_by(WOKEN_EVERY) {
        let (body, sent) = (format!("job for {queue}"), Instant::now());
        let (taken, woken) = runtime.block_on(async {
            producer.call::<u64>("queue.put", (queue, &body, 0)).await?;
            anyhow::Ok(tokio::time::timeout(PATIENCE, waiter).await???)
        })?;
        ensure!(taken == body, "wrong reply: queue {queue} gave \"{taken}\"");
        wakes_ms.push((woken - sent).as_secs_f64() * 1e3);
    }
    let worst_ms = wakes_ms.iter().copied().fold(0.0, f64::max);
    let median_ms = median(wakes_ms, |ms| *ms);
    for (name, ms) in
        [("from a write to its waiter's reply, median", median_ms), ("  worst", worst_ms)]
    {
        print_row(name, &[format!("{ms:.3} ms")], Goal::Under(ms, 1.0, "ms"));
    }
    Ok(())
}

async fn until_waiting(client: &Client, tenant: &str, count: u32) -> Result<()> {
    let start = Instant::now();
    loop {
        let waiting = client.tenant_info(tenant).await?.calls;
        if waiting >= count.into() {
            return Ok(());
        }
        ensure!(start.elapsed() < PATIENCE, "only {waiting} of {count} calls are waiting");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
