//! Ten thousand calls that must be ended leave a server as they found it. It is alone in this
//! process, so that the process's threads, mappings and memory are the server's.

mod support {
    pub mod footprint;
}

use std::num::NonZeroUsize;
use std::process;
use std::time::Duration;

use support::footprint::footprint;
use tenon_client::{Client, ErrorKind, Options, Quota};
use tenon_server::{Config, Server};
use tokio::task::JoinSet;

const WAYS: [&str; 4] = ["spin", "overflow", "panic", "hoard"];

/// Makes `count` calls that go wrong in every way, sixteen at a time.
async fn misbehave(client: &Client, count: usize) {
    let lane = |way: &'static str, client: Client| async move {
        for _ in 0..count / 16 {
            let error = client.call::<()>("runaway.misbehave", (way,)).await.unwrap_err();
            let kind = if way == "panic" { ErrorKind::Panic } else { ErrorKind::Limit };
            assert_eq!(error.kind(), kind, "{error}");
        }
    };
    let lanes = WAYS.repeat(4).into_iter().map(|way| lane(way, client.clone()));
    lanes.collect::<JoinSet<_>>().join_all().await;
}

#[tokio::test]
async fn ten_thousand_kills_leave_nothing_behind() {
    let folder = tempfile::tempdir().unwrap();
    let mut config = Config::new(folder.path());
    config.listen.set_port(0);
    (config.workers, config.memory_bytes) = (NonZeroUsize::new(2), Some(256 << 20));
    let server = Server::start(config).unwrap();
    let admin = Client::connect(&server.admin_url().to_string()).await.unwrap();
    let url = admin.create_tenant_with("hostile", [(Quota::CallTimeMs, 2)].into()).await.unwrap();
    let options = Options { timeout: Duration::from_secs(120), ..Options::default() };
    let client = Client::connect_with(&url, options).await.unwrap();
    let source = include_str!("../crates/runtime/tests/fixtures/runaway.rs");
    client.push("runaway", "runaway.rs", source).await.unwrap();

    misbehave(&client, 320).await;
    let before = footprint(process::id());
    misbehave(&client, 10_000).await;
    let after = footprint(process::id());
    eprintln!("{before:?}\n{after:?}");

    let info = admin.tenant_info("hostile").await.unwrap();
    assert_eq!((info.records, info.calls, info.memory_bytes), (0, 0, 0));
    assert_eq!((after.threads, after.descriptors), (before.threads, before.descriptors));
    // Each worker may or may not have a spare stack, and its allocator some free memory.
    assert!(after.mappings <= before.mappings + 16);
    assert!(after.resident_bytes <= before.resident_bytes + (32 << 20));
}
