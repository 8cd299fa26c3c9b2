//! The server's promises under concurrent calls, through the real client.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

use tempfile::TempDir;
use tenon_client::ErrorKind;
use tenon_client::blocking::Client;
use tenon_server::{Config, Server, StartError};

const BANK: &str = include_str!("../extensions/bank.rs");

const SLOW: &str = r#"
use tenon_sdk::prelude::*;

/// Adds to a decimal counter, and takes many time slices over it.
pub async fn add(db: &Db, key: &[u8], amount: u64) -> Result<u64> {
    let count: u64 = match db.get(Table::DEFAULT, key).await {
        Some(record) => core::str::from_utf8(&record)?.parse()?,
        None => 0,
    };
    for _ in 0..2_000_000 {
        db.yield_now().await;
    }
    db.set(Table::DEFAULT, key, (count + amount).to_string());
    Ok(count + amount)
}
"#;

fn config(folder: &TempDir, workers: usize) -> Config {
    let mut config = Config::new(folder.path());
    (config.listen, config.workers) = (([127, 0, 0, 1], 0).into(), NonZeroUsize::new(workers));
    config
}

struct Running(Server, #[expect(dead_code, reason = "kept until the server has stopped")] TempDir);

impl Running {
    fn with_workers(workers: usize) -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self(Server::start(config(&folder, workers)).unwrap(), folder)
    }

    fn tenant(&self) -> Client {
        Client::connect(&self.0.default_url().to_string()).unwrap()
    }

    fn operator(&self) -> Client {
        Client::connect(&self.0.admin_url().to_string()).unwrap()
    }

    /// A connection of the default tenant that lives on the home worker of a new tenant.
    fn tenant_through(&self, other: &str) -> Client {
        let first = Client::connect(&self.operator().create_tenant(other).unwrap().to_string());
        first.unwrap().sign_in(self.0.default_url()).unwrap()
    }

    fn slices(&self) -> Vec<u64> {
        self.operator().server_info().unwrap().workers.iter().map(|worker| worker.slices).collect()
    }
}

#[test]
fn transfers_on_four_workers_keep_their_sum_and_a_reader_never_sees_another() {
    let server = Running::with_workers(4);
    let (reader, accounts) = (server.tenant(), Vec::from_iter(0..10u32));
    reader.push("bank", "bank.rs", BANK).unwrap();
    accounts.iter().for_each(|account| reader.call("bank.open", (account, 100)).unwrap());
    let assert_sum = || assert_eq!(reader.call("bank.total", &accounts), Ok(1000));
    let transfer = |client: Client, mut random: fastrand::Rng| {
        let mut changes = [0i64; 10];
        for _ in 0..100 {
            let mut pipeline = client.pipeline();
            let moves =
                [(); 200].map(|()| (random.usize(..10), random.usize(..10), random.i64(0..60)));
            let handles = moves.map(|args| pipeline.call::<u64>("bank.transfer", args));
            let replies = pipeline.run().unwrap();
            for ((from, to, amount), handle) in moves.into_iter().zip(handles) {
                match replies.get(handle) {
                    Ok(_) => (changes[from] -= amount, changes[to] += amount).0,
                    Err(error) => assert_eq!(error.message(), "insufficient funds"),
                }
            }
        }
        changes
    };
    let changes = thread::scope(|scope| {
        let writers = [0, 1, 2, 3].map(|seed| {
            let client = server.tenant_through(&format!("other{seed}"));
            scope.spawn(move || transfer(client, fastrand::Rng::with_seed(seed)))
        });
        while !writers.iter().all(|writer| writer.is_finished()) {
            assert_sum();
        }
        writers.map(|writer| writer.join().unwrap())
    });
    for account in 0..10 {
        let expected = 100 + changes.iter().map(|changes| changes[account]).sum::<i64>();
        assert_eq!(reader.call("bank.balance", (account,)), Ok(expected));
    }
    assert!(server.slices().iter().all(|slices| *slices > 0));
}

#[test]
fn long_calls_commit_on_a_key_that_others_keep_writing_and_lose_no_write() {
    let server = Running::with_workers(2);
    server.tenant().push("slow", "slow.rs", SLOW).unwrap();
    let (is_done, increments) = (AtomicBool::new(false), AtomicU64::new(0));
    thread::scope(|scope| {
        for client in [server.tenant(), server.tenant_through("other")] {
            let (is_done, increments) = (&is_done, &increments);
            scope.spawn(move || {
                while !is_done.load(SeqCst) {
                    client.increment("hot", 1).unwrap();
                    increments.fetch_add(1, SeqCst);
                }
            });
        }
        while increments.load(SeqCst) < 10 {
            thread::yield_now();
        }
        let add = || server.tenant().call::<u64>("slow.add", ("hot", 1_000_000_000));
        let outcomes = [(); 4].map(|()| scope.spawn(add)).map(|call| call.join());
        is_done.store(true, SeqCst);
        outcomes.into_iter().for_each(|outcome| _ = outcome.unwrap().unwrap());
    });
    let expected = 4_000_000_000 + increments.load(SeqCst) as i64;
    assert_eq!(server.tenant().increment("hot", 0), Ok(expected));
}

#[test]
fn a_pipeline_keeps_its_order_across_calls_that_yield() {
    let server = Running::with_workers(2);
    let client = server.tenant();
    client.push("slow", "slow.rs", SLOW).unwrap();
    let mut pipeline = client.pipeline();
    let handles =
        [(); 3].map(|()| (pipeline.call::<i64>("slow.add", ("n", 10)), pipeline.increment("n", 1)));
    let replies = pipeline.run().unwrap();
    let sums =
        handles.map(|(call, increment)| [call, increment].map(|it| replies.get(it).unwrap()));
    assert_eq!(sums, [[10, 11], [21, 22], [32, 33]]);
}

#[test]
fn pushes_under_load_switch_versions_with_no_failed_call() {
    let source = |version: u32| {
        format!("use tenon_sdk::prelude::*; pub async fn version(_: &Db) -> u32 {{ {version} }}")
    };
    let server = Running::with_workers(2);
    let (pusher, pushed) = (server.tenant(), AtomicU64::new(0));
    pusher.push("e", "e.rs", &source(0)).unwrap();
    thread::scope(|scope| {
        for client in [server.tenant(), server.tenant_through("other")] {
            let pushed = &pushed;
            scope.spawn(move || {
                let mut seen = 0;
                while seen < 3 {
                    let at_least = pushed.load(SeqCst).max(seen);
                    seen = client.call("e.version", ()).unwrap();
                    assert!(seen >= at_least);
                }
            });
        }
        for version in 1..=3 {
            pusher.push("e", "e.rs", &source(version)).unwrap();
            pushed.store(version.into(), SeqCst);
        }
    });
}

#[test]
fn each_tenant_is_served_by_its_home_worker() {
    let server = Running::with_workers(3);
    let mut homes = Vec::from(["a", "b", "c"].map(|name| {
        let url = server.operator().create_tenant(name).unwrap().to_string();
        let before = server.slices();
        (0..5).for_each(|_| _ = Client::connect(&url).unwrap().put("key", "value").unwrap());
        let grown = server.slices().into_iter().zip(before).map(|(after, before)| after - before);
        grown
            .collect::<Vec<_>>()
            .iter()
            .position(|slices| *slices == 5)
            .expect("one worker ran all")
    }));
    homes.sort_unstable();
    assert_eq!(homes, [0, 1, 2]);
}

#[test]
fn an_idle_worker_steals_from_a_busy_one() {
    let server = Running::with_workers(2);
    let client = server.tenant();
    client.push("slow", "slow.rs", SLOW).unwrap();
    thread::scope(|scope| {
        for key in 0..16 {
            let client = &client;
            scope.spawn(move || {
                (1..=4).for_each(|sum| assert_eq!(client.call("slow.add", (key, 1)), Ok(sum)))
            });
        }
    });
    let workers = server.operator().server_info().unwrap().workers;
    assert!(
        workers.iter().all(|it| it.slices > 0) && workers.iter().any(|it| it.stolen > 0),
        "{workers:?}"
    );
}

#[test]
fn the_example_extensions_do_what_they_say() {
    let server = Running::with_workers(1);
    let client = server.tenant();
    client.push("kv", "kv.rs", include_str!("../extensions/kv.rs")).unwrap();
    client.push("aggregate", "aggregate.rs", include_str!("../extensions/aggregate.rs")).unwrap();
    assert_eq!(client.call("kv.get", ("list",)), Ok(None::<String>));
    client.call::<()>("kv.put", ("list", "k1k2k1")).unwrap();
    assert_eq!(client.call("kv.get", ("list",)), Ok("k1k2k1".to_owned()));

    let sum = || client.call::<u64>("aggregate.sum", ("list", 2));
    client.put("k1", 20u64.to_le_bytes()).unwrap();
    assert_eq!(sum().unwrap_err().kind(), ErrorKind::Function);
    client.put("k2", 2u64.to_le_bytes()).unwrap();
    assert_eq!(sum(), Ok(42));
}

#[test]
fn a_second_server_on_the_same_folder_is_refused_and_overwrites_no_url() {
    let folder = tempfile::tempdir().unwrap();
    let first = Server::start(config(&folder, 1)).unwrap();
    assert!(matches!(Server::start(config(&folder, 1)), Err(StartError::FolderInUse(_))));
    let written = std::fs::read_to_string(folder.path().join("admin.url")).unwrap();
    assert_eq!(written.parse().as_ref(), Ok(first.admin_url()));
}
