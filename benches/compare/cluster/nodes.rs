//! An etcd, and some nodes with one worker each.

use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tenon_client::blocking::Client;
use tenon_protocol::Slots;
use tenon_protocol::cluster::{NodeUse, Status};

use crate::lab::{Lab, Server};
use crate::process::{Process, free_address};

const POLL: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Nodes {
    /// Signed in on the first.
    pub operator: Client,
    servers: Vec<(&'static str, Server)>,
    is_durable: bool,
    _etcd: Process,
}

impl Nodes {
    /// Starts a node of each name on its core, and waits for their backups.
    pub fn start(lab: &Lab, flags: &str, nodes: &[(&'static str, usize)]) -> Result<Self> {
        let [url, peer] = [free_address()?, free_address()?].map(|it| format!("http://{it}"));
        let mut command = Command::new("etcd");
        command.args(["--listen-client-urls", &url, "--advertise-client-urls", &url]);
        command.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
        command.args(["--initial-cluster", &format!("default={peer}"), "--data-dir", "data"]);
        let etcd = Process::start(command, "ready to serve client requests");
        let (_etcd, _) = etcd.context("etcd is needed; scripts/install-peers installs one")?;

        let start = |&(name, core): &(&'static str, usize)| {
            let flags = format!("--workers 1 --etcd {url} --node {name} {flags}");
            Ok((name, lab.serve_on(&[core], "data".as_ref(), &flags)?))
        };
        let servers = nodes.iter().map(start).collect::<Result<Vec<_>>>()?;
        let is_durable = !flags.contains("--durability off");
        let started = Self { operator: servers[0].1.operator()?, servers, is_durable, _etcd };
        started.settle(nodes.len()).map(|()| started)
    }

    /// Waits until there are just so many nodes, nothing moves, and each backup is whole.
    pub fn settle(&self, count: usize) -> Result<()> {
        until("the cluster to settle", || {
            let Status { nodes, moves, .. } = self.operator.cluster_status(&[])?;
            Ok(nodes.len() == count
                && moves.is_empty()
                && nodes.iter().all(|it| it.is_backup_whole || !self.is_durable))
        })
    }

    /// Returns the time from the order until the target needs its source no more.
    pub fn migrate(&self, tenant: &str, slots: Option<Slots>, to: &str) -> Result<Duration> {
        let ordered = Instant::now();
        let revision = self.operator.migrate(tenant, slots, to)?;
        until("the move", || {
            let status = self.operator.cluster_status(&[])?;
            Ok(status.revision >= revision && status.moves.is_empty())
        })?;
        Ok(ordered.elapsed())
    }

    pub fn server(&self, name: &str) -> &Server {
        &self.servers.iter().find(|(own, _)| *own == name).expect("it was started").1
    }

    pub fn usage(&self, name: &str) -> Result<NodeUse> {
        let mut nodes = self.operator.cluster_status(&[])?.nodes.into_iter();
        nodes.find(|it| it.name == name).and_then(|it| it.usage).context("a node does not answer")
    }

    /// How many bytes all nodes together have read from the shared tier.
    pub fn tier_read_bytes(&self) -> Result<u64> {
        let reads = |(_, server): &(_, Server)| {
            Ok(server.operator()?.sample(&[])?.shared_tier.map_or(0, |it| it.read_bytes))
        };
        self.servers.iter().map(reads).sum()
    }

    pub fn kill(&mut self, name: &str) -> Result<()> {
        self.servers.iter_mut().filter(|(own, _)| *own == name).try_for_each(|(_, it)| it.kill())
    }
}

pub fn until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !holds()? {
        ensure!(began.elapsed() < PATIENCE, "waited too long for {what}");
        thread::sleep(POLL);
    }
    Ok(())
}
