//! What an operator does in an incident and before an upgrade, and what they watch.

#[path = "../support/metrics.rs"]
mod metrics;
#[allow(dead_code, reason = "other tests use the rest")]
#[path = "../support/shell.rs"]
mod shell;

mod incidents;
mod logging;
mod watching;

use std::time::{Duration, Instant};

use shell::Shell;
use tenon_client::blocking::Client;
use tenon_client::{Options, Url};

const CHORES: &str = include_str!("../fixtures/chores.rs");

const PATIENCE: Duration = Duration::from_secs(120);

fn options() -> Options {
    Options { timeout: PATIENCE, ..Options::default() }
}

#[track_caller]
fn connect(url: &Url) -> Client {
    Client::connect_with(url, options()).unwrap()
}

/// A client of a tenant that has the extension `chores`.
fn with_chores(url: &Url) -> Client {
    let client = connect(url);
    client.push("chores", "chores.rs", CHORES).unwrap();
    client
}

/// Kills the server, and starts another at the same address.
fn crash(shell: &mut Shell) {
    let address = shell.url("admin").address;
    shell.stop("KILL");
    shell.start(&mut shell.command(&format!("serve --listen {address} --workers 1")));
}

/// Looks until there is something to find.
#[track_caller]
fn find<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "it never happened");
        std::thread::park_timeout(Duration::from_millis(10));
    }
}

#[track_caller]
fn until(mut holds: impl FnMut() -> bool) {
    find(|| holds().then_some(()));
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in: {text}");
}
