//! `tenon backup`, `restore` and `check`, as an operator at a shell meets them.

mod support {
    #[allow(dead_code, reason = "each test binary uses a part")]
    pub mod shell;
}

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use support::shell::Shell;
use tenon_client::blocking::Client;
use tenon_client::{ErrorKind, Table, Url};
use tenon_server::STORE_FOLDER;
use tenon_store::BACKUP_MANIFEST;

const BANK: &str = include_str!("../extensions/bank.rs");
const ACCOUNTS: u64 = 50;
const OPENING_BALANCE: u64 = 1_000_000;

/// A value that can be found in a file.
const MARK: &str = "the-value-that-is-damaged";

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

fn connect(url: &str) -> Client {
    Client::connect(url).unwrap().with_timeout(Duration::from_secs(180))
}

fn operator_url(shell: &Shell) -> String {
    fs::read_to_string(shell.path("tenon-data/admin.url")).unwrap()
}

/// The same name and token, at the server of `shell`.
fn moved(url: &str, shell: &Shell) -> String {
    let address = operator_url(shell).parse::<Url>().unwrap().address;
    Url { address, ..url.parse().unwrap() }.to_string()
}

fn tenant_names(shell: &Shell) -> Vec<String> {
    let tenants = connect(&operator_url(shell)).list_tenants().unwrap();
    tenants.into_iter().map(|tenant| tenant.name).collect()
}

/// Writes 6 MB, which is several segments.
fn pad(client: &Client) {
    let mut pipeline = client.pipeline();
    (0..600).for_each(|number| _ = pipeline.put(format!("pad{number}"), [number as u8; 10_000]));
    pipeline.run().unwrap().check().unwrap();
}

/// A server whose `default` has a marked record, then padding, then a last record.
fn marked_server() -> Shell {
    let shell = Shell::serving();
    shell.ok(&format!("put marked {MARK}"));
    pad(&connect(&fs::read_to_string(shell.path("tenon-data/default.url")).unwrap()));
    shell.ok("put last whole");
    shell
}

/// Every file under `folder`, with its contents.
fn files(folder: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| match path.is_dir() {
        true => files(&path),
        false => vec![(path.clone(), fs::read(path).unwrap())],
    };
    let mut files: Vec<_> = paths.flat_map(read).collect();
    files.sort();
    files
}

/// Flips a byte of the marked value, and returns the file that it is in.
fn damage_mark(folder: &Path) -> PathBuf {
    let mut marked = files(folder).into_iter().filter_map(|(path, bytes)| {
        let at = bytes.windows(MARK.len()).position(|window| window == MARK.as_bytes())?;
        Some((path, bytes, at))
    });
    let (path, mut bytes, at) = marked.next().expect("a file holds the mark");
    bytes[at] ^= 0xff;
    fs::write(&path, bytes).unwrap();
    path
}

fn file_name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

#[test]
fn a_backup_taken_under_transfers_restores_consistently_offline_and_into_a_server() {
    let origin = Shell::serving();
    let url = origin.ok("tenant create shop");
    let shop = connect(&url);
    shop.push("bank", "bank.rs", BANK).unwrap();
    for account in 0..ACCOUNTS {
        shop.call::<()>("bank.open", (account, OPENING_BALANCE)).unwrap();
    }
    pad(&shop);
    let far = shop.table(Table::new(u32::MAX));
    far.put_expiring("lease", "held", Duration::from_secs(3600)).unwrap();
    let expires_at = far.get_record("lease").unwrap().unwrap().expires_at;
    shop.put("large", vec![7; 5 << 20]).unwrap();
    shop.delete("pad0").unwrap();
    origin.ok("put greeting hello");

    let (is_done, (begun, has_begun)) = (AtomicBool::new(false), mpsc::channel());
    let output = thread::scope(|scope| {
        for begun in [begun.clone(), begun] {
            let (shop, is_done, mut begun) = (connect(&url), &is_done, Some(begun));
            scope.spawn(move || {
                while !is_done.load(Ordering::Relaxed) {
                    let mut pipeline = shop.pipeline();
                    for _ in 0..32 {
                        let [from, to] = [(); 2].map(|()| fastrand::u64(..ACCOUNTS));
                        pipeline.call::<u64>("bank.transfer", (from, to, fastrand::u64(1..10)));
                    }
                    pipeline.run().unwrap().check().unwrap();
                    drop(begun.take());
                }
            });
        }
        let _: Result<(), _> = has_begun.recv();
        let output = origin.command("backup copy").output();
        is_done.store(true, Ordering::Relaxed);
        output.unwrap()
    });
    assert!(output.status.success(), "{output:?}");
    assert_has(&String::from_utf8_lossy(&output.stderr), "backing up");
    shop.put("later", "than the backup").unwrap();
    let restore = format!("restore {}", origin.path("copy").display());

    let accounts: Vec<u64> = (0..ACCOUNTS).collect();
    let balances_at = |url: &str| {
        let shop = connect(url);
        let record = shop.table(Table::new(u32::MAX)).get_record("lease").unwrap().unwrap();
        assert_eq!((record.value, record.expires_at), (b"held".to_vec(), expires_at));
        assert!(shop.get("large").unwrap() == Some(vec![7; 5 << 20]));
        assert_eq!(shop.get_many(["pad0", "later"]).unwrap(), [None, None]);
        assert_eq!(shop.scan_keys().count(), 600);
        let balance = |account: &u64| shop.call("bank.balance", (*account,)).unwrap();
        let balances: Vec<u64> = accounts.iter().map(balance).collect();
        assert_eq!(balances.iter().sum::<u64>(), ACCOUNTS * OPENING_BALANCE);
        assert!(balances.iter().any(|balance| *balance != OPENING_BALANCE));
        balances
    };

    let mut offline = Shell::new();
    assert_eq!(offline.ok(&format!("{restore} --data tenon-data")), "");
    offline.serve("");
    let balances = balances_at(&moved(&url, &offline));
    assert_eq!(offline.ok("get greeting"), "hello");

    let running = Shell::serving();
    let default_url = running.ok(&restore);
    assert_eq!(balances_at(&moved(&url, &running)), balances);
    assert_eq!(running.ok("get greeting"), "hello");
    assert_eq!(running.ok(&format!("get greeting --url {default_url}")), "hello");

    let twin_url = origin.ok(&format!("{restore} --tenant shop --as twin"));
    assert_eq!(balances_at(&twin_url), balances);
    assert!(Client::connect(&url.replacen("shop", "twin", 1)).is_err());
}

#[test]
fn nothing_is_written_over_a_backup_a_tenant_or_a_store() {
    let origin = Shell::serving();
    for name in ["first", "shop"] {
        connect(&origin.ok(&format!("tenant create {name}"))).put("key", "old").unwrap();
    }
    origin.ok("backup copy");
    let before = files(&origin.path("copy"));
    origin.ok("put key newer");
    assert_has(&origin.fails(1, "backup copy"), "holds a backup already");
    assert!(files(&origin.path("copy")) == before);
    assert_has(&origin.fails(1, "restore copy --data tenon-data"), "holds a store already");
    assert_has(&origin.fails(1, "restore copy --tenant shop --as default"), "never overwrites");
    assert_has(&origin.fails(1, "restore copy --tenant nobody"), "has no tenant \"nobody\"");
    assert_has(&origin.fails(1, "restore copy --tenant shop --as admin"), "operator's name");
    origin.fails(2, "restore copy --as twin");
    origin.fails(2, "restore copy --data new --tenant shop");

    origin.ok("tenant delete first");
    assert_has(&origin.fails(1, "restore copy"), "has \"shop\" already");
    assert_eq!(tenant_names(&origin), ["default", "shop"]);

    origin.ok("tenant delete shop");
    assert_eq!(origin.ok("restore copy"), "");
    assert_eq!(tenant_names(&origin), ["default", "first", "shop"]);
    assert_eq!(origin.ok("get key"), "newer");
}

#[test]
fn only_the_operator_has_snapshots_and_only_a_few() {
    let shell = Shell::serving();
    let url = shell.ok("tenant create shop");
    let (operator, shop) = (connect(&operator_url(&shell)), connect(&url));
    let backups = [(); 4].map(|()| operator.begin_backup().unwrap().id);
    assert_has(&shell.fails(1, "backup copy"), "4 backups are under way");
    for refusal in [
        shop.begin_backup().unwrap_err(),
        shop.read_backup(backups[0], BACKUP_MANIFEST).unwrap_err(),
        shop.end_backup(backups[0]).unwrap_err(),
        shop.set_token_hash("default", [0; 32]).unwrap_err(),
    ] {
        assert_eq!(refusal.kind(), ErrorKind::Unauthorized);
    }
    assert!(operator.read_backup(backups[0], "../admin.url").is_err());

    operator.end_backup(backups[0]).unwrap();
    let ended = operator.read_backup(backups[0], BACKUP_MANIFEST);
    assert_eq!(ended.unwrap_err().kind(), ErrorKind::NotFound);
    shell.ok("backup copy");
    shell.ok("backup another");
    assert_has(&shell.fails(1, &format!("restore copy --url {url}")), "only the operator");
}

#[test]
fn a_server_that_keeps_nothing_on_disk_has_no_backup() {
    let mut shell = Shell::new();
    shell.serve("--durability off");
    assert_has(&shell.fails(1, "backup copy"), "in memory only");
    assert!(!shell.path("copy").exists());
}

#[test]
fn a_damaged_or_incomplete_backup_restores_nothing() {
    let shell = marked_server();
    shell.ok("backup copy");
    let refused = |cause: &str| {
        assert_has(&shell.fails(1, "restore copy --data new"), cause);
        assert!(!shell.path("new").join(STORE_FOLDER).exists());
        assert_has(&shell.fails(1, "restore copy --tenant default --as twin"), cause);
        assert_eq!(tenant_names(&shell), ["default"]);
    };
    let segment = damage_mark(&shell.path("copy"));
    refused(file_name(&segment));
    fs::remove_file(&segment).unwrap();
    refused(file_name(&segment));
    let manifest = shell.path("copy").join(BACKUP_MANIFEST);
    let whole = fs::read(&manifest).unwrap();
    fs::write(&manifest, &whole[..whole.len() - 1]).unwrap();
    refused(BACKUP_MANIFEST);
    fs::remove_file(manifest).unwrap();
    refused("not finished");

    // A folder in an object's place stops the backup midway.
    fs::create_dir_all(segment.join("obstacle")).unwrap();
    assert_has(&shell.fails(1, "backup copy"), "the backup is incomplete");
    refused("not finished");
    fs::remove_dir_all(segment).unwrap();
    shell.ok("backup copy");
    shell.ok("restore copy --data new");
    assert_has(&shell.ok("check new"), "no damage");
}

#[test]
fn a_tenant_that_does_not_fit_is_taken_out_again() {
    let origin = Shell::serving();
    let shop = connect(&origin.ok("tenant create shop"));
    for number in 0..400 {
        shop.put(number.to_string(), vec![1; 200_000]).unwrap();
    }
    origin.ok("backup copy");

    let mut small = Shell::new();
    small.serve("--durability off --memory 64MiB");
    for name in ["shop", "default"] {
        let line = format!("restore {} --tenant shop --as {name}", origin.path("copy").display());
        assert_has(&small.fails(1, &line), "was not restored: the tenant would pass its share");
        assert_eq!(tenant_names(&small), ["default"]);
        assert_eq!(small.ok("scan"), "");
    }
}

#[test]
fn check_finds_a_flipped_byte_changes_nothing_and_salvages_the_rest() {
    let mut shell = marked_server();
    assert_has(&shell.fails(1, "check nowhere"), "holds no store");
    shell.fails(1, "check tenon-data");
    assert_eq!(shell.stop("TERM").0, Some(0));
    let sound = shell.json("check tenon-data");
    assert_eq!(sound["damage"], serde_json::json!([]));
    assert!(sound["records"].as_u64().unwrap() >= 602, "{sound}");

    let store = shell.path("tenon-data").join(STORE_FOLDER);
    let segment = damage_mark(&store);
    let before = files(&store);
    for line in ["check tenon-data", "check tenon-data --json", "check tenon-data --salvage new"] {
        let output = shell.command(line).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        assert_has(&String::from_utf8_lossy(&output.stdout), file_name(&segment));
    }
    assert!(files(&store) == before);
    assert_has(&shell.fails(1, "check tenon-data --salvage new"), "holds a store already");

    assert_has(&shell.ok("check new"), "no damage");
    shell.serve("--data new");
    let salvaged = connect(&fs::read_to_string(shell.path("new/default.url")).unwrap());
    assert_eq!(salvaged.get_many(["marked", "last"]).unwrap(), [None, Some(b"whole".to_vec())]);
    assert!(salvaged.get("pad599").unwrap() == Some(vec![599_u32 as u8; 10_000]));
}
