//! What the operator does meanwhile: makes and deletes tenants, and takes backups.

use std::collections::{BTreeSet, VecDeque};
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use tenon_client::{Client, ErrorKind, Url};
use tokio::time::sleep;

use crate::actor::{Actor, Stage, connect};
use crate::support::host::Process;
use crate::support::ledger::{LEDGER, RECEIPTS, numbers};
use crate::support::shell::Shell;

const GUESTS: usize = 16;

/// Tenants that each get an extension and some records, stay a while, and are deleted.
#[derive(Default)]
pub struct Guests {
    /// The oldest first.
    staying: VecDeque<Url>,
    in_doubt: Option<String>,
}

impl Guests {
    async fn admit(&mut self, admin: &Client, name: String) -> Result<()> {
        let url = admin.create_tenant(self.in_doubt.insert(name)).await?;
        let guest = admin.sign_in(&url).await?;
        guest.push("ledger", "ledger.rs", LEDGER).await?;
        guest.call::<()>("ledger.transfer", (0, 0, 1, 1)).await?;
        guest.put("luggage", luggage(&url)).await?;
        self.staying.push_back(url);
        self.in_doubt = None;
        Ok(())
    }

    async fn delete_oldest(&mut self, admin: &Client) -> Result<()> {
        check(admin, &self.staying[0]).await?;
        let url = self.staying.pop_front().unwrap();
        admin.delete_tenant(self.in_doubt.insert(url.name.clone())).await?;
        self.in_doubt = None;
        match admin.sign_in(&url).await.expect_err("a deleted tenant has signed in") {
            error if error.kind() == ErrorKind::Unauthorized => Ok(()),
            error => Err(error.into()),
        }
    }
}

fn luggage(url: &Url) -> Vec<u8> {
    url.name.repeat(1000).into()
}

async fn check(admin: &Client, url: &Url) -> Result<()> {
    let (guest, name) = (admin.sign_in(url).await?, &url.name);
    assert!(guest.get("luggage").await? == Some(luggage(url)), "{name} has lost a record");
    assert_eq!(numbers(&guest, RECEIPTS, 0..1).await?, [1], "{name}");
    assert_eq!(guest.list_extensions().await?.len(), 1, "{name}");
    Ok(())
}

impl Actor for Guests {
    const EVENTS: &[&str] = &["tenants created", "tenants deleted"];

    type Link = Client;

    fn pause(&self) -> Duration {
        Duration::from_millis(250)
    }

    async fn verify(&mut self, stage: &Stage<'_>) -> Result<Client> {
        let admin = connect(&stage.admin).await?;
        let names = admin.list_tenants().await?.into_iter().map(|it| it.name);
        let mut names: BTreeSet<_> = names.filter(|name| name.starts_with("guest-")).collect();
        if let Some(name) = self.in_doubt.take().filter(|name| names.remove(name)) {
            admin.delete_tenant(&name).await?;
        }
        assert_eq!(names, self.staying.iter().map(|url| url.name.clone()).collect());
        for url in &self.staying {
            check(&admin, url).await?;
        }
        Ok(admin)
    }

    async fn step(&mut self, admin: &mut Client, stage: &Stage<'_>, rng: &mut Rng) -> Result<()> {
        if self.staying.len() < GUESTS {
            self.admit(admin, format!("guest-{}", rng.u64(..))).await?;
            stage.count("tenants created");
        } else {
            self.delete_oldest(admin).await?;
            stage.count("tenants deleted");
        }
        Ok(())
    }
}

/// Takes a backup, and restores it into a new folder, which finds any object that is not whole.
pub struct Backups {
    commands: [Command; 2],
    /// Where both write, and what they have said.
    folder: PathBuf,
    pause: Duration,
}

impl Backups {
    pub fn new(shell: &Shell, pause: Duration) -> Self {
        let lines = ["backup backups/taken", "restore backups/taken --data backups/restored"];
        Self {
            commands: lines.map(|line| shell.command(line)),
            folder: shell.path("backups"),
            pause,
        }
    }
}

impl Actor for Backups {
    const EVENTS: &[&str] = &["backups taken and restored"];

    type Link = ();

    fn pause(&self) -> Duration {
        self.pause
    }

    async fn verify(&mut self, _: &Stage<'_>) -> Result<()> {
        Ok(())
    }

    async fn step(&mut self, (): &mut (), stage: &Stage<'_>, _: &mut Rng) -> Result<()> {
        _ = fs::remove_dir_all(&self.folder);
        fs::create_dir(&self.folder)?;
        let said = self.folder.join("said");
        for command in &mut self.commands {
            let mut process =
                Process::spawn(command.stdout(Stdio::null()).stderr(File::create(&said)?));
            while process.0.try_wait()?.is_none() {
                sleep(Duration::from_millis(50)).await;
            }
            ensure!(process.0.wait()?.success(), "{command:?}: {}", fs::read_to_string(&said)?);
        }
        stage.count("backups taken and restored");
        Ok(())
    }
}
