//! `redis-cli` and `redis-benchmark`.

use std::collections::BTreeSet;
use std::fs::File;
use std::process::Command;

use crate::shell::{Shell, succeed};
use crate::{BANK, Door, installed};

impl Door {
    fn tool(&self, name: &str) -> Command {
        let mut command = installed(&format!("bin/{name}"));
        command.args(["-h", "127.0.0.1", "-p", &self.port]).current_dir(self.shell.path(""));
        command
    }

    /// Runs `redis-cli` with the words of `line` and this input, and returns what it prints.
    #[track_caller]
    fn cli_with(&self, line: &str, input: &str) -> String {
        self.shell.write("input", input);
        let mut command = self.tool("redis-cli");
        command.args(line.split_whitespace()).env("REDISCLI_AUTH", &self.password);
        printed(command.stdin(File::open(self.shell.path("input")).unwrap()))
    }

    #[track_caller]
    fn cli(&self, line: &str) -> String {
        self.cli_with(line, "")
    }
}

/// The output of a command that succeeds with no warning.
#[track_caller]
fn printed(command: &mut Command) -> String {
    let output = succeed(command);
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "needs scripts/install-peers --clients"]
fn redis_cli_runs_a_session_in_either_protocol() {
    let door = Door::open();
    let (commands, replies): (Vec<_>, Vec<_>) = [
        ("SET greeting \"a\\x00b\" EX 3600", "OK"),
        ("GET greeting", "\"a\\x00b\""),
        ("PERSIST greeting", "(integer) 1"),
        ("INCR greeting", "(error) ERR value is not an integer or out of range"),
        ("WATCH greeting", "OK"),
        ("MULTI", "OK"),
        ("DEL greeting", "QUEUED"),
        ("GET greeting", "QUEUED"),
        ("EXEC", "1) (integer) 1\n2) (nil)"),
    ]
    .into_iter()
    .unzip();
    for flags in ["--no-raw", "--no-raw -3"] {
        assert_eq!(door.cli_with(flags, &commands.join("\n")), replies.join("\n") + "\n");
    }
    assert!(door.cli("-3 --no-raw HELLO").contains("\"proto\" => (integer) 3"));
}

#[test]
#[ignore = "needs scripts/install-peers --clients"]
fn redis_cli_loads_a_file_and_calls_its_functions() {
    let door = Door::open();
    assert_eq!(door.cli_with("-x FUNCTION LOAD", BANK), "bank\n");
    assert_eq!(door.cli("FCALL bank.open 1 alice 100"), "OK\n");
    assert_eq!(door.cli("FCALL bank.open 1 bob 0"), "OK\n");
    assert_eq!(door.cli("FCALL bank.transfer 2 alice bob 25"), "75\n");
    assert_eq!(door.shell.ok("call bank.balance bob"), "25\n");
}

#[test]
#[ignore = "needs scripts/install-peers --clients"]
fn redis_cli_pipes_records_in_and_scans_them() {
    let door = Door::open();
    let keys: BTreeSet<_> = (0..20_000).map(|n| format!("user:{n}")).collect();
    let input: String = keys.iter().map(|key| format!("SET {key} x\r\n")).collect();
    let said = door.cli_with("--pipe", &input);
    assert!(said.ends_with("errors: 0, replies: 20000\n"), "{said}");
    assert!(door.cli("--scan").lines().map(String::from).collect::<BTreeSet<_>>() == keys);
    assert_eq!(door.cli("--scan --pattern user:77"), "user:77\n");
    assert!(door.cli("--bigkeys").contains("20000 strings with 20000 bytes"));
}

#[test]
#[ignore = "needs scripts/install-peers --clients"]
fn redis_cli_signs_in_as_a_tenant_and_picks_a_table() {
    let door = Door::open();
    let shop: tenon_client::Url = door.shell.ok("tenant create shop").parse().unwrap();
    let url = format!("redis://shop:{}@127.0.0.1:{}/3", shop.token.0, door.port);
    assert_eq!(door.cli(&format!("--no-auth-warning -u {url} SET key value")), "OK\n");
    assert_eq!(door.shell.ok(&format!("get key --table 3 --url {shop}")), "value");
    assert_eq!(door.cli("-n 3 EXISTS key"), "0\n");
}

#[test]
#[ignore = "needs scripts/install-peers --clients"]
fn redis_cli_speaks_tls() {
    let (shell, made) = (Shell::new(), rcgen::generate_simple_self_signed(["127.0.0.1".into()]));
    let rcgen::CertifiedKey { cert, signing_key } = made.unwrap();
    shell.write("cert.pem", cert.pem());
    shell.write("key.pem", signing_key.serialize_pem());
    let door = Door::open_in(shell, "--tls-cert cert.pem --tls-key key.pem");
    let large = "0123456".repeat(100_000);
    assert_eq!(door.cli_with("--tls --cacert cert.pem -x SET large", &large), "OK\n");
    assert!(door.cli("--tls --cacert cert.pem GET large") == large + "\n");
}

#[test]
#[ignore = "needs scripts/install-peers --clients"]
fn redis_benchmark_runs_its_tests_of_strings() {
    let door = Door::open();
    for flags in ["-n 2000", "-n 2000 -P 20 -c 4"] {
        let mut command = door.tool("redis-benchmark");
        command.args(["-a", &door.password, "--csv", "-t", "ping,set,get,incr,mset"]);
        let table = printed(command.args(flags.split(' ')));
        let names: Vec<_> = table.lines().filter_map(|row| row.split('"').nth(1)).collect();
        let all = ["test", "PING_INLINE", "PING_MBULK", "SET", "GET", "INCR", "MSET (10 keys)"];
        assert_eq!(names, all);
    }
    // It may send more than it waits for.
    let count: u32 = door.cli("GET counter:__rand_int__").trim().parse().unwrap();
    assert!(count >= 4000, "{count}");
}
