//! Stock Redis clients at the door, each given only the address and the password.
//!
//! The folders beside this file hold a small application for each language's client.
//! `scripts/install-peers --clients` installs what they need.

mod cli;
mod redis_rs;
#[path = "../support/shell.rs"]
#[allow(dead_code, reason = "the command line's own tests use the rest")]
mod shell;

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::shell::{Shell, succeed};

const BANK: &str = concat!("#!rust name=bank\n", include_str!("../../extensions/bank.rs"));

/// A server with its door open.
struct Door {
    shell: Shell,
    port: String,
    password: String,
}

impl Door {
    fn open() -> Self {
        Self::open_in(Shell::new(), "")
    }

    fn open_in(mut shell: Shell, flags: &str) -> Self {
        let ready = shell.serve(&format!("--resp 127.0.0.1:0 {flags}"));
        let (_, port) = ready.split_once("resp on 127.0.0.1:").expect(&ready);
        let port = port.chars().take_while(char::is_ascii_digit).collect();
        Self { port, password: shell.url("default").token.0, shell }
    }
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A program in `target/clients`, which is ended if it hangs.
fn installed(program: &str) -> Command {
    let mut command = Command::new("timeout");
    command.arg("180").arg(in_repository("target/clients").join(program));
    command
}

/// Runs an application, which checks each reply itself.
fn assert_runs(application: &mut Command) {
    let door = Door::open();
    let output = succeed(application.args([&door.port, &door.password, BANK]));
    // A client complains on standard error of what it can do without.
    let [stdout, stderr] = [output.stdout, output.stderr].map(String::from_utf8);
    assert_eq!((stdout.unwrap().as_str(), stderr.unwrap().as_str()), ("done\n", ""));
}

#[test]
#[ignore = "needs scripts/install-peers --clients"]
fn an_application_on_redis_py_runs() {
    let application = in_repository("tests/door_clients/python/app.py");
    assert_runs(installed("python/bin/python").arg(application));
}

#[test]
#[ignore = "needs scripts/install-peers --clients"]
fn an_application_on_ioredis_runs() {
    let modules = in_repository("target/clients/node/node_modules");
    let application = in_repository("tests/door_clients/node/app.js");
    assert_runs(installed("bin/node").arg(application).env("NODE_PATH", modules));
}

#[test]
#[ignore = "needs scripts/install-peers --clients"]
fn an_application_on_go_redis_runs() {
    assert_runs(&mut installed("bin/go-redis"));
}
