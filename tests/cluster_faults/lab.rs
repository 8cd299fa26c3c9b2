//! Three nodes under load, each in a network namespace, and the things that can be done to them.

use std::process::Stdio;
use std::time::{Duration, Instant};

use tenon_client::Url;
use tenon_cluster::{Map, Placement, StoreId};
use tenon_slot::Slot;

use crate::load::Load;
use crate::support::cluster::Cluster;
use crate::support::host::{Network, Process, eventually};
use crate::support::s3::S3;

pub const LEASE: Duration = Duration::from_secs(3);
pub const NODES: usize = 3;

/// The spread tenant moves in parts of this many slots, which begin anywhere.
const PART_SLOTS: u16 = 6000;

pub struct Lab {
    load: Load,
    pub cluster: Cluster,
    network: Network,
    _s3: S3,
    moves: usize,
    began: Instant,
}

/// A migration that has begun, and the nodes by their part in it.
pub struct Move {
    pub source: usize,
    pub target: usize,
    pub bystander: usize,
    command: Process,
}

impl Move {
    /// Returns when `tenon cluster migrate` has, and whether with success.
    pub fn await_command(mut self) -> bool {
        eventually("the command to end", || self.command.0.try_wait().unwrap()).success()
    }
}

impl Lab {
    pub fn start(mut network: Network) -> Self {
        let (began, mut s3) = (Instant::now(), S3::on(Network::HUB));
        s3.start();
        let flags = format!(
            "--allow-plaintext --lease {}s --workers 1 --memory 48MiB --shared-tier {} --disk-cache 8MiB",
            LEASE.as_secs(),
            s3.url("tier")
        );
        let mut cluster = Cluster::on(|| network.add_host(), NODES as u8, &flags);
        cluster.env = s3.env();
        cluster.start_all();
        let tenants = [("whole", false), ("spread", true)].map(|(name, is_spread)| {
            let flag = if is_spread { "--spread" } else { "" };
            (name, cluster.ok(&format!("tenant create {name} {flag}")).trim().to_owned(), is_spread)
        });
        let load = Load::start(tenants);
        let mut lab = Self { load, cluster, network, _s3: s3, moves: 0, began };
        lab.unnoticed("the start", |_| {});
        lab
    }

    /// Does something that the application may notice, and waits until all is well again.
    #[track_caller]
    pub fn survive(&mut self, what: &str, act: impl FnOnce(&mut Self)) -> Vec<String> {
        eprintln!("{:6.1}s  {what}", self.began.elapsed().as_secs_f64());
        act(self);
        self.network.heal();
        let down: Vec<_> =
            (0..NODES).filter(|at| self.cluster.nodes[*at].process.is_none()).collect();
        down.iter().for_each(|node| self.cluster.spawn(*node));
        down.iter().for_each(|node| _ = self.cluster.await_ready(*node));
        self.cluster.settle();
        self.load.await_progress();
        let errors = self.load.take_errors();
        errors
            .first()
            .inspect(|first| eprintln!("{:9}{} errors, such as {first}", "", errors.len()));
        errors
    }

    /// The same for what it must not notice.
    #[track_caller]
    pub fn unnoticed(&mut self, what: &str, act: impl FnOnce(&mut Self)) {
        assert_eq!(self.survive(what, act), [""; 0], "{what}");
    }

    #[track_caller]
    pub fn await_progress(&self) {
        self.load.await_progress();
    }

    /// Begins to move the whole tenant or a part of the spread one, in turn. Returns once the map says so.
    pub fn begin_move(&mut self) -> Move {
        self.moves += 1;
        let (map, is_spread) = (self.cluster.settle(), self.moves.is_multiple_of(2));
        // `default` is the first, and has no load.
        let is_it = |it: &&Placement| it.is_spread == is_spread;
        let placement = map.tenants.values().rev().map(|it| &**it).find(is_it).unwrap();
        let first = fastrand::u16(..Slot::COUNT - PART_SLOTS);
        let slot = Slot::from_low_bits(first.into());
        let holding = placement.holdings.iter().find(|it| it.slots.contains(slot)).unwrap();
        let source = self.node_of(&map, holding.owner);
        let target = (source + fastrand::usize(1..NODES)) % NODES;
        let bystander = (0..NODES).find(|node| ![source, target].contains(node)).unwrap();

        let what = match is_spread {
            true => format!("spread --slots {first}-{}", first + PART_SLOTS),
            false => "whole".to_owned(),
        };
        let line = format!("cluster migrate {what} --to {}", self.cluster.nodes[target].name);
        eprintln!("{:9}{line}, from {}", "", self.cluster.nodes[source].name);
        let mut command =
            self.cluster.command(&self.url_at("admin", fastrand::usize(..NODES)), &line);
        let command = Process::spawn(command.stdout(Stdio::null()));
        self.cluster.await_map("a move to begin", |new| new.moved_at > map.moved_at);
        // This only varies where in the move the next thing falls. Any place is right.
        std::thread::sleep(Duration::from_millis(fastrand::u64(..60)));
        Move { source, target, bystander, command }
    }

    /// It may come too late, which is no failure of the cluster's.
    pub fn cancel(&self, through: usize) {
        let output = self
            .cluster
            .command(&self.url_at("admin", through), "cluster cancel")
            .output()
            .unwrap();
        eprint!("{:9}{}", "", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    }

    /// Waits until the store that `node` has in `before` is no node's any more.
    pub fn await_takeover(&mut self, node: usize, before: &Map) {
        let store = before.find(&self.cluster.nodes[node].name).unwrap();
        self.cluster.await_map("a takeover", |map| map.nodes().all(|(id, _)| id != store));
    }

    /// Waits until all has been moved out of the stores that were taken over.
    pub fn await_burial(&mut self) {
        self.cluster.await_map("a burial", |map| map.nodes().count() == map.members.len());
    }

    pub fn cut_from_all(&mut self, node: usize) {
        self.cut_from_peers(node);
        self.cut_from_etcd(node);
    }

    pub fn cut_from_peers(&mut self, node: usize) {
        let nodes = &self.cluster.nodes;
        (1..NODES)
            .for_each(|by| self.network.cut(&nodes[node].host, &nodes[(node + by) % NODES].host));
    }

    pub fn cut_from_etcd(&mut self, node: usize) {
        self.network.cut(&self.cluster.nodes[node].host, &self.cluster.etcd.host);
    }

    /// Checks all records, and that some were lent and not copied.
    pub fn finish(mut self) {
        eprintln!("{:6.1}s  the last check", self.began.elapsed().as_secs_f64());
        self.load.finish();
        let logs: String = (0..NODES).map(|node| self.cluster.log(node)).collect();
        let has_lent =
            |field: &str| field.strip_prefix("borrowed_records=").is_some_and(|it| it != "0");
        assert!(logs.split(' ').any(has_lent), "no move has met a cold record");
    }

    /// That of `admin` or `default`.
    pub fn url_at(&self, name: &str, node: usize) -> Url {
        Url { address: self.cluster.nodes[node].address.to_string(), ..self.cluster.url(name) }
    }

    pub fn node_of(&self, map: &Map, store: StoreId) -> usize {
        self.cluster.nodes.iter().position(|it| it.name == map.members[&store].card.name).unwrap()
    }
}
