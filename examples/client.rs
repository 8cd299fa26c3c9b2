//! A tour of the async client. Start `tenon serve`, then in the same folder:
//!
//! ```text
//! cargo run --example client
//! ```
//!
//! It signs in with `TENON_URL`, or else as the tenant `default`.

use std::time::Duration;

use anyhow::{Context, Result};
use tenon_client::{Client, ErrorKind};
use tokio::task::JoinSet;

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::var("TENON_URL")
        .or_else(|_| std::fs::read_to_string("tenon-data/default.url"))
        .context("run `tenon serve` in this folder, or set TENON_URL")?;
    let client = Client::connect(&url).await?;

    client.put_expiring("greeting", "hello", Duration::from_secs(60)).await?;
    let greeting = client.get("greeting").await?.context("the greeting has expired")?;
    println!("greeting: {}", greeting.escape_ascii());

    // Clones share the connection, and requests that are made together share a batch.
    let mut tasks = JoinSet::new();
    for _ in 0..1000 {
        let client = client.clone();
        tasks.spawn(async move { client.increment("visits", 1).await });
    }
    tasks.join_all().await.into_iter().collect::<Result<Vec<_>, _>>()?;

    // A pipeline keeps its order, and takes one round trip.
    let mut pipeline = client.pipeline();
    let visits = pipeline.increment("visits", 0);
    pipeline.delete("visits");
    println!("visits: {}", pipeline.run().await?.get(visits)?);

    // A transaction runs again if what it read has changed by the time it commits.
    let shout = client.transaction(|tx| async move {
        let greeting = tx.get("greeting").await?.context("the greeting has expired")?;
        tx.put("shout", greeting.to_ascii_uppercase());
        anyhow::Ok(())
    });
    shout.await?;

    // A function is a transaction too, but runs next to the data.
    client.push("bank", "bank.rs", include_str!("../extensions/bank.rs")).await?;
    for account in ["alice", "bob"] {
        match client.call::<()>("bank.open", (account, 100)).await {
            Err(error) if error.kind() == ErrorKind::Function => println!("{account}: {error}"),
            other => other?,
        }
    }
    let left = client.call::<u64>("bank.transfer", ("alice", "bob", 25)).await?;
    println!("alice has {left} left");
    Ok(())
}
