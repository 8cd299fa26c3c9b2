//! Calls that wait, and calls that take effect once, against the real binary.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use tenon_client::{ErrorKind, Options, Quota, TenantInfo, Url, Value, blocking};
use tokio::task::JoinSet;

#[allow(dead_code, reason = "other tests use the rest")]
#[path = "support/shell.rs"]
mod shell;
use shell::Shell;

const FLAGS: &str = r#"use tenon_sdk::prelude::*;
const T: Table = Table::DEFAULT;

/// Waits until the counter under `key` has reached `count`.
pub async fn reach(db: &Db, key: &[u8], count: i64) -> Result<i64> {
    db.set(T, "undone", "");
    let found = db.get(T, key).await.map_or(Ok(0), |it| String::from_utf8_lossy(&it).parse())?;
    if found < count {
        db.wait();
    }
    db.delete(T, "undone");
    Ok(found)
}

pub async fn nap(db: &Db, ms: u64) -> u64 {
    if db.now_ms() < db.started_ms() + ms {
        db.wait_until(db.started_ms() + ms);
    }
    db.now_ms() - db.started_ms()
}

pub async fn for_nothing(db: &Db) {
    db.wait()
}
"#;

fn options() -> Options {
    Options { timeout: Duration::from_secs(120), ..Options::default() }
}

fn connect(url: &Url) -> blocking::Client {
    blocking::Client::connect_with(url, options()).unwrap()
}

fn serving(flags: &str, name: &str, source: &str) -> (Shell, blocking::Client) {
    let mut shell = Shell::new();
    shell.start(&mut shell.command(&format!("serve --listen 127.0.0.1:0 --workers 2 {flags}")));
    let client = connect(&shell.url("default"));
    client.push(name, "source.rs", source).unwrap();
    (shell, client)
}

/// Kills the server, and starts another at the same address.
fn crash(shell: &mut Shell) {
    let address = shell.url("default").address;
    shell.stop("KILL");
    shell.start(&mut shell.command(&format!("serve --listen {address} --workers 2")));
}

fn until(client: &blocking::Client, holds: impl Fn(&TenantInfo) -> bool) {
    let began = Instant::now();
    while !holds(&client.tenant_info("default").unwrap()) {
        assert!(began.elapsed() < Duration::from_secs(90));
    }
}

#[test]
fn no_wake_up_is_lost_when_the_write_races_the_wait() {
    let (shell, client) = serving("--durability off", "flags", FLAGS);
    // Each side answers the other at once, so its write comes just as that one begins to wait.
    let play = |own: &str, other: &str, lead: i64| {
        let client = connect(&shell.url("default"));
        for count in 1..=3000 {
            assert!(client.call::<i64>("flags.reach", (other, count - lead)).is_ok());
            client.increment(own, 1).unwrap();
        }
    };
    thread::scope(|scope| {
        for [first, second] in [["a", "b"], ["c", "d"], ["e", "f"]] {
            scope.spawn(move || play(first, second, 1));
            scope.spawn(move || play(second, first, 0));
        }
    });
    assert_eq!(client.get("undone"), Ok(None));
}

#[test]
fn a_call_wakes_at_its_time_and_one_that_never_could_is_an_error() {
    let (_shell, client) = serving("--durability off", "flags", FLAGS);
    assert!(client.call::<u64>("flags.nap", (30,)).unwrap() >= 30);
    assert!(client.call::<()>("flags.for_nothing", ()).unwrap_err().message().contains("for ever"));
}

#[test]
fn thousands_wait_on_one_connection_within_their_quota_and_end_when_it_closes() {
    let (shell, client) = serving("--durability off", "flags", FLAGS);
    connect(&shell.url("admin"))
        .update_tenant("default", [(Quota::Calls, Some(5000))].into())
        .unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let waiter = runtime
        .block_on(tenon_client::Client::connect_with(&shell.url("default"), options()))
        .unwrap();
    let mut calls = JoinSet::new();
    for number in 0..5000 {
        let waiter = waiter.clone();
        calls.spawn_on(
            async move { waiter.call::<i64>("flags.reach", (number, 1)).await },
            runtime.handle(),
        );
    }
    until(&client, |info| info.calls == 5000);
    assert_eq!(
        client.call::<i64>("flags.reach", ("more", 1)).unwrap_err().kind(),
        ErrorKind::Limit
    );
    assert_eq!(client.get("undone"), Ok(None));

    runtime.block_on(waiter.increment("4321", 7)).unwrap();
    assert_eq!(runtime.block_on(calls.join_next()).unwrap().unwrap(), Ok(7));
    drop((calls, waiter, runtime));
    until(&client, |info| (info.calls, info.memory_bytes) == (0, 0));
}

#[test]
fn a_keyed_call_takes_effect_once_also_after_a_crash() {
    let (mut shell, client) = serving("", "bank", include_str!("../extensions/bank.rs"));
    let pay = |key, amount| client.call_once::<u64>(key, "bank.transfer", ("ann", "bob", amount));
    assert_eq!(pay("first", 10).unwrap_err().kind(), ErrorKind::Function);
    for account in ["ann", "bob"] {
        client.call_once::<()>(account, "bank.open", (account, 100)).unwrap();
    }
    assert_eq!([pay("first", 10), pay("first", 10), pay("ann", 10)], [Ok(90), Ok(90), Ok(80)]);
    crash(&mut shell);
    assert_eq!(pay("first", 10), Ok(90));
    assert!(pay("first", 11).unwrap_err().message().contains("other arguments"));
    assert_eq!(shell.ok("call bank.transfer ann bob 10 --once first"), "90\n");
    assert_eq!(client.call("bank.balance", ("ann",)), Ok(80));
}

#[test]
fn a_key_is_free_again_after_a_day() {
    let bank = tenon_test::Extension::from_file("extensions/bank.rs");
    let open = || bank.call_once::<Value>("key", "open", ("ann", 1)).map_err(|error| error.kind());
    assert_eq!(open(), Ok(Value::Unit));
    bank.advance(Duration::from_secs(24 * 60 * 60 - 1));
    assert_eq!(open(), Ok(Value::Unit));
    bank.advance(Duration::from_secs(1));
    assert_eq!(open(), Err(ErrorKind::Function));
}

#[test]
fn eight_consumers_lose_no_job_though_the_server_is_killed() {
    const JOBS: u64 = 600;
    let (mut shell, client) = serving("", "queue", include_str!("../extensions/queue.rs"));
    let (url, done) = (shell.url("default"), Mutex::new(BTreeSet::new()));
    let count = || done.lock().unwrap().len() as u64;
    let is_drained = || count() == JOBS && client.call("queue.size", ("q",)) == Ok((0, 0));
    thread::scope(|scope| {
        for consumer in (0..8).map(|_| connect(&url)) {
            let (done, is_drained) = (&done, &is_drained);
            scope.spawn(move || {
                while !is_drained() {
                    // A job whose reply is lost comes again when its lease ends.
                    let job = consumer
                        .call::<Option<(u64, u64, u32, String)>>("queue.take", ("q", 500, 200));
                    if let Ok(Some((id, receipt, _, body))) = job {
                        assert_eq!(body, id.to_string());
                        done.lock().unwrap().insert(id);
                        _ = consumer.call::<bool>("queue.ack", ("q", id, receipt));
                    }
                }
            });
        }
        // The client sends a keyed call again by itself, and no job is put twice.
        scope.spawn(|| {
            for job in 1..=JOBS {
                assert_eq!(client.call_once(job.to_string(), "queue.put", ("q", job, 0)), Ok(job));
            }
        });
        let began = Instant::now();
        for part in 1..4 {
            while count() < part * JOBS / 4 {
                assert!(began.elapsed() < Duration::from_secs(120));
                thread::yield_now();
            }
            crash(&mut shell);
        }
    });
    assert_eq!(count(), JOBS);
}
