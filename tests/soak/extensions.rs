//! A tenant that pushes versions which were never built before, rolls back and removes. Each version
//! answers with a number of its own, so a call tells which is in force.

use std::mem;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use tenon_client::{Client, ErrorKind, Url};

use crate::actor::{Actor, Stage, connect};

/// Two pushes come before each, so more versions pile up than the server keeps.
const ROLLBACKS_A_REMOVAL: u32 = 4;

pub struct Author {
    url: Url,
    /// The answer, or `None` while the extension is removed.
    present: Option<u32>,
    in_doubt: Option<Option<u32>>,
    /// The versions since the last rollback, with their answers.
    pushed: Vec<(u64, u32)>,
    rollbacks: u32,
    is_removal_due: bool,
}

impl Author {
    pub fn new(url: Url) -> Self {
        let (present, in_doubt, pushed, rollbacks, is_removal_due) = Default::default();
        Self { url, present, in_doubt, pushed, rollbacks, is_removal_due }
    }

    async fn ask(&mut self, client: &Client) -> Result<()> {
        let answer = match client.call("oracle.ask", ()).await {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            outcome => Some(outcome?),
        };
        if self.in_doubt.take() == Some(answer) {
            self.present = answer;
            self.pushed.clear();
        }
        assert_eq!(answer, self.present, "another version is in force");
        Ok(())
    }
}

impl Actor for Author {
    const EVENTS: &[&str] = &["extensions pushed", "extensions removed", "extensions rolled back"];

    type Link = Client;

    fn pause(&self) -> Duration {
        Duration::from_secs(2)
    }

    async fn verify(&mut self, _: &Stage<'_>) -> Result<Client> {
        let client = connect(&self.url).await?;
        self.ask(&client).await?;
        Ok(client)
    }

    async fn step(&mut self, client: &mut Client, stage: &Stage<'_>, rng: &mut Rng) -> Result<()> {
        if mem::take(&mut self.is_removal_due) {
            self.in_doubt = Some(None);
            client.remove_extension("oracle").await?;
            stage.count("extensions removed");
        } else if let [(version, answer), _] = self.pushed[..] {
            self.pushed.clear();
            self.in_doubt = Some(Some(answer));
            client.roll_back_extension("oracle", Some(version)).await?;
            self.is_removal_due = self.rollbacks.is_multiple_of(ROLLBACKS_A_REMOVAL);
            self.rollbacks += 1;
            stage.count("extensions rolled back");
        } else {
            let answer = rng.u32(..);
            let source = format!(
                "use tenon_sdk::prelude::*; pub async fn ask(_: &Db) -> u32 {{ {answer} }}"
            );
            self.in_doubt = Some(Some(answer));
            let pushed = client.push("oracle", "oracle.rs", &source).await?;
            self.pushed.push((pushed.extension.version, answer));
            stage.count("extensions pushed");
        }
        self.present = self.in_doubt.take().flatten();
        self.ask(client).await
    }
}
