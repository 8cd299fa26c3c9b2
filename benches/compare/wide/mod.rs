//! What nobody tuned: odd sizes and loads, through each interface that users call, beside Valkey.

mod bulk;
mod cli;

use anyhow::Result;
pub use bulk::bulk;
pub use cli::cli;
use rcgen::generate_simple_self_signed;
use tenon_bench::Bench;

use crate::lab::{Kind, Lab, Server, options};
use crate::process::{free_address, scratch_dir};
use crate::speed::Unit;
use crate::table::{Goal, median, print_columns, print_row};

const COLUMNS: [&str; 4] = ["embedded", "client", "door", "Valkey"];
const ROUNDS: usize = 3;

pub fn values(lab: &Lab) -> Result<()> {
    print_columns(&COLUMNS);
    for (size, records, load) in [
        ("8B", 1_000_000, ""),
        ("1KiB", 200_000, "--depth 64"),
        ("16KiB", 20_000, "--depth 16"),
        ("256KiB", 1000, "--depth 2"),
        ("1MiB", 250, "--depth 2"),
        ("16MiB", 16, "--depth 1 --connections 2"),
    ] {
        let flags = format!("--value-size {size} {} {load}", lab.records(records));
        let mut race = Race::new(lab, &flags)?;
        race.row(&format!("reads of {size}"), "--workload c")?;
        race.row(&format!("writes of {size}"), "--workload overwrite")?;
    }
    Ok(())
}

pub fn keys(lab: &Lab) -> Result<()> {
    print_columns(&COLUMNS);
    for (size, records) in [("1B", 16), ("8B", 1_000_000), ("128B", 1_000_000), ("1KiB", 200_000)] {
        let flags = format!("--key-size {size} {}", lab.records(records));
        Race::new(lab, &flags)?.row(&format!("YCSB-A, keys of {size}"), "--workload a")?;
    }
    Ok(())
}

pub fn records(lab: &Lab) -> Result<()> {
    print_columns(&COLUMNS);
    for records in [1000, 50_000, 5_000_000, 50_000_000] {
        // Three copies of the largest must fit the memory.
        let flags = format!("--key-size 16 --value-size 16 {}", lab.records(records));
        let name = format!("YCSB-B, uniform over {records}");
        Race::new(lab, &flags)?.row(&name, "--distribution uniform")?;
    }
    Ok(())
}

pub fn loads(lab: &Lab) -> Result<()> {
    print_columns(&COLUMNS);
    let many = lab.records(1_000_000);
    for (name, flags) in [
        ("only inserts", "--workload insert".to_owned()),
        ("a delete and a put", format!("--workload churn --distribution uniform {many}")),
        ("inserts that live for 100 ms", "--workload expire --ttl 100ms".to_owned()),
        ("one hot counter", "--workload incr --records 1".to_owned()),
        ("YCSB-F", format!("--workload f {many}")),
    ] {
        Race::new(lab, &flags)?.row(name, "")?;
    }
    Ok(())
}

pub fn connections(lab: &Lab) -> Result<()> {
    print_columns(&COLUMNS[1..]);
    let mut race = Race::new(lab, &lab.records(1_000_000))?;
    race.embedded = None;
    for (connections, depth) in
        [(1, 1), (1, 16), (1, 1024), (50, 1), (500, 1), (5000, 1), (500, 16)]
    {
        let flags = format!("--connections {connections} --depth {depth}");
        race.row(&format!("YCSB-B, {connections} x {depth} in flight"), &flags)?;
    }
    Ok(())
}

/// Valkey has one thread either way.
pub fn workers(lab: &Lab) -> Result<()> {
    print_columns(&COLUMNS[1..]);
    let flags = format!("--tenants 2 {}", lab.records(1_000_000));
    let shared = if lab.has_spare_core() { "" } else { ", one on the generator's core" };
    for (name, start) in [
        ("1 worker".to_owned(), Lab::start_one_worker as fn(&Lab, &str) -> Result<Server>),
        (format!("2 workers{shared}"), Lab::start_two_workers),
    ] {
        let mut race = Race::on(lab, &flags, |door| start(lab, door), None)?;
        race.row(&format!("YCSB-A, 2 tenants, {name}"), "--workload a")?;
    }
    Ok(())
}

/// Valkey has no TLS here.
pub fn tls(lab: &Lab) -> Result<()> {
    print_columns(&["client, TLS", "door, TLS", "Valkey, no TLS"]);
    let (folder, pair) = (scratch_dir()?, generate_simple_self_signed(["127.0.0.1".to_owned()])?);
    let [cert, key] = ["cert.pem", "key.pem"].map(|name| folder.path().join(name));
    std::fs::write(&cert, pair.cert.pem())?;
    std::fs::write(&key, pair.signing_key.serialize_pem())?;
    let files = format!("--tls-cert {} --tls-key {}", cert.display(), key.display());
    let start = |door: &str| lab.start_one_worker(&format!("{door} {files}"));
    let mut race = Race::on(lab, &lab.records(1_000_000), start, Some(cert.clone()))?;
    race.row("YCSB-B", "")?;
    race.row("YCSB-B, one at a time", "--connections 1 --depth 1")
}

/// One set of records in a server of each kind, and perhaps in an embedded store.
struct Race {
    flags: String,
    door: String,
    embedded: Option<Bench>,
    tenon: (Bench, Server),
    valkey: (Bench, Server),
}

impl Race {
    fn new(lab: &Lab, flags: &str) -> Result<Self> {
        let mut race = Self::on(lab, flags, |door| lab.start_one_worker(door), None)?;
        race.embedded = Some(Bench::load(&options(&format!("--embedded {}", race.flags))?, None)?);
        Ok(race)
    }

    /// `start` is given the flag for the door.
    fn on(
        lab: &Lab,
        flags: &str,
        start: impl FnOnce(&str) -> Result<Server>,
        tls_ca: Option<std::path::PathBuf>,
    ) -> Result<Self> {
        let flags = format!("{flags} --warmup 150ms --duration {:?}", lab.time(1) / 2);
        let door = free_address()?.to_string();
        let (tenon, valkey) = (start(&format!("--resp {door}"))?, lab.start(Kind::Valkey)?);
        let own = tenon_bench::Options { tls_ca, ..options(&flags)? };
        let own = Bench::load(&own, Some(&tenon.url("admin")?))?.without_clean_up();
        let other = options(&format!("--resp {} {flags}", valkey.address))?;
        let other = Bench::load(&tenon_bench::Options { owns_server: true, ..other }, None)?;
        let valkey = (other.without_clean_up(), valkey);
        Ok(Self { flags, door, embedded: None, tenon: (own, tenon), valkey })
    }

    /// Holds the slower of the client and the door to Valkey. `more` flags choose the workload and the load.
    fn row(&mut self, name: &str, more: &str) -> Result<()> {
        let wanted = options(&format!("{} {more}", self.flags))?;
        let run = |bench: &mut Bench, client: bool, door: Option<&String>| {
            bench.change(|it| {
                (it.workload, it.distribution) = (wanted.workload, wanted.distribution);
                (it.connections, it.depth) = (wanted.connections, wanted.depth);
                (it.client, it.door) = (client, door.cloned());
            });
            anyhow::Ok(bench.measure()?.ops_per_sec)
        };
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            let embedded = self.embedded.as_mut().map(|it| run(it, false, None)).transpose()?;
            let client = run(&mut self.tenon.0, true, None)?;
            let door = run(&mut self.tenon.0, false, Some(&self.door))?;
            let valkey = run(&mut self.valkey.0, false, None)?;
            rounds.push(Vec::from_iter(embedded.into_iter().chain([client, door, valkey])));
        }
        let column =
            |at| median(rounds.iter().map(|round: &Vec<f64>| round[at]).collect(), |it| *it);
        let rates: Vec<_> = (0..rounds[0].len()).map(column).collect();
        let [.., client, door, valkey] = rates[..] else { unreachable!("each round has these") };
        let show = |rate: &f64| match valkey >= 1e6 {
            true => Unit::Throughput.show(rate / 1e6),
            false => Unit::Thousands.show(rate / 1e3),
        };
        let cells: Vec<_> = rates.iter().map(show).collect();
        print_row(name, &cells, Goal::RatioAtLeast(client.min(door) / valkey, 1.0));
        Ok(())
    }
}

/// Prints times that end with the client's, the door's and Valkey's, or with only Tenon's and Valkey's.
fn print_times(name: &str, secs: &[f64], networked: usize) {
    let (valkey, own) = secs.split_last().expect("there is a peer");
    let slowest = own.iter().rev().take(networked).copied().fold(0.0, f64::max);
    let cells: Vec<_> = secs.iter().map(|secs| format!("{:.2} ms", secs * 1e3)).collect();
    print_row(name, &cells, Goal::RatioAtLeast(valkey / slowest, 1.0));
}

/// The median time of `work`, in seconds. `prepare` runs before each.
fn time(
    mut prepare: impl FnMut() -> Result<()>,
    mut work: impl FnMut() -> Result<()>,
) -> Result<f64> {
    let round = |_| {
        prepare()?;
        let began = std::time::Instant::now();
        work().map(|()| began.elapsed().as_secs_f64())
    };
    Ok(median((0..ROUNDS).map(round).collect::<Result<_>>()?, |secs| *secs))
}
