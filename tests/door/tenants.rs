//! A connection sees its own tenant, all of it, and no other.

use std::io::Write;

use crate::{Line, Served, assert_has, fill, until};

#[test]
fn nothing_is_answered_before_a_right_token() {
    let served = Served::new("");
    let (mut line, token) = (Line::connect(&served.door), served.shell.url("default").token.0);
    let (noauth, wrong) = (
        "-NOAUTH Authentication required.",
        "-WRONGPASS invalid username-password pair or user is disabled.",
    );
    line.check(
        "GET a;INFO;MULTI;AUTH x;AUTH shop x",
        &[noauth, noauth, noauth, wrong, wrong].join("; "),
    );
    assert_has(&line.ask("HELLO 3"), "-NOAUTH");
    assert_has(
        &line.ask(&format!("AUTH admin {}", served.shell.url("admin").token.0)),
        "-WRONGPASS",
    );
    let large = "v".repeat(30_000);
    line.check(
        &format!("AUTH {token};SET a {large};AUTH x;STRLEN a"),
        &format!("+OK; +OK; {wrong}; :30000"),
    );
    line.check("RESET;STRLEN a", &format!("+RESET; {noauth}"));
    assert_has(
        &line.ask(&format!("HELLO 3 AUTH default {token};GET b")),
        "role master modules []]; _",
    );

    let mut stranger = Line::connect(&served.door);
    stranger.0.get_mut().write_all(b"*2\r\n$4\r\nAUTH\r\n$5000\r\n").unwrap();
    assert_has(&stranger.reply(), "over the limit of 4096 bytes before AUTH");
    assert_eq!(stranger.reply(), "EOF");
}

#[test]
fn keys_counts_clients_and_flushes_are_the_tenants_own() {
    let served = Served::new("");
    let (mut own, mut other) = (served.line(), served.tenant("shop"));
    own.check("MSET a 1 b 2;CLIENT SETNAME mine;SELECT 7;SET c 3", "+OK; +OK; +OK; +OK");
    other.check("GET a;KEYS *;DBSIZE;SCAN 0;SET a 9", "$-1; []; :0; [0 []]; +OK");
    let (clients, info) = (other.ask("CLIENT LIST"), other.ask("INFO"));
    assert!(clients.lines().count() == 1 && !clients.contains("mine"), "{clients}");
    ["loading:0\r\n", "connected_clients:1\r\n", "# Keyspace\r\ndb0:keys=1\r\n"]
        .iter()
        .for_each(|it| assert_has(&info, it));
    assert!(!info.contains("db7"));
    other.check("FLUSHALL;DBSIZE", "+OK; :0");
    assert_eq!(served.shell.ok("get c --table 7").trim(), "3");
    own.check("KEYS *;FLUSHDB;DBSIZE;SELECT 0;DBSIZE;GET a", "[c]; +OK; :0; +OK; :2; 1");

    other.check(&format!("AUTH {};GET b", served.shell.url("default").token.0), "+OK; 2");
    assert_eq!(own.ask("CLIENT LIST").lines().count(), 2);
    drop(other);
    until(|| own.ask("CLIENT LIST").lines().count() == 1);
}

#[test]
fn a_large_table_is_counted_listed_and_flushed_though_it_is_cold() {
    let mut served = Served::new("--memory 48MiB");
    let mut line = served.line();
    fill(&mut line, 30_000, &"v".repeat(1000));
    line.check("SELECT 1;SET kept 1;DBSIZE;SET brief 1 PX 1", "+OK; +OK; :1; +OK");
    until(|| line.ask("DBSIZE") == ":1");
    line.check("SELECT 0;DBSIZE;KEYS k2999[9];STRLEN k0", "+OK; :30000; [k29999]; :1000");
    line.check(
        "MULTI;DEL k1;APPEND k2 x;DBSIZE;EXEC",
        "+OK; +QUEUED; +QUEUED; +QUEUED; [:1 :1001 :29999]",
    );
    line.check("FLUSHDB;SET k5 new", "+OK; +OK");
    served.shell.stop("KILL");
    served.start("");
    served.line().check("KEYS *;GET k5;SELECT 1;KEYS *", "[k5]; new; +OK; [kept]");
}

#[test]
fn a_flush_ends_though_its_client_has_gone() {
    let served = Served::new("--durability off");
    let mut line = served.line();
    fill(&mut line, 100_000, "");
    line.send("FLUSHALL");
    drop(line);
    let mut line = served.line();
    until(|| match &*line.ask("EXISTS k1 k20000 k50000 k99999") {
        ":4" => false,
        count => count == ":0" || panic!("{count} are left"),
    });
    line.check("SET a 1;DBSIZE", "+OK; :1");
}

#[test]
fn quotas_and_suspension_hold_at_the_door() {
    let served = Served::new("");
    let (mut small, mut slow) =
        (served.tenant("small --quota 10KiB"), served.tenant("slow --rate 1"));
    let value = "v".repeat(20_000);
    assert_has(&small.ask(&format!("SET a {value}")), "-LIMIT the tenant would pass its quota");
    assert_has(&small.ask(&format!("MULTI;SET b 1;SET a {value};EXEC")), "+QUEUED; -LIMIT");
    small.check("EXISTS a b", ":0");
    let replies = slow.ask(&("GET a;".repeat(50) + "SELECT 1"));
    assert!(replies.contains("-LIMIT") && replies.ends_with("+OK"), "{replies}");

    served.shell.ok("tenant suspend small");
    assert_has(&small.reply(), "-SUSPENDED");
    assert_eq!(small.reply(), "EOF");
}

#[test]
fn the_door_is_not_opened_to_the_network_without_tls() {
    let shell = crate::Shell::new();
    assert_has(&shell.fails(2, "serve --listen 127.0.0.1:0 --resp 0.0.0.0:0"), "without TLS");
}

#[test]
fn a_stranger_is_asked_to_sign_in_first_and_a_bad_name_signs_nobody_in() {
    let served = Served::new("");
    let (mut line, refusal) = (Line::connect(&served.door), "NOAUTH Authentication required.");
    let hello =
        format!("HELLO 3 AUTH default {} SETNAME 'a b'", served.shell.url("default").token.0);
    assert_has(&line.ask(&hello), "-ERR Client names cannot contain");
    line.check("NOSUCH;GET;GET key", &vec![format!("-{refusal}"); 3].join("; "));
    line.check("EXEC", &format!("-EXECABORT Transaction discarded because of: {refusal}"));
}

#[test]
fn cold_records_are_counted_and_deleted_without_being_read() {
    let served = Served::new("--memory 64MiB");
    let (mut line, value) = (served.line(), "v".repeat(1 << 20));
    let keys: Vec<_> = (0..200).map(|key| format!("k{key}")).collect();
    keys.iter()
        .for_each(|key| assert_eq!(line.ask_words(&["SET", key, &value, "EX", "9000"]), "+OK"));
    line.check(
        &format!("DBSIZE;EXISTS {0};DEL {0};EXISTS k0", keys.join(" ")),
        ":200; :200; :200; :0",
    );
}

#[test]
fn a_tenant_that_holds_up_its_own_writers_keeps_no_others_expired_records() {
    let served = Served::new("--durability off");
    let (mut greedy, mut other, value) = (served.line(), served.tenant("shop"), "v".repeat(100));
    fill(&mut greedy, 20_000, &value);
    fill(&mut other, 20_000, &value);
    greedy.check("SET brief 1 PX 1", "+OK");
    greedy.ask(&format!("MULTI{}", ";KEYS none".repeat(100_000)));
    greedy.send("EXEC");
    let mut second = served.line();
    other.check("SET brief 1 PX 1", "+OK");
    until(|| second.ask("DBSIZE") != ":0" && other.ask("DBSIZE") == ":20000");
}

#[test]
fn signing_in_as_another_tenant_ends_the_watches() {
    let served = Served::new("");
    let (mut line, shop) = (served.line(), served.shell.ok("tenant create shop"));
    let token = shop.parse::<tenon_client::Url>().unwrap().token.0;
    line.check(&format!("WATCH a;AUTH shop {token}"), "+OK; +OK");
    served.line().check("SET a 1", "+OK");
    line.check("MULTI;EXEC", "+OK; []");
}
