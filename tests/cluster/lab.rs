//! A running cluster, and short ways to use it.

use std::ops::{Deref, DerefMut};
use std::process::{Child, Output, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tenon_client::blocking::Client;
use tenon_client::cluster::Status;
use tenon_client::{Options, Result, Slot, Url};

use crate::support::cluster::Cluster;

pub const A: usize = 0;
pub const B: usize = 1;
pub const C: usize = 2;

pub struct Lab {
    cluster: Cluster,
    /// Leases are in real time, so the tests take turns at the cores.
    _turn: MutexGuard<'static, ()>,
}

impl Lab {
    pub fn start(nodes: u8) -> Self {
        let mut lab = Self::prepare(nodes, "");
        lab.start_all();
        lab
    }

    /// A node that is down is not taken over during the test.
    pub fn start_with_long_leases(nodes: u8, flags: &str) -> Self {
        let mut lab = Self::prepare(nodes, flags);
        for node in &mut lab.nodes {
            node.flags = node.flags.replace("--lease 3s", "--lease 60s");
        }
        lab.start_all();
        lab
    }

    /// No node runs yet.
    pub fn prepare(nodes: u8, flags: &str) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let flags = format!("--workers 1 --memory 256MiB --lease 3s {flags}");
        Self { cluster: Cluster::on_loopback(nodes, &flags), _turn }
    }

    /// The same sign-in at another node.
    pub fn at(&self, node: usize, url: &Url) -> Url {
        Url { address: self.nodes[node].address.to_string(), ..url.clone() }
    }

    pub fn connect(&self, node: usize, url: &Url) -> Result<Client> {
        Client::connect_with(&self.at(node, url), Options::default())
    }

    /// Signs in with the file in that node's own folder.
    pub fn operator(&self, node: usize) -> Client {
        Client::connect(&self.filed_url(node, "admin").to_string()).unwrap()
    }

    pub fn filed_url(&self, node: usize, name: &str) -> Url {
        let file = self.path(&self.nodes[node].name).join(format!("{name}.url"));
        std::fs::read_to_string(file).unwrap().parse().unwrap()
    }

    /// Makes a tenant on the node `on`. `words` are its name and flags.
    pub fn tenant(&self, words: &str, on: &str) -> (Url, Client) {
        let url: Url = self.ok(&format!("tenant create {words}")).parse().unwrap();
        self.ok(&format!("cluster migrate {} --to {on}", url.name));
        let client = Client::connect(&url.to_string()).unwrap();
        (url, client)
    }

    /// A spread tenant with half of its slots on `a` and half on `b`.
    pub fn halves(&self, flags: &str) -> (Url, Client) {
        let tenant = self.tenant(&format!("shop --spread {flags}"), "a");
        self.ok("cluster migrate shop --to b --slots 8192-16383");
        tenant
    }

    pub fn status(&self, flags: &str) -> Status {
        serde_json::from_str(&self.ok(&format!("cluster status --json {flags}"))).unwrap()
    }

    /// Each node that has slots of a tenant, with those slots.
    pub fn holdings(&self, tenant: &str) -> Vec<String> {
        let holdings = self.status(&format!("--tenant {tenant}")).holdings.into_iter();
        let mut all: Vec<_> = holdings.map(|it| format!("{} {}", it.node, it.slots)).collect();
        all.sort();
        all
    }

    /// Begins a command of the operator's.
    pub fn begin(&self, line: &str) -> Child {
        let mut command = self.command(&self.url("admin"), line);
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    /// Runs a command of the operator's that must fail with these words.
    #[track_caller]
    pub fn refused(&self, line: &str, words: &str) {
        assert_fails(&self.begin(line).wait_with_output().unwrap(), words);
    }
}

#[track_caller]
pub fn assert_fails(output: &Output, words: &str) {
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && said.contains(words), "{}: {said}", output.status);
}

/// Stores `count` records of this many bytes, under `key0` and so on.
pub fn fill(client: &Client, count: u64, bytes: usize) {
    let mut pipeline = client.pipeline();
    (0..count).for_each(|number| _ = pipeline.put(format!("key{number}"), vec![7; bytes]));
    pipeline.run().unwrap().check().unwrap();
}

/// Keys that are on one of the nodes of [`Lab::halves`].
pub fn keys_on(node: usize) -> impl Iterator<Item = String> {
    let keys = (0..).map(|number| format!("own{number}"));
    keys.filter(move |key| usize::from(Slot::of(key.as_bytes()).number() / 8192) == node)
}

impl Deref for Lab {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl DerefMut for Lab {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.cluster
    }
}
