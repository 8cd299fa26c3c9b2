//! A tenant whose transfers contend for a few accounts. Each takes effect once and whole, and the
//! balances always sum to nothing.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use tenon_client::{Client, Url};
use tokio::task::JoinSet;

use crate::actor::{Actor, Stage, connect};
use crate::support::ledger::{BALANCES, LEDGER, RECEIPTS, numbers};

const ACCOUNTS: usize = 16;

/// How many transfers are under way together. Each lane counts its own on one receipt.
const LANES: usize = 8;

pub struct Transfers {
    url: Url,
    balances: [i64; ACCOUNTS],
    receipts: [i64; LANES],
    /// From whom, to whom, and how much.
    in_doubt: [Option<(usize, usize, i64)>; LANES],
}

impl Transfers {
    pub async fn new(url: Url) -> Result<Self> {
        connect(&url).await?.push("ledger", "ledger.rs", LEDGER).await?;
        Ok(Self { url, balances: [0; ACCOUNTS], receipts: [0; LANES], in_doubt: [None; LANES] })
    }

    fn book(&mut self, lane: usize) {
        if let Some((from, to, amount)) = self.in_doubt[lane].take() {
            self.balances[from] -= amount;
            self.balances[to] += amount;
            self.receipts[lane] += 1;
        }
    }

    async fn audit(&mut self, client: &Client) -> Result<()> {
        let receipts = numbers(client, RECEIPTS, 0..LANES).await?;
        for (lane, &count) in receipts.iter().enumerate() {
            if count > self.receipts[lane] {
                self.book(lane);
            }
        }
        self.in_doubt = [None; LANES];
        let name = &self.url.name;
        assert_eq!(receipts, self.receipts, "the receipts of {name}");
        let balances = numbers(client, BALANCES, 0..ACCOUNTS).await?;
        assert_eq!(balances, self.balances, "the balances of {name}");
        Ok(())
    }
}

impl Actor for Transfers {
    const EVENTS: &[&str] = &["transfers"];

    type Link = Client;

    fn pause(&self) -> Duration {
        Duration::from_millis(50)
    }

    async fn verify(&mut self, _: &Stage<'_>) -> Result<Client> {
        let client = connect(&self.url).await?;
        self.audit(&client).await?;
        Ok(client)
    }

    async fn step(&mut self, client: &mut Client, stage: &Stage<'_>, rng: &mut Rng) -> Result<()> {
        let mut calls = JoinSet::new();
        for lane in 0..LANES {
            let (from, to, amount) =
                (rng.usize(..ACCOUNTS), rng.usize(..ACCOUNTS), rng.i64(1..1000));
            self.in_doubt[lane] = Some((from, to, amount));
            let client = client.clone();
            calls.spawn(async move {
                client.call("ledger.transfer", (lane, from, to, amount)).await.map(|()| lane)
            });
        }
        let reader = client.clone();
        let midway = tokio::spawn(async move { numbers(&reader, BALANCES, 0..ACCOUNTS).await });
        while let Some(ended) = calls.join_next().await {
            self.book(ended.unwrap()?);
            stage.count("transfers");
        }
        let sum: i64 = midway.await.unwrap()?.iter().sum();
        assert_eq!(sum, 0, "{} has shown half of a transfer", self.url.name);
        self.audit(client).await
    }
}
