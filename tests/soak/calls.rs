//! Calls that do not end by themselves: those that run away, and those that wait.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use tenon_client::{Client, ErrorKind, IntoArgs, Quota, Url};
use tenon_protocol::frame::View;
use tenon_protocol::{List, Operation};
use tokio::time::sleep;

use crate::actor::{Actor, Stage, connect};
use crate::support::raw::batch;
use crate::visitors::send_and_stall;

const CALL_TIME_MS: u64 = 100;

/// Each way to go wrong, with a part of its error.
const WAYS: [(&str, &str); 4] =
    [("spin", "100ms"), ("panic", "on purpose"), ("overflow", "overflowed"), ("hoard", "MiB")];

pub struct Runaways(Url);

impl Runaways {
    pub async fn new(admin: &Client) -> Result<Self> {
        let quotas = [(Quota::CallTimeMs, CALL_TIME_MS), (Quota::MemoryBytes, 16 << 20)];
        let url = admin.create_tenant_with("runaways", quotas.into()).await?;
        let source = include_str!("../../crates/runtime/tests/fixtures/runaway.rs");
        connect(&url).await?.push("runaway", "runaway.rs", source).await?;
        Ok(Self(url))
    }
}

impl Actor for Runaways {
    /// In the order of [`WAYS`].
    const EVENTS: &[&str] = &[
        "calls that loop for ever",
        "calls that panic",
        "calls that overflow their stack",
        "calls that hoard memory",
    ];

    type Link = Client;

    fn pause(&self) -> Duration {
        Duration::from_millis(200)
    }

    async fn verify(&mut self, _: &Stage<'_>) -> Result<Client> {
        Ok(connect(&self.0).await?)
    }

    async fn step(&mut self, client: &mut Client, stage: &Stage<'_>, rng: &mut Rng) -> Result<()> {
        let number = rng.usize(..WAYS.len());
        let (way, cause) = WAYS[number];
        let error = client.call::<()>("runaway.misbehave", (way,)).await.unwrap_err();
        if ![ErrorKind::Limit, ErrorKind::Panic].contains(&error.kind()) {
            return Err(error.into());
        } else if error.message().contains(cause) {
            stage.count(Self::EVENTS[number]);
        } else {
            // On a slow machine its time may run out first.
            assert!(error.message().contains(&format!("{CALL_TIME_MS}ms")), "{way}: {error}");
        }
        assert_eq!(client.get("key").await?, None, "a call that was ended has left a write");
        Ok(())
    }
}

pub struct Waiters(Url);

impl Waiters {
    pub async fn new(admin: &Client) -> Result<Self> {
        let url = admin.create_tenant("waiters").await?;
        let source = include_str!("../fixtures/chores.rs");
        connect(&url).await?.push("chores", "chores.rs", source).await?;
        Ok(Self(url))
    }

    async fn until_calls_are(&self, count: u64, client: &Client) -> Result<()> {
        while client.tenant_info(&self.0.name).await?.calls != count {
            sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }
}

impl Actor for Waiters {
    const EVENTS: &[&str] = &["waits cancelled", "waits woken", "waits whose connection closed"];

    type Link = Client;

    fn pause(&self) -> Duration {
        Duration::from_millis(200)
    }

    async fn verify(&mut self, _: &Stage<'_>) -> Result<Client> {
        Ok(connect(&self.0).await?)
    }

    /// Three calls wait, each for a new key, and each ends in another way.
    async fn step(&mut self, client: &mut Client, stage: &Stage<'_>, rng: &mut Rng) -> Result<()> {
        let keys = [(); 3].map(|()| rng.u64(..).to_string());
        let [woken, cancelled] = [0, 1].map(|number| {
            let (client, key) = (client.clone(), keys[number].clone());
            tokio::spawn(async move { client.call::<String>("chores.take", (key.as_str(),)).await })
        });
        let mut args = Vec::new();
        (keys[2].as_str(),).encode(&mut args);
        let (function, args) = (b"chores.take", List::checked(&args));
        let call = Operation::Call { function, args, manner: Default::default() };
        let connection = send_and_stall(&self.0, &batch(View::ANY, &[call]))?;
        self.until_calls_are(3, client).await?;

        drop(connection);
        cancelled.abort();
        client.put(&keys[0], "wake up").await?;
        assert_eq!(woken.await.unwrap()?, "wake up");
        self.until_calls_are(0, client).await?;
        Self::EVENTS.iter().for_each(|event| stage.count(event));
        Ok(())
    }
}
