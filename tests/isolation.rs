//! Careless and hostile tenants against a real server: quotas, runaway calls and idle sockets.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use tenon_client::{Client, Error, ErrorKind, Options, Quota, TenantInfo, Url};
use tenon_protocol::control::{self, Command};
use tenon_protocol::frame::{self, Kind, View};
use tenon_protocol::{Operation, Request, RequestId, Session, Table};
use tenon_server::{Config, Durability, Server, StartError};
use tokio::task::JoinSet;

const RUNAWAY: &str = include_str!("../crates/runtime/tests/fixtures/runaway.rs");

struct Fixture {
    server: Server,
    admin: Client,
    folder: TempDir,
}

fn config(folder: &TempDir) -> Config {
    let mut config = Config::new(folder.path());
    config.listen.set_port(0);
    (config.workers, config.memory_bytes) = (NonZeroUsize::new(1), Some(256 << 20));
    config
}

async fn connect(url: &Url) -> Result<Client, Error> {
    let options = Options { timeout: Duration::from_secs(120), ..Options::default() };
    Client::connect_with(url, options).await
}

impl Fixture {
    async fn start(change: impl FnOnce(&mut Config)) -> Self {
        Self::start_in(tempfile::tempdir().unwrap(), change).await
    }

    async fn start_in(folder: TempDir, change: impl FnOnce(&mut Config)) -> Self {
        let mut config = config(&folder);
        change(&mut config);
        let server = Server::start(config).unwrap();
        Self { admin: connect(server.admin_url()).await.unwrap(), server, folder }
    }

    async fn tenant(&self, name: &str, quotas: &[(Quota, u64)]) -> (Url, Client) {
        let url =
            self.admin.create_tenant_with(name, quotas.iter().copied().collect()).await.unwrap();
        (url.clone(), connect(&url).await.unwrap())
    }

    async fn set(&self, name: &str, quota: Quota, value: Option<u64>) {
        self.admin.update_tenant(name, [(quota, value)].into()).await.unwrap();
    }

    async fn until(&self, name: &str, holds: impl Fn(&TenantInfo) -> bool) {
        let began = Instant::now();
        loop {
            let info = self.admin.tenant_info(name).await.unwrap();
            if holds(&info) {
                return;
            }
            assert!(began.elapsed() < Duration::from_secs(90), "{info:?}");
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

/// A socket that has sent its sign-in.
fn raw(url: &Url) -> TcpStream {
    let (mut socket, mut out) = (TcpStream::connect(&url.address).unwrap(), Vec::new());
    let command = Command::SignIn { name: url.name.clone(), token: url.token.clone() };
    control::Request { id: RequestId(0), session: Session(0), command }.encode_frame(&mut out);
    socket.write_all(&out).unwrap();
    socket
}

fn send(mut socket: &TcpStream, operations: &[Operation]) {
    let mut out = Vec::new();
    let open = frame::begin(&mut out, Kind::Batch, View::ANY);
    for operation in operations {
        Request { id: RequestId(1), session: Session(0), operation: *operation }.encode(&mut out);
    }
    open.finish(&mut out);
    socket.write_all(&out).unwrap();
}

/// All that comes before the server closes the socket.
fn read_to_close(mut socket: TcpStream) -> String {
    let mut bytes = Vec::new();
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    socket.read_to_end(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

#[track_caller]
fn assert_limit<T>(outcome: Result<T, Error>, cause: &str) {
    let error = outcome.err().expect("it was not refused");
    assert!(error.kind() == ErrorKind::Limit && error.message().contains(cause), "{error}");
}

fn spin(client: &Client, count: usize) -> JoinSet<Result<(), Error>> {
    let spin = |client: Client| async move { client.call("runaway.misbehave", ("spin",)).await };
    (0..count).map(|_| spin(client.clone())).collect()
}

#[tokio::test]
async fn quotas_change_live_are_visible_to_the_tenant_and_outlast_a_restart() {
    let fixture = Fixture::start(|_| {}).await;
    let (url, shop) = fixture.tenant("shop", &[(Quota::StoredBytes, 1000)]).await;
    shop.put("small", [0; 500]).await.unwrap();
    assert_limit(shop.put("large", [0; 600]).await, "quota of 1000 stored bytes");
    fixture.set("shop", Quota::StoredBytes, Some(2000)).await;
    shop.put("large", [0; 600]).await.unwrap();

    let changes = [(Quota::StoredBytes, None), (Quota::CpuWeight, Some(0))];
    let refusal = fixture.admin.update_tenant("shop", changes.into()).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Invalid);
    let refusal =
        shop.update_tenant("shop", [(Quota::StoredBytes, None)].into()).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Unauthorized);
    let info = shop.tenant_info("shop").await.unwrap();
    assert_eq!((info.records, info.requests, info.connections), (2, 3, 1));
    assert_eq!((info.limits[&Quota::StoredBytes], info.limits[&Quota::CallTimeMs]), (2000, 1000));

    let Fixture { server, folder, .. } = fixture;
    server.stop().unwrap();
    let fixture = Fixture::start_in(folder, |_| {}).await;
    let shop =
        connect(&Url { address: fixture.server.address().to_string(), ..url }).await.unwrap();
    assert_limit(shop.put("larger", [0; 1000]).await, "quota of 2000 stored bytes");
}

#[tokio::test]
async fn by_default_a_tenant_fills_most_of_a_server_and_leaves_the_others_room() {
    let fixture =
        Fixture::start(|it| (it.durability, it.memory_bytes) = (Durability::Off, Some(100 << 20)))
            .await;
    let (_, greedy) = fixture.tenant("greedy", &[]).await;
    let mut count = 0;
    let refusal = loop {
        match greedy.put(count.to_string(), vec![1; 50_000]).await {
            Ok(_) => count += 1,
            refusal => break refusal,
        }
    };
    assert_limit(refusal, "its share");
    assert!(count > 1000, "{count}");
    fixture.tenant("late", &[]).await.1.put("key", vec![1; 2 << 20]).await.unwrap();
    assert_eq!(greedy.delete("0").await, Ok(true));
}

#[tokio::test]
async fn expired_records_make_room_under_a_quota() {
    let fixture = Fixture::start(|_| {}).await;
    let (_, shop) = fixture.tenant("shop", &[(Quota::StoredBytes, 1000)]).await;
    shop.put("brief", [0; 900]).await.unwrap();
    shop.expire("brief", tenon_client::Expiry::AfterMs(1)).await.unwrap();
    fixture.until("shop", |info| info.stored_bytes == 0).await;
    shop.put("next", [0; 900]).await.unwrap();
}

#[tokio::test]
async fn requests_past_the_rate_are_refused_but_for_deletes() {
    let fixture = Fixture::start(|_| {}).await;
    let (_, shop) = fixture.tenant("shop", &[(Quota::RequestsPerSec, 2)]).await;
    let mut refusals = 0;
    while refusals < 10 {
        if let Err(refusal) = shop.get("key").await {
            assert_limit(Err::<(), _>(refusal), "2 requests a second");
            assert_eq!(shop.delete("key").await, Ok(false));
            refusals += 1;
        }
    }
    fixture.set("shop", Quota::RequestsPerSec, None).await;
    assert_eq!(shop.get("key").await, Ok(None));
    assert_eq!(shop.tenant_info("shop").await.unwrap().throttled_requests, 10);
}

#[tokio::test]
async fn a_sign_in_past_the_quota_on_connections_is_refused_until_one_closes() {
    let fixture = Fixture::start(|_| {}).await;
    let (url, _first) = fixture.tenant("shop", &[(Quota::Connections, 2)]).await;
    let second = raw(&url);
    fixture.until("shop", |info| info.connections == 2).await;
    assert_limit(connect(&url).await, "2 connections");
    drop(second);
    fixture.until("shop", |info| info.connections == 1).await;
    connect(&url).await.unwrap();
}

#[tokio::test]
async fn endless_loops_leave_the_only_worker_to_others_and_meet_their_quotas() {
    let fixture = Fixture::start(|_| {}).await;
    let quotas = [(Quota::Calls, 3), (Quota::CallTimeMs, 3_600_000)];
    let (_, hostile) = fixture.tenant("hostile", &quotas).await;
    let (_, quiet) = fixture.tenant("quiet", &[]).await;
    hostile.push("runaway", "runaway.rs", RUNAWAY).await.unwrap();
    let mut loops = spin(&hostile, 4);
    assert_limit(loops.join_next().await.unwrap().unwrap(), "3 calls in flight");
    for count in 1..=100 {
        assert_eq!(quiet.increment("counter", 1).await, Ok(count));
    }
    assert_eq!(hostile.call("runaway.count", (1,)).await, Ok(vec![0u64]));
    let info = hostile.tenant_info("hostile").await.unwrap();
    assert!(info.calls == 3 && info.memory_bytes > 6 << 20 && !info.is_penalized, "{info:?}");

    // They end with the token that they came with.
    let hostile = connect(&fixture.admin.rotate_token("hostile").await.unwrap()).await.unwrap();
    for outcome in loops.join_all().await {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Unauthorized);
    }
    fixture.set("hostile", Quota::CallTimeMs, Some(5)).await;
    assert_limit(hostile.call::<()>("runaway.misbehave", ("spin",)).await, "5ms");
    let info = hostile.tenant_info("hostile").await.unwrap();
    assert_eq!((info.calls, info.memory_bytes, info.killed_calls, info.records), (0, 0, 1, 0));
    assert!(info.is_penalized);
}

#[tokio::test]
async fn long_calls_past_their_memory_wait_their_turn_and_all_finish() {
    let fixture = Fixture::start(|_| {}).await;
    let (url, shop) = fixture
        .tenant("shop", &[(Quota::MemoryBytes, 16 << 20), (Quota::CallTimeMs, 60_000)])
        .await;
    shop.push("runaway", "runaway.rs", RUNAWAY).await.unwrap();
    // After a restart, they all wait for the extension to be loaded.
    let Fixture { server, folder, .. } = fixture;
    server.stop().unwrap();
    let fixture = Fixture::start_in(folder, |_| {}).await;
    let shop =
        connect(&Url { address: fixture.server.address().to_string(), ..url }).await.unwrap();
    let compute = |shop: Client| async move {
        shop.call::<(u64, f64, Option<Vec<u8>>)>("runaway.compute", (50_000,)).await.unwrap()
    };
    let results = (0..40).map(|_| compute(shop.clone())).collect::<JoinSet<_>>().join_all().await;
    assert!(results.iter().all(|result| *result == results[0]));
}

#[tokio::test]
async fn rotating_or_deleting_closes_the_connections_and_a_namesake_inherits_nothing() {
    let fixture = Fixture::start(|_| {}).await;
    let (url, _first) = fixture.tenant("shop", &[(Quota::Connections, 5)]).await;
    let idle = raw(&url);
    fixture.until("shop", |info| info.connections == 2).await;
    let url = fixture.admin.rotate_token("shop").await.unwrap();
    assert!(read_to_close(idle).contains("rotated"));

    let (idle, shop) = (raw(&url), connect(&url).await.unwrap());
    shop.put("key", "value").await.unwrap();
    shop.push("runaway", "runaway.rs", RUNAWAY).await.unwrap();
    fixture.until("shop", |info| info.connections == 2).await;
    fixture.admin.delete_tenant("shop").await.unwrap();
    assert!(read_to_close(idle).contains("deleted"));

    let info = fixture.tenant("shop", &[]).await.1.tenant_info("shop").await.unwrap();
    assert_eq!(
        (info.stored_bytes, info.extensions, info.requests, info.quotas.len()),
        (0, 0, 0, 0)
    );
    assert_eq!(connect(&url).await.err().map(|error| error.kind()), Some(ErrorKind::Unauthorized));
}

#[tokio::test]
async fn a_connection_that_never_signs_in_is_closed() {
    let fixture = Fixture::start(|_| {}).await;
    let socket = TcpStream::connect(fixture.server.address()).unwrap();
    assert!(read_to_close(socket).contains("did not sign in"));
}

#[tokio::test]
async fn a_client_that_stops_reading_keeps_no_call_under_way() {
    let fixture = Fixture::start(|it| it.durability = Durability::Off).await;
    let (url, shop) = fixture.tenant("shop", &[(Quota::CallTimeMs, 3_600_000)]).await;
    shop.push("runaway", "runaway.rs", RUNAWAY).await.unwrap();
    shop.put("large", vec![0; 1 << 20]).await.unwrap();
    let (socket, mut args) = (raw(&url), Vec::new());
    tenon_client::IntoArgs::encode(&("spin",), &mut args);
    send(
        &socket,
        &[Operation::Call {
            function: b"runaway.misbehave",
            args: tenon_protocol::List::checked(&args),
            manner: Default::default(),
        }],
    );
    fixture.until("shop", |info| info.memory_bytes > 2 << 20).await;
    send(&socket, &[Operation::Get { table: Table::DEFAULT, key: b"large" }; 100]);
    fixture.until("shop", |info| info.calls == 1 && info.memory_bytes < 64 << 10).await;
    drop(socket);
    fixture.until("shop", |info| info.calls == 0).await;
}

#[tokio::test]
async fn clients_that_never_read_are_closed_once_they_hold_all_their_tenant_may() {
    let fixture = Fixture::start(|it| it.durability = Durability::Off).await;
    let (url, shop) = fixture.tenant("shop", &[]).await;
    let (_, other) = fixture.tenant("other", &[]).await;
    shop.put("large", vec![0; 40 << 20]).await.unwrap();
    other.put("large", vec![1; 4 << 20]).await.unwrap();
    let sockets = [(); 12].map(|()| raw(&url));
    for socket in &sockets {
        send(socket, &[Operation::Get { table: Table::DEFAULT, key: b"large" }]);
    }
    fixture.until("shop", |info| info.requests >= 8).await;
    assert_eq!(other.get("large").await.unwrap().unwrap().len(), 4 << 20);
    fixture.until("shop", |info| info.requests == 13 && info.connections < 13).await;
    assert_eq!(shop.get("small").await, Ok(None));
}

#[tokio::test]
async fn calls_that_hold_records_in_every_segment_leave_the_store_room() {
    let fixture =
        Fixture::start(|it| (it.durability, it.memory_bytes) = (Durability::Off, Some(84 << 20)))
            .await;
    let (_, hostile) = fixture.tenant("hostile", &[(Quota::CallTimeMs, 3_600_000)]).await;
    let (_, busy) = fixture.tenant("busy", &[]).await;
    hostile.push("runaway", "runaway.rs", RUNAWAY).await.unwrap();
    let mut calls = JoinSet::new();
    for round in 0..60 {
        let hostile = hostile.clone();
        hostile.put(round.to_string(), "x").await.unwrap();
        calls.spawn(async move { hostile.call::<()>("runaway.hold", (round,)).await });
        fixture.until("hostile", |info| info.calls == round + 1).await;
        for _ in 0..20 {
            busy.put("key", vec![0; 100_000]).await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_connection_that_goes_on_sending_with_no_sign_in_is_closed() {
    let fixture = Fixture::start(|_| {}).await;
    let socket = TcpStream::connect(fixture.server.address()).unwrap();
    (0..5)
        .for_each(|_| send(&socket, &[Operation::Get { table: Table::DEFAULT, key: &[0; 4000] }]));
    assert!(read_to_close(socket).contains("without a sign-in"));
}

#[test]
fn listening_beyond_loopback_takes_tls_or_consent() {
    let folder = tempfile::tempdir().unwrap();
    let mut config = config(&folder);
    config.listen = "0.0.0.0:0".parse().unwrap();
    assert!(matches!(Server::start(config), Err(StartError::Plaintext(_))));
}
