//! The `tenon` binary, as a user at a shell meets it.

mod support {
    pub mod shell;
}

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use support::shell::{Shell, succeed};

const BANK: &str = include_str!("../extensions/bank.rs");

const SHAPES: &str = r#"use tenon_sdk::prelude::*;
pub async fn negate(_: &Db, number: f64) -> f64 { -number }
pub async fn bytes(_: &Db, bytes: &[u8]) -> Vec<u8> { bytes.into() }
pub async fn text(_: &Db, text: &str) -> String { text.into() }
pub async fn mixed(_: &Db) -> (u128, String, Option<bool>, Vec<i64>) {
    (u128::MAX, "a\nb".into(), None, vec![-1, 2])
}
pub async fn note(db: &Db) { db.log("\x1b[2J\nforged") }
pub async fn fail(_: &Db) -> Result<()> { Err("\x1b[2J\nforged".into()) }
"#;

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

#[test]
fn serve_names_its_address_keeps_its_urls_private_and_stops_on_a_signal() {
    for signal in ["INT", "TERM"] {
        let mut shell = Shell::new();
        let ready = shell.serve("--data state --memory 512MiB --durability off");
        for file in ["state/admin.url", "state/default.url"] {
            let url = fs::read_to_string(shell.path(file)).unwrap();
            assert_has(&ready, url.trim().rsplit('@').next().unwrap());
            assert_eq!(shell.path(file).metadata().unwrap().permissions().mode() & 0o777, 0o600);
        }
        let (status, log) = shell.stop(signal);
        assert_eq!(status, Some(0));
        assert_has(&log, "records stay in memory");
    }
}

#[test]
fn wrong_usage_exits_with_2_and_a_remedy() {
    let shell = Shell::new();
    for (line, remedy) in [
        ("", "Usage"),
        ("put key", "<VALUE>"),
        ("put key value --ttl soon", "250ms"),
        ("get key --table many", "--table"),
        ("tenant update shop", "--quota"),
        ("tenant update shop --quota lots", "512MiB"),
        ("tenant update shop --call-time 5", "250ms"),
        ("tenant create shop --weight 0", "at least 1"),
        ("serve --listen 127.0.0.1:0 --memory lots", "512MiB"),
        ("serve --listen 127.0.0.1:0 --workers 0", "--workers"),
        ("serve --listen 127.0.0.1:0 --durability always", "periodic"),
    ] {
        assert_has(&shell.fails(2, line), remedy);
    }
}

#[test]
fn with_no_url_the_message_says_how_to_get_one() {
    let shell = Shell::new();
    assert_has(&shell.fails(1, "get key"), "tenon serve");
    assert_has(&shell.fails(1, "tenant list"), "admin.url");
}

#[test]
fn a_first_put_needs_no_set_up_and_a_missing_key_exits_with_1() {
    let shell = Shell::serving();
    assert_eq!(shell.ok("put greeting hello") + &shell.ok("put -1 -2.5 --table 3"), "");
    assert_eq!([shell.ok("get greeting"), shell.ok("get -1 --table 3")], ["hello", "-2.5"]);
    assert_eq!(shell.ok("scan --values"), "greeting\thello\n");
    assert_eq!(shell.json("scan --table 3"), json!([{ "key": "-1" }]));

    shell.ok("delete greeting");
    assert_has(&shell.fails(1, "get greeting"), "not found");
    assert_has(&shell.fails(1, "delete greeting"), "not found");
    assert_eq!(shell.json("scan"), json!([]));
}

#[test]
fn put_takes_an_expiry_and_a_version() {
    let shell = Shell::serving();
    let version = &shell.json("put key first --ttl 2h --if-version 0")["version"];
    let record = shell.json("get key");
    assert!(record["version"] == *version && record["expires_at_ms"].is_u64(), "{record}");

    shell.fails(1, "put key second --if-version 0");
    shell.ok(&format!("put key third --if-version {version}"));
    assert_eq!(shell.ok("get key"), "third");
}

#[test]
fn any_bytes_go_in_and_come_out_exactly_but_scan_escapes_them() {
    let shell = Shell::serving();
    let every_byte: Vec<u8> = (0..=255).collect();
    shell.write("value", &every_byte);
    succeed(shell.command("put all - --table 1").stdin(File::open(shell.path("value")).unwrap()));
    assert_eq!(shell.ok_with("get all --table 1", &[]), every_byte);

    let key = b"\xff\x1b[2J\nforged";
    shell.ok_with("put", &[key, "\u{9b}".as_bytes()]);
    assert_eq!(shell.ok_with("get", &[key]), "\u{9b}".as_bytes());
    assert_eq!(shell.ok("scan --values"), "\\xff\\x1b[2J\\nforged\t\\u{9b}\n");
    assert_has(&shell.ok("scan --values --json"), r#""value":"\u009b""#);
    assert_eq!(shell.json("scan"), json!([{ "key": { "hex": "ff1b5b324a0a666f72676564" } }]));
}

#[test]
fn a_closed_pipe_ends_a_command_quietly_and_a_full_disk_does_not() {
    let shell = Shell::serving();
    shell.ok("put key value");
    for line in ["get key", "get key --json", "scan", "tenant list", "--help"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(succeed(shell.command(line).stdout(writer)).stderr, b"");
    }
    let full = File::options().write(true).open("/dev/full").unwrap();
    assert_eq!(shell.command("get key").stdout(full).output().unwrap().status.code(), Some(1));
}

#[test]
fn tenants_are_made_shown_rotated_and_deleted() {
    let shell = Shell::serving();
    let url = shell.ok("tenant create shop");
    assert!(url.starts_with("tenon://shop:") && url.lines().count() == 1);
    succeed(shell.command("put key value").env("TENON_URL", &url));
    shell.fails(1, "get key");
    shell.fails(1, &format!("tenant list --url {url}"));
    assert_eq!(shell.json("tenant show shop")["records"], 1);
    let list = shell.ok("tenant list");
    assert!(list.lines().map(|row| row.split(' ').next().unwrap()).eq(["NAME", "default", "shop"]));

    let rotated = shell.ok("tenant rotate shop");
    shell.fails(1, &format!("get key --url {url}"));
    assert_eq!(shell.ok(&format!("--url {rotated} get key")), "value");
    shell.ok("tenant delete shop");
    shell.fails(1, "tenant show shop");
}

#[test]
fn quotas_are_set_as_people_type_them_and_put_back() {
    let shell = Shell::serving();
    shell.ok("tenant create shop --quota 512MiB --weight 3 --rate 10k --calls default");
    let first = json!({ "stored_bytes": 512 << 20, "cpu_weight": 3, "requests_per_sec": 10_000 });
    assert_eq!(shell.json("tenant show shop")["quotas"], first);

    let updated = shell.json(
        "tenant update shop --quota default --rate default --connections 5 --calls 6 \
         --call-memory 2g --extensions 7 --log-rate 4KiB --call-time 1.5s",
    );
    let second = json!({
        "cpu_weight": 3, "connections": 5, "calls": 6, "memory_bytes": 2_000_000_000,
        "extensions": 7, "log_bytes_per_sec": 4096, "call_time_ms": 1500,
    });
    assert_eq!(updated["quotas"], second);
}

#[test]
fn a_tenant_sees_its_usage_beside_its_limits_and_cannot_change_them() {
    let mut shell = Shell::serving();
    let operator = shell.url("admin");
    assert_has(&shell.fails(1, &format!("tenant show --url {operator}")), "name the one");
    shell.env.push(("TENON_URL", shell.ok("tenant create shop --extensions 7")));
    let shown = shell.ok("tenant show");
    let rows = shown.lines().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" "));
    let rows: Vec<_> = rows.collect();
    for row in ["extensions 0 7 --extensions", "requests a second - none default", "records 0"] {
        assert!(rows.contains(&row.to_owned()), "{row:?} is not in:\n{shown}");
    }
    shell.fails(1, "tenant update shop --extensions 8");
    shell.fails(1, "tenant show default");
}

#[test]
fn an_empty_url_does_not_fall_back_to_the_default_tenant() {
    let shell = Shell::serving();
    let output = shell.command("put key value").env("TENON_URL", "").output().unwrap();
    assert_eq!((output.status.code(), shell.ok("scan")), (Some(1), String::new()));
}

#[test]
fn a_token_shows_in_no_error_and_no_help() {
    let shell = Shell::serving();
    let real = shell.ok("tenant create shop");
    let url = format!("tenon://shop:hunter2@{}", real.trim().rsplit('@').next().unwrap());
    let help = succeed(shell.command("get --help").env("TENON_URL", &url)).stdout;
    for text in [
        String::from_utf8(help).unwrap(),
        shell.fails(1, &format!("get key --url {url}")),
        shell.fails(1, &format!("get key --url {url}/more")),
        shell.fails(1, &format!("get {url}")),
        shell.fails(2, &format!("get key {url}")),
        shell.fails(2, &url),
    ] {
        assert!(!text.is_empty() && !text.contains("hunter2"), "{text}");
    }
}

#[test]
fn an_extension_is_pushed_listed_called_and_removed() {
    let shell = Shell::serving();
    shell.write("bank.rs", BANK);
    assert_has(&shell.ok("ext push bank.rs"), "transfer(from: &[u8], to: &[u8], amount: u64)");
    assert_eq!(shell.json("ext push bank.rs")["version"], 2);
    shell.ok("ext push bank.rs --name vault");
    assert_eq!(shell.json("ext list")[1]["name"], "vault");

    assert_eq!(shell.ok("call bank.open alice 100") + &shell.ok("call bank.open bob 0"), "");
    assert_eq!(shell.ok("call bank.transfer alice bob 25"), "75\n");
    assert_eq!(shell.fails(1, "call bank.transfer bob alice 26"), "error: insufficient funds\n");
    assert_has(&shell.fails(1, "call bank.transfer bob alice -1"), "amount");

    shell.ok("ext remove bank");
    shell.fails(1, "call bank.balance alice");
    assert_eq!(shell.ok("call vault.balance alice"), "75\n");
}

#[test]
fn results_print_as_themselves_and_a_tenants_messages_cannot_forge_a_line() {
    let shell = Shell::serving();
    shell.write("shapes.rs", SHAPES);
    shell.ok("ext push shapes.rs");
    assert_eq!(shell.ok("call shapes.negate -1.5"), "1.5\n");
    assert_eq!(shell.ok("call shapes.text -- --json"), "--json\n");
    assert_eq!(shell.ok_with("call shapes.bytes", &[b"\xff\n"]), b"\xff\n");
    assert_eq!(shell.ok("call shapes.mixed"), format!("{}\na\\nb\nnull\n[-1,2]\n", u128::MAX));
    assert_eq!(shell.json("call shapes.mixed")[1], "a\nb");

    assert_eq!(shell.fails(1, "call shapes.fail"), "error: \\x1b[2J\\nforged\n");
    shell.ok("call shapes.note");
    assert_has(&shell.ok("ext logs shapes"), "Z note: \\x1b[2J\\nforged\n");
    assert_eq!(shell.json("ext logs shapes")[0]["text"], "\x1b[2J\nforged");
}

#[test]
fn check_gives_the_verdict_of_a_push_with_no_server() {
    let (offline, online) = (Shell::new(), Shell::serving());
    offline.write("bank.rs", BANK);
    assert_has(&offline.ok("ext check bank.rs"), "balance(account: &[u8])");

    let head = "use tenon_sdk::prelude::*;\npub async fn f(_: &Db) {\n";
    for (source, cause) in [
        (format!("{head}    unsafe {{}} // \x1b[2J\n}}").into_bytes(), "bad.rs:3"),
        (format!("{head}    let _: u8 = \"text\";\n}}").into_bytes(), "mismatched types"),
        ([head.as_bytes(), b"\xff"].concat(), "not UTF-8 at line 3"),
        (vec![b' '; (1 << 20) + 1], "over the limit"),
    ] {
        offline.write("bad.rs", &source);
        online.write("bad.rs", &source);
        let verdict = offline.fails(1, "ext check bad.rs");
        assert_has(&verdict, cause);
        assert!(!verdict.contains('\x1b'));
        assert_eq!(online.fails(1, "ext push bad.rs"), verdict);
    }
    assert_has(&offline.fails(1, "ext check absent.rs"), "cannot read absent.rs");

    offline.write("my.bank.rs", BANK);
    assert_has(&offline.fails(1, "ext check my.bank.rs"), "cannot name an extension");
    assert_has(&offline.ok("ext check my.bank.rs --name bank"), "balance(");
}

#[test]
fn bench_reports_a_rate_and_leaves_no_tenant_behind() {
    let shell = Shell::serving();
    let report = shell.json("bench --records 1k --depth 8 --warmup 0s --duration 1s");
    assert!(report["ops_per_sec"].as_f64().unwrap() > 0.0);
    assert_eq!(shell.json("tenant list").as_array().unwrap().len(), 1);
}

#[test]
fn the_demo_tells_its_story_and_leaves_nothing_behind() {
    let shell = Shell::new();
    let story = succeed(shell.command("demo").env("TMPDIR", shell.path(""))).stdout;
    let story = String::from_utf8(story).unwrap();
    for part in ["bank.transfer", "no such account", "peek.rs:4", "operations a second"] {
        assert_has(&story, part);
    }
    assert_eq!(fs::read_dir(shell.path("")).unwrap().count(), 0);
}
