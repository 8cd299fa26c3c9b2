//! What the Redis door promises beyond Redis's replies, against the real binary.

#[allow(dead_code, reason = "other tests use the rest")]
#[path = "../support/shell.rs"]
mod shell;

mod functions;
mod line;
mod order;
mod tenants;

use std::time::{Duration, Instant};

use line::Line;
use shell::Shell;
use tenon_client::blocking::Client;

struct Served {
    shell: Shell,
    door: String,
}

impl Served {
    fn new(flags: &str) -> Self {
        let mut served = Self { shell: Shell::new(), door: String::new() };
        served.start(flags);
        served
    }

    fn start(&mut self, flags: &str) {
        let line = format!("serve --listen 127.0.0.1:0 --resp 127.0.0.1:0 --workers 2 {flags}");
        let ready = self.shell.start(&mut self.shell.command(&line));
        self.door = ready.split_once("resp on ").unwrap().1.trim().into();
    }

    fn line(&self) -> Line {
        Line::sign_in(&self.door, &self.shell.url("default"))
    }

    fn tenant(&self, arguments: &str) -> Line {
        let url = self.shell.ok(&format!("tenant create {arguments}"));
        Line::sign_in(&self.door, &url.parse().unwrap())
    }

    fn client(&self) -> Client {
        Client::connect(&self.shell.url("default")).unwrap()
    }
}

#[track_caller]
fn until(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(120), "it never happened");
    }
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in: {text}");
}

/// Stores `count` records, whose keys are `k0` and on.
fn fill(line: &mut Line, count: usize, value: &str) {
    for start in (0..count).step_by(500) {
        let keys: Vec<_> = (start..count.min(start + 500)).map(|key| format!("k{key}")).collect();
        let pairs = keys.iter().flat_map(|key| [key, value]);
        assert_eq!(line.ask_words(&Vec::from_iter(["MSET"].into_iter().chain(pairs))), "+OK");
    }
}
