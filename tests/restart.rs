//! What the `tenon` binary brings back when it is stopped and started on the same folder.

mod support {
    #[expect(dead_code, reason = "other tests use the rest")]
    pub mod shell;
}

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fs, thread};

use support::shell::Shell;
use tenon_client::blocking::Client;
use tenon_client::{ErrorKind, Table, Url};
use tenon_server::{STORE_FOLDER, saved_tenants};
use tenon_store::{Options, Store};

const BANK: &str = include_str!("../extensions/bank.rs");

/// Signs in with the token of `url`, wherever the server now listens.
fn connect(shell: &Shell, url: &Url) -> tenon_client::Result<Client> {
    let url = Url { address: shell.url("admin").address, ..url.clone() };
    Client::connect_with(&url, Default::default())
}

fn client(shell: &Shell, name: &str) -> Client {
    connect(shell, &shell.url(name)).unwrap()
}

#[track_caller]
fn assert_refused(shell: &Shell, url: &Url) {
    assert_eq!(connect(shell, url).unwrap_err().kind(), ErrorKind::Unauthorized);
}

fn tenant_names(shell: &Shell) -> Vec<String> {
    client(shell, "admin").list_tenants().unwrap().into_iter().map(|it| it.name).collect()
}

fn open_store(shell: &Shell) -> Store {
    let folder = shell.path("tenon-data").join(STORE_FOLDER);
    Store::open(Options::default().folder(folder)).unwrap()
}

#[test]
fn records_come_back_with_their_versions_and_expiry_times() {
    for signal in ["TERM", "KILL"] {
        let mut shell = Shell::serving();
        let before = client(&shell, "default");
        before.put("kept", "old").unwrap();
        before.put("kept", "new").unwrap();
        before.table(Table::new(7)).put("kept", vec![7; 1 << 20]).unwrap();
        before.put("deleted", "x").unwrap();
        before.delete("deleted").unwrap();
        before.put_expiring("lasting", "x", Duration::from_secs(3600)).unwrap();
        before.put("brief", "the version before").unwrap();
        before.put_expiring("brief", "x", Duration::from_millis(200)).unwrap();
        let brief_until_ms = now_ms() + 201;
        let records =
            |client: &Client| ["kept", "lasting"].map(|it| client.get_record(it).unwrap());
        let expected = records(&before);
        shell.stop(signal);
        while now_ms() <= brief_until_ms {
            thread::sleep(Duration::from_millis(10));
        }

        shell.serve("");
        let after = client(&shell, "default");
        assert_eq!(records(&after), expected);
        assert_eq!(after.table(Table::new(7)).get("kept"), Ok(Some(vec![7; 1 << 20])));
        assert_eq!(after.get_many(["deleted", "brief"]), Ok(vec![None, None]));
        assert!(after.put("kept", "newer").unwrap() > expected[0].as_ref().unwrap().version);
    }
}

fn now_ms() -> u128 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis()
}

#[test]
fn tenants_come_back_with_their_latest_tokens_and_deleted_ones_do_not() {
    let mut shell = Shell::serving();
    let operator = client(&shell, "admin");
    let [shop, gone, again] = ["shop", "gone", "again"].map(|name| {
        let url = operator.create_tenant(name).unwrap();
        connect(&shell, &url).unwrap().put("owner", name).unwrap();
        url
    });
    let first_default = shell.url("default");
    let rotated = ["shop", "default"].map(|name| operator.rotate_token(name).unwrap());
    operator.delete_tenant("gone").unwrap();
    operator.delete_tenant("again").unwrap();
    let recreated = operator.create_tenant("again").unwrap();
    let admin = shell.url("admin");
    shell.stop("KILL");

    shell.serve("");
    assert_eq!(tenant_names(&shell), ["again", "default", "shop"]);
    assert_eq!(shell.url("admin").token, admin.token);
    assert_eq!(shell.url("default").token, rotated[1].token);
    assert_eq!(connect(&shell, &rotated[0]).unwrap().get("owner"), Ok(Some(b"shop".into())));
    assert_eq!(connect(&shell, &recreated).unwrap().get("owner"), Ok(None));
    [shop, gone, again, first_default].iter().for_each(|url| assert_refused(&shell, url));
    shell.ok("put the-files-have the-new-address");
}

#[test]
fn extensions_come_back_with_their_versions_and_need_no_rustc() {
    let mut shell = Shell::serving();
    let shop = client(&shell, "admin").create_tenant("shop").unwrap();
    let before = connect(&shell, &shop).unwrap();
    for name in ["bank", "bank", "removed"] {
        before.push(name, "bank.rs", BANK).unwrap();
    }
    before.remove_extension("removed").unwrap();
    let listed = before.list_extensions().unwrap();
    before.call::<()>("bank.open", ("alice", 100)).unwrap();
    shell.stop("KILL");

    shell.start(
        shell
            .command("serve --listen 127.0.0.1:0 --build-cache empty")
            .env("PATH", shell.path("nothing")),
    );
    let after = connect(&shell, &shop).unwrap();
    assert_eq!((listed.len(), listed[0].version), (1, 2));
    assert_eq!(after.list_extensions(), Ok(listed));
    assert_eq!(after.call("bank.balance", ("alice",)), Ok(100));
    assert_eq!(client(&shell, "default").list_extensions(), Ok(vec![]));
    assert_eq!(after.push("other", "other.rs", BANK).unwrap_err().kind(), ErrorKind::Unavailable);
}

#[test]
fn a_missing_or_wrong_url_file_gets_a_new_token() {
    let mut shell = Shell::serving();
    shell.ok("put key value");
    let old = ["admin", "default"].map(|name| shell.url(name));
    assert!(!shell.stop("TERM").1.contains("new token"));
    fs::remove_file(shell.path("tenon-data/admin.url")).unwrap();
    shell.write("tenon-data/default.url", "tenon://default:wrong@127.0.0.1:1");

    shell.serve("");
    old.iter().for_each(|url| assert_refused(&shell, url));
    assert_eq!(shell.ok("get key"), "value");
    assert_eq!(tenant_names(&shell), ["default"]);
    assert_eq!(shell.stop("TERM").1.matches("new token").count(), 2);
}

#[test]
fn a_tenant_that_a_crash_left_with_no_name_is_swept_away() {
    let mut shell = Shell::serving();
    shell.ok("tenant create shop");
    shell.stop("TERM");
    let store = open_store(&shell);
    let named = store.tenant_ids();
    store.create_tenant().unwrap().put(tenon_store::Table::DEFAULT, "key", "value").unwrap();
    store.close().unwrap();
    drop(store);

    shell.serve("");
    shell.stop("KILL");
    let store = open_store(&shell);
    assert_eq!(store.tenant_ids(), named);
    let names: Vec<_> = saved_tenants(&store).unwrap().into_iter().map(|it| it.name).collect();
    assert_eq!(names, ["default", "shop"]);
}

#[test]
fn sigterm_under_load_answers_every_write_that_it_keeps_and_exits_with_0() {
    for durability in ["sync", "periodic"] {
        let mut shell = Shell::new();
        shell.serve(&format!("--durability {durability}"));
        let (clients, answered) = ([(); 8].map(|()| client(&shell, "default")), AtomicU64::new(0));
        thread::scope(|scope| {
            let writers = clients.each_ref().map(|client| {
                scope.spawn(|| {
                    while client.increment("count", 1).is_ok() {
                        answered.fetch_add(1, SeqCst);
                    }
                })
            });
            while answered.load(SeqCst) < 500 && !writers.iter().any(|it| it.is_finished()) {
                thread::yield_now();
            }
            let (status, log) = shell.stop("TERM");
            assert_eq!(status, Some(0), "{log}");
        });
        shell.serve("");
        assert!(answered.load(SeqCst) >= 500);
        assert_eq!(shell.ok("get count"), answered.into_inner().to_string());
    }
}

#[test]
fn a_second_server_on_the_folder_is_refused_and_changes_nothing() {
    let shell = Shell::serving();
    shell.ok("put key value");
    let refusal = shell.fails(1, "serve --listen 127.0.0.1:0");
    assert!(refusal.contains("another server"), "{refusal}");
    assert_eq!(shell.ok("get key"), "value");
}

#[test]
fn durability_off_keeps_nothing_and_refuses_a_store_or_a_shared_tier() {
    let mut shell = Shell::new();
    shell.serve("--durability off");
    shell.ok("tenant create shop");
    shell.stop("TERM");
    assert!(!shell.path("tenon-data").join(STORE_FOLDER).exists());
    shell.serve("");
    assert_eq!(tenant_names(&shell), ["default"]);
    shell.stop("TERM");

    for (status, flags, cause) in [
        (1, "--durability off", "holds a store"),
        (2, "--durability off --data other --shared-tier tier", "--shared-tier"),
        (2, "--memory 20MiB --workers 1", "at least 36 MiB"),
    ] {
        let refusal = shell.fails(status, &format!("serve --listen 127.0.0.1:0 {flags}"));
        assert!(refusal.contains(cause), "{refusal}");
    }
}
