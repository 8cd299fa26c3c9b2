//! A cluster of real `tenon serve` processes, on a real etcd. It needs `host.rs` and `etcd.rs` beside it.
//!
//! ```ignore
//! let mut cluster = Cluster::on_loopback(3, "--workers 1 --memory 128MiB");
//! cluster.start_all();
//! cluster.ok("cluster migrate default --to b");
//! ```

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use tempfile::TempDir;
use tenon_client::Url;
use tenon_cluster::{Map, Member};

use super::etcd::Etcd;
use super::host::{Host, Process, eventually};

/// How much of each node's log a test that fails shows.
const LOG_LINES: usize = 80;

pub struct Cluster {
    /// They are named `a`, `b` and so on, and keep their addresses when they restart.
    pub nodes: Vec<Node>,
    pub etcd: Etcd,
    /// More variables for each node.
    pub env: Vec<(&'static str, String)>,
    folder: TempDir,
}

pub struct Node {
    pub process: Option<Process>,
    pub name: String,
    pub host: Host,
    pub address: SocketAddr,
    /// Besides `--data` and `--listen`.
    pub flags: String,
    /// The words that come before the binary's path, such as `taskset -c 1`.
    pub launcher: String,
}

impl Cluster {
    /// Its etcd runs, and no node does yet.
    pub fn on_loopback(nodes: u8, flags: &str) -> Self {
        Self::on(Host::loopback, nodes, flags)
    }

    /// The same with a host each for etcd and the nodes.
    pub fn on(mut new_host: impl FnMut() -> Host, nodes: u8, flags: &str) -> Self {
        let mut etcd = Etcd::on(new_host());
        etcd.start();
        let node = |number: u8| {
            let (name, host) = (char::from(b'a' + number).to_string(), new_host());
            let flags = format!("--etcd {} --node {name} {flags}", etcd.url());
            let (address, launcher) = (host.free_address(), String::new());
            Node { process: None, name, host, address, flags, launcher }
        };
        let nodes = (0..nodes).map(node).collect();
        Self { nodes, etcd, env: Vec::new(), folder: tempfile::tempdir().unwrap() }
    }

    /// Starts the nodes in turn, so that the first founds the cluster, and waits for their backups.
    pub fn start_all(&mut self) {
        (0..self.nodes.len()).for_each(|node| self.start(node));
        self.settle();
    }

    pub fn start(&mut self, node: usize) {
        self.spawn(node);
        self.await_ready(node);
    }

    /// Starts a node, and does not wait for it.
    pub fn spawn(&mut self, node: usize) {
        let Node { process, name, host, address, flags, launcher } = &self.nodes[node];
        assert!(process.is_none(), "node {name} runs already");
        let mut words = launcher.split_whitespace().chain([env!("CARGO_BIN_EXE_tenon")]);
        let mut command = host.command(words.next().unwrap());
        command.args(words).args(["serve", "--data", name, "--listen", &address.to_string()]);
        self.prepare(command.args(flags.split_whitespace()));
        let log = File::options().append(true).create(true).open(self.file(node, "log")).unwrap();
        command.stdout(File::create(self.file(node, "out")).unwrap()).stderr(log);
        self.nodes[node].process = Some(Process::spawn(&mut command));
    }

    /// Returns the line in which it says so.
    pub fn await_ready(&mut self, node: usize) -> String {
        eventually("a node to be ready", || {
            self.check_run();
            fs::read_to_string(self.file(node, "out")).ok().filter(|line| line.ends_with('\n'))
        })
    }

    pub fn signal(&self, node: usize, signal: &str) {
        self.nodes[node].process.as_ref().unwrap().signal(signal);
    }

    /// Stops a node in good order.
    pub fn stop(&mut self, node: usize) {
        self.signal(node, "TERM");
        assert_eq!(self.await_exit(node), Some(0));
    }

    pub fn kill(&mut self, node: usize) {
        self.check_run();
        self.nodes[node].process = None;
    }

    pub fn await_exit(&mut self, node: usize) -> Option<i32> {
        let mut process = self.nodes[node].process.take().unwrap();
        eventually("a node to exit", || process.0.try_wait().unwrap()).code()
    }

    /// The first map from now on that passes.
    #[track_caller]
    pub fn await_map(&mut self, what: &str, passes: impl Fn(&Map) -> bool) -> Map {
        eventually(what, || {
            self.check_run();
            self.etcd.map().filter(&passes)
        })
    }

    /// Waits until the map has just the nodes that run, each with a whole backup, and nothing moves.
    #[track_caller]
    pub fn settle(&mut self) -> Map {
        let running = self.nodes.iter().filter(|node| node.process.is_some()).count();
        self.await_map("the cluster to settle", |map| {
            let is_copied = |member: &Member| {
                let backup = member.backup.as_ref().filter(|it| it.is_whole);
                backup.is_some_and(|it| map.node(&it.node).is_some())
                    || running == 1
                    || !map.is_durable
            };
            map.members.len() == running
                && map.members.values().all(|member| member.is_live() && is_copied(member))
                && map.holdings().all(|(_, it)| !it.is_moving() && it.leftovers.is_empty())
                && map.catalog.source.is_none()
        })
    }

    /// Where a file of this name lies. A node's data folder has the node's name.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// What a node has logged, over all its starts.
    pub fn log(&self, node: usize) -> String {
        fs::read_to_string(self.file(node, "log")).unwrap_or_default()
    }

    /// The URL of `admin` or `default`, from the first folder that has it, at a node that runs.
    pub fn url(&self, name: &str) -> Url {
        let read =
            |it: &Node| fs::read_to_string(self.path(&it.name).join(format!("{name}.url"))).ok();
        let url: Url = self.nodes.iter().find_map(read).unwrap().parse().unwrap();
        let running = self.nodes.iter().find(|node| node.process.is_some()).unwrap();
        Url { address: running.address.to_string(), ..url }
    }

    /// The binary with the words of `line` as its arguments, signed in with `url`.
    pub fn command(&self, url: &Url, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tenon"));
        self.prepare(command.args(line.split_whitespace()));
        command.env("TENON_URL", url.to_string());
        command
    }

    /// Runs a command of the operator's that must succeed, and returns its standard output.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.ok_as(&self.url("admin"), line)
    }

    #[track_caller]
    pub fn ok_as(&self, url: &Url, line: &str) -> String {
        let output = self.command(url, line).output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn prepare(&self, command: &mut Command) {
        // No test may reach the user's own object store, or take the user's settings.
        let is_users = |name: &str| name.starts_with("AWS_") || name.starts_with("TENON_");
        for (name, _) in std::env::vars_os().filter(|(name, _)| is_users(&name.to_string_lossy())) {
            command.env_remove(name);
        }
        command.envs(self.env.iter().cloned()).current_dir(&self.folder).stdin(Stdio::null());
    }

    fn file(&self, node: usize, extension: &str) -> PathBuf {
        self.path(&self.nodes[node].name).with_extension(extension)
    }

    fn check_run(&mut self) {
        for Node { name, process, .. } in &mut self.nodes {
            let exited = process.as_mut().and_then(|it| it.0.try_wait().unwrap());
            assert_eq!(exited, None, "node {name} has ended by itself");
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        for (number, node) in self.nodes.iter().enumerate() {
            let log = self.log(number);
            let lines: Vec<_> = log.lines().collect();
            let last = &lines[lines.len().saturating_sub(LOG_LINES)..];
            eprintln!("--- node {}\n{}", node.name, last.join("\n"));
        }
        eprintln!("--- {:?}", self.etcd.map());
    }
}
