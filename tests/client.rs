//! The client against a real server.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, SystemTime};

use tempfile::TempDir;
use tenon_client::limits::{KEY_BYTES, VALUE_BYTES};
use tenon_client::{
    Client, Error, ErrorKind, Expiry, Options, PutOptions, Result, Table, Token, Transaction, Url,
    Value, blocking,
};
use tenon_server::{Config, Server};
use tokio::task::JoinSet;

const BANK: &str = include_str!("../extensions/bank.rs");
const HOUR: Duration = Duration::from_secs(3600);

struct Running {
    server: Server,
    _folder: TempDir,
}

impl Running {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut config = Config::new(folder.path().join("data"));
        config.listen = ([127, 0, 0, 1], 0).into();
        config.workers = NonZeroUsize::new(2);
        Self { server: Server::start(config).unwrap(), _folder: folder }
    }

    async fn tenant(&self) -> Client {
        connect(self.server.default_url()).await.unwrap()
    }

    async fn operator(&self) -> Client {
        connect(self.server.admin_url()).await.unwrap()
    }
}

/// No test here is about time, and the machine may be busy.
fn patient() -> Options {
    Options { timeout: Duration::from_secs(120), connect_timeout: HOUR, ..Options::default() }
}

async fn connect(url: &Url) -> Result<Client> {
    Client::connect_with(url, patient()).await
}

fn kind<T: std::fmt::Debug>(result: Result<T>) -> ErrorKind {
    result.unwrap_err().kind()
}

fn some(text: &str) -> Option<Vec<u8>> {
    Some(text.into())
}

#[tokio::test]
async fn records_are_stored_read_and_deleted_by_table() {
    let running = Running::start();
    let client = running.tenant().await;
    let other = client.table(Table::new(7));
    client.put("a", "1").await.unwrap();
    client.put("", "").await.unwrap();
    other.put("a", "2").await.unwrap();

    let values = client.get_many(["a", "missing", "", "a"]).await.unwrap();
    assert_eq!(values, [some("1"), None, some(""), some("1")]);
    assert_eq!((client.delete("a").await, client.delete("a").await), (Ok(true), Ok(false)));
    assert_eq!((client.get("a").await, other.get("a").await), (Ok(None), Ok(some("2"))));
}

#[tokio::test]
async fn the_largest_key_and_value_make_the_round_trip() {
    let running = Running::start();
    let client = running.tenant().await;
    let (key, value) = (vec![1; KEY_BYTES], b"0123456789abcdef".repeat(VALUE_BYTES / 16));
    client.put(&key, &value).await.unwrap();
    assert!(client.get(&key).await.unwrap() == Some(value));
}

#[tokio::test]
async fn a_conditional_put_needs_the_present_version() {
    let running = Running::start();
    let client = running.tenant().await;
    let first = client.put_if_version("key", "first", 0).await.unwrap();
    assert_eq!(kind(client.put_if_version("key", "again", 0).await), ErrorKind::Conflict);

    let options = PutOptions { expiry: HOUR.into(), if_version: Some(first) };
    let second = client.put_with("key", "second", options).await.unwrap();
    assert_eq!(kind(client.put_with("key", "stale", options).await), ErrorKind::Conflict);
    let record = client.get_record("key").await.unwrap().unwrap();
    assert_eq!((&record.value[..], record.version), (&b"second"[..], second));
    assert!(second > first && record.expires_at > Some(SystemTime::now()));
}

#[tokio::test]
async fn an_expiry_is_set_kept_cleared_and_reached() {
    let running = Running::start();
    let client = running.tenant().await;
    let expires_at = async || client.get_record("key").await.unwrap().unwrap().expires_at;
    let later = SystemTime::UNIX_EPOCH + Duration::from_secs(4_000_000_000);

    client.put_expiring("key", "1", later).await.unwrap();
    assert_eq!(client.increment("key", -3).await, Ok(-2));
    assert_eq!(expires_at().await, Some(later));
    assert_eq!(client.expire("key", Expiry::Never).await, Ok(true));
    assert_eq!(expires_at().await, None);
    assert_eq!(client.expire("key", SystemTime::now() - HOUR).await, Ok(true));
    assert_eq!(client.get("key").await, Ok(None));
    assert_eq!(client.expire("key", HOUR).await, Ok(false));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn increments_from_many_tasks_each_run_once_under_back_pressure() {
    let running = Running::start();
    let options = Options { in_flight_requests: 16, ..patient() };
    let client = Client::connect_with(running.server.default_url(), options).await.unwrap();
    let mut tasks = JoinSet::new();
    for _ in 0..2000 {
        let client = client.clone();
        tasks.spawn(async move { client.increment("count", 1).await.unwrap() });
    }
    let mut counts = tasks.join_all().await;
    counts.sort_unstable();
    assert!(counts.into_iter().eq(1..=2000));
}

#[tokio::test]
async fn a_pipeline_keeps_its_order_and_goes_on_after_a_failure() {
    let running = Running::start();
    let client = running.tenant().await;
    let mut pipeline = client.pipeline();
    pipeline.put("word", "text");
    let failed = pipeline.increment("word", 1);
    let counts: Vec<_> = (0..500).map(|_| pipeline.increment("count", 1)).collect();
    pipeline.select(Table::new(1));
    let elsewhere = pipeline.get("word");
    let replies = pipeline.run().await.unwrap();

    assert_eq!([kind(replies.get(failed)), kind(replies.check())], [ErrorKind::Invalid; 2]);
    assert!(counts.into_iter().map(|count| replies.get(count).unwrap()).eq(1..=500));
    assert_eq!(replies.get(elsewhere), Ok(None));

    let empty = client.pipeline().run().await.unwrap();
    assert_eq!((empty.check(), kind(empty.get(elsewhere))), (Ok(()), ErrorKind::Invalid));
}

#[tokio::test]
async fn a_scan_meets_each_record_of_its_table_once() {
    let running = Running::start();
    let client = running.tenant().await;
    client.put("elsewhere", "").await.unwrap();
    let table = client.table(Table::new(3));
    let stored: BTreeMap<Vec<u8>, Vec<u8>> =
        (0..3000).map(|n| (format!("key {n}").into(), n.to_string().into())).collect();
    let mut pipeline = table.pipeline();
    stored.iter().for_each(|(key, value)| _ = pipeline.put(key, value));
    pipeline.run().await.unwrap().check().unwrap();

    let (mut scan, mut records) = (table.scan(), Vec::new());
    while let Some(record) = scan.next().await.unwrap() {
        records.push(record);
    }
    records.sort();
    assert!(records.into_iter().eq(stored.clone()));

    let (mut cursor, mut keys) = (Some(0), Vec::new());
    while let Some(at) = cursor {
        let page = table.scan_keys_page(at, 100).await.unwrap();
        assert!(page.items.len() < 200);
        keys.extend(page.items);
        cursor = page.next_cursor;
    }
    keys.sort();
    assert!(keys.into_iter().eq(stored.into_keys()));
}

async fn number(tx: &Transaction, key: &str) -> Result<i64> {
    Ok(tx.get(key).await?.map_or(0, |text| String::from_utf8(text).unwrap().parse().unwrap()))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn concurrent_transactions_lose_no_update() {
    let running = Running::start();
    let mut tasks = JoinSet::new();
    for _ in 0..4 {
        let client = running.tenant().await;
        tasks.spawn(async move {
            for _ in 0..25 {
                let transfer = client.transaction(|tx| async move {
                    let (from, to) = tokio::try_join!(number(&tx, "from"), number(&tx, "to"))?;
                    tx.put("from", (from - 1).to_string());
                    tx.put("to", (to + 1).to_string());
                    Ok::<_, Error>(from + to)
                });
                assert_eq!(transfer.await, Ok(0));
            }
        });
    }
    tasks.join_all().await;
    let balances = running.tenant().await.get_many(["from", "to"]).await.unwrap();
    assert_eq!(balances, [some("-100"), some("100")]);
}

#[tokio::test]
async fn a_transaction_reads_its_own_writes_and_an_error_undoes_them() {
    let running = Running::start();
    let client = running.tenant().await;
    client.put("old", "value").await.unwrap();
    let outcome: anyhow::Result<()> = client
        .transaction(|tx| async move {
            tx.delete("old");
            tx.table(Table::new(1)).put("new", "value");
            assert_eq!((tx.get("old").await?, tx.get("new").await?), (None, None));
            assert_eq!(tx.table(Table::new(1)).get("new").await?, some("value"));
            anyhow::bail!("changed my mind")
        })
        .await;

    assert_eq!(outcome.unwrap_err().to_string(), "changed my mind");
    assert_eq!(client.get("old").await, Ok(some("value")));
    assert_eq!(client.table(Table::new(1)).get("new").await, Ok(None));
}

#[tokio::test]
async fn an_error_that_came_from_a_torn_read_never_reaches_the_caller() {
    let running = Running::start();
    let (client, attempts) = (&running.tenant().await, &AtomicU32::new(0));
    let outcome = client.transaction(|tx| async move {
        let left = number(&tx, "left").await?;
        if attempts.fetch_add(1, Ordering::Relaxed) == 0 {
            client.put("left", "1").await?;
            client.put("right", "1").await?;
        }
        anyhow::ensure!(left == number(&tx, "right").await?, "the two differ");
        Ok(left)
    });
    assert_eq!((outcome.await.unwrap(), attempts.load(Ordering::Relaxed)), (1, 2));
}

#[tokio::test]
async fn a_transaction_that_always_conflicts_gives_up() {
    let running = Running::start();
    let options = Options { transaction_attempts: 3, ..patient() };
    let client = &Client::connect_with(running.server.default_url(), options).await.unwrap();
    let outcome = client.transaction(|tx| async move {
        tx.put("copy", number(&tx, "attempts").await?.to_string());
        client.increment("attempts", 1).await
    });
    assert_eq!(kind(outcome.await), ErrorKind::Conflict);
    assert_eq!(client.get_many(["attempts", "copy"]).await.unwrap(), [some("3"), None]);
}

#[tokio::test]
async fn an_extension_is_pushed_called_with_types_and_removed() {
    let running = Running::start();
    let client = running.tenant().await;
    assert_eq!(kind(client.push("bank", "bank.rs", "fn broken(").await), ErrorKind::Build);
    let pushed = client.push("bank", "bank.rs", BANK).await.unwrap();
    assert_eq!(client.list_extensions().await.unwrap(), [pushed.extension]);

    client.call::<()>("bank.open", ("alice", 100)).await.unwrap();
    client.call::<()>("bank.open", (b"bob", 0u8)).await.unwrap();
    assert_eq!(client.call::<u64>("bank.transfer", ("alice", "bob", 25)).await, Ok(75));
    assert_eq!(client.call("bank.total", ["alice", "bob"]).await, Ok(Value::UInt(100)));

    let overdrawn = client.call::<u64>("bank.transfer", ("bob", "alice", 26)).await;
    assert_eq!(overdrawn, Err(Error::new(ErrorKind::Function, "insufficient funds")));
    let mistyped = client.call::<String>("bank.balance", ("bob",)).await;
    assert_eq!(kind(mistyped), ErrorKind::UnexpectedType);
    assert_eq!(client.extension_logs("bank").await, Ok(vec![]));

    client.remove_extension("bank").await.unwrap();
    assert_eq!(kind(client.call::<u64>("bank.balance", ("bob",)).await), ErrorKind::NotFound);
}

#[tokio::test]
async fn tenants_on_one_connection_stay_apart_as_their_numbers_are_reused() {
    let running = Running::start();
    let operator = running.operator().await;
    let mut urls = Vec::new();
    for n in 0..20 {
        let url = operator.create_tenant(&format!("tenant-{n}")).await.unwrap();
        let tenant = operator.sign_in(&url).await.unwrap();
        tenant.put_if_version("name", &url.name, 0).await.unwrap();
        urls.push(url);
    }
    let mut tenants = Vec::new();
    for url in &urls {
        tenants.push(operator.sign_in(url).await.unwrap());
    }
    for (tenant, url) in tenants.iter().zip(&urls) {
        assert_eq!(tenant.get("name").await, Ok(some(&url.name)));
    }
}

#[tokio::test]
async fn the_operator_makes_rotates_and_deletes_tenants() {
    let running = Running::start();
    let operator = running.operator().await;
    let url = operator.create_tenant("shop").await.unwrap();
    assert_eq!(kind(operator.create_tenant("shop").await), ErrorKind::AlreadyExists);
    let guess = Url { token: Token("guess".into()), ..url.clone() };
    assert_eq!(kind(connect(&guess).await), ErrorKind::Unauthorized);
    assert_eq!(kind(operator.sign_in(&guess).await), ErrorKind::Unauthorized);

    let shop = connect(&url).await.unwrap();
    shop.put("key", "value").await.unwrap();
    assert_eq!(kind(shop.list_tenants().await), ErrorKind::Unauthorized);
    assert_eq!(operator.tenant_info("shop").await.unwrap().records, 1);
    assert_eq!(operator.server_info().await.unwrap().workers.len(), 2);

    let rotated = connect(&operator.rotate_token("shop").await.unwrap()).await.unwrap();
    assert_eq!(kind(shop.get("key").await), ErrorKind::Unauthorized);
    assert_eq!(rotated.get("key").await, Ok(some("value")));

    operator.delete_tenant("shop").await.unwrap();
    assert_eq!(kind(rotated.get("key").await), ErrorKind::Unauthorized);
    let tenants = operator.list_tenants().await.unwrap();
    assert!(tenants.iter().map(|tenant| &tenant.name).eq(["default"]));
}

#[test]
fn a_blocking_client_is_shared_by_threads() {
    let running = Running::start();
    let operator = blocking::Client::connect_with(running.server.admin_url(), patient()).unwrap();
    let client = operator.sign_in(&operator.create_tenant("shop").unwrap()).unwrap();
    let append = |tx: &blocking::Transaction| {
        tx.put("tally", [tx.get("tally")?.unwrap_or_default(), b"|".into()].concat());
        Ok::<_, Error>(())
    };
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..10).for_each(|_| client.transaction(append).unwrap()));
        }
    });

    let mut pipeline = client.pipeline();
    let tally = pipeline.get("tally");
    let tally = pipeline.run().unwrap().get(tally).unwrap().unwrap();
    assert_eq!(tally, [b'|'; 40]);
    assert_eq!(client.scan().collect::<Vec<_>>(), [Ok((b"tally".into(), tally))]);

    operator.delete_tenant("shop").unwrap();
    assert_eq!(client.scan_keys().map(kind).collect::<Vec<_>>(), [ErrorKind::Unauthorized]);
}
