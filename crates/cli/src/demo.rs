//! `tenon demo`: the whole story against a real server, with each claim checked as it is made.

use std::fmt::Display;
use std::num::NonZeroUsize;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use indicatif::HumanCount;
use tenon_bench::Interrupt;
use tenon_client::blocking::Client;
use tenon_client::{ErrorKind, Table, Url, Value};
use tenon_server::{Config, Server};

use crate::ext::Source;
use crate::output::{self, escape};

const BANK: &str = include_str!("../extensions/bank.rs");

/// Where `bank` keeps its accounts.
const BALANCES: Table = Table::new(1);

const PEEK: &str = "use tenon_sdk::prelude::*;

pub async fn peek(_db: &Db, address: usize) -> u64 {
    unsafe { *(address as *const u64) }
}
";

pub fn run() -> Result<()> {
    // Ctrl-C becomes an error at the next heading, so that the folder is removed.
    let mut story = Story { interrupt: Interrupt::watch()?, chapter: 0 };

    story.heading("Start a server, and make two tenants")?;
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    let mut config = Config::new(folder.path().join("data"));
    config.listen = ([127, 0, 0, 1], 0).into();
    config.workers = Some(NonZeroUsize::MIN);
    let server = Server::start(config)?;
    say(format_args!("one worker listens on {}", server.address()))?;
    let connect = |url: &Url| Client::connect_with(url, Default::default());
    let operator = connect(server.admin_url())?;
    let shop = connect(&operator.create_tenant("shop")?)?;
    let rival = connect(&operator.create_tenant("rival")?)?;
    say("shop and rival have each signed in with their own token")?;

    story.heading("shop pushes bank.rs as source, and the server builds it")?;
    push_bank(&shop)?;

    story.heading("shop calls it over the network")?;
    expect(&shop, "bank.open alice 100", Ok(Value::Unit))?;
    expect(&shop, "bank.open bob 50", Ok(Value::Unit))?;
    expect(&shop, "bank.transfer alice bob 25", Ok(Value::UInt(75)))?;
    expect(&shop, "bank.balance bob", Ok(Value::UInt(75)))?;

    story.heading("A transfer that fails after taking the money is undone")?;
    expect(&shop, "bank.transfer alice nobody 60", Err(ErrorKind::Function))?;
    expect(&shop, "bank.balance alice", Ok(Value::UInt(75)))?;
    expect(&shop, "bank.total alice bob", Ok(Value::UInt(150)))?;

    story.heading("rival pushes unsafe code, to read the server's memory, and is refused")?;
    push_unsafe(&rival)?;

    story.heading("rival is blind to shop")?;
    expect(&rival, "bank.balance alice", Err(ErrorKind::NotFound))?;
    compare_views(&shop, &rival)?;

    story.heading("Throughput of one worker: 95% reads, 100,000 records, every reply checked")?;
    say("durability is sync, the default: a reply waits until what it shows is on disk")?;
    measure(server.admin_url(), "plain", "gets and puts")?;
    measure(server.admin_url(), "call", "calls to an extension")?;
    if cfg!(debug_assertions) {
        say("this is a debug build; one made with --release is many times faster")?;
    }
    Ok(server.stop()?)
}

struct Story {
    interrupt: Interrupt,
    chapter: u32,
}

impl Story {
    fn heading(&mut self, title: &str) -> Result<()> {
        self.interrupt.check()?;
        self.chapter += 1;
        let gap = if self.chapter == 1 { "" } else { "\n" };
        output::print(format_args!("{gap}{}. {title}", self.chapter))
    }
}

fn say(line: impl Display) -> Result<()> {
    output::print(format_args!("    {line}"))
}

fn push_bank(shop: &Client) -> Result<()> {
    let started = Instant::now();
    let bank = Source { file_name: "bank.rs".into(), text: BANK.into() }.push(shop, "bank")?;
    for function in &bank.functions {
        say(format_args!("bank.{}{}", function.name, function.signature))?;
    }
    say(format_args!("callable after {:.2} s", started.elapsed().as_secs_f64()))
}

/// Makes a call, shows its outcome, and fails unless that is the expected one.
fn expect(client: &Client, call: &str, expected: Result<Value, ErrorKind>) -> Result<()> {
    let words: Vec<_> = call.split(' ').collect();
    let outcome = client.call::<Value>(words[0], &words[1..]);
    let shown = match &outcome {
        Ok(Value::Unit) => "done".to_owned(),
        Ok(Value::UInt(number)) => number.to_string(),
        Ok(other) => format!("{other:?}"),
        Err(error) => format!("error: {error}"),
    };
    say(format_args!("{call:<30} -> {shown}"))?;
    ensure!(outcome.map_err(|error| error.kind()) == expected, "{call} should give {expected:?}");
    Ok(())
}

fn push_unsafe(rival: &Client) -> Result<()> {
    let refusal = match rival.push("peek", "peek.rs", PEEK) {
        Err(error) if error.kind() == ErrorKind::Build => error,
        other => bail!("peek.rs should be refused, but its push gave {other:?}"),
    };
    ensure!(rival.list_extensions()?.is_empty(), "a refused push left an extension behind");
    output::print(escape::block(refusal.message()))
}

fn compare_views(shop: &Client, rival: &Client) -> Result<()> {
    for (name, client, expected) in [("shop", shop, &["alice", "bob"][..]), ("rival", rival, &[])] {
        let keys = client.table(BALANCES).scan_keys().map(|key| Ok(escape::field(&key?)));
        let mut keys = keys.collect::<Result<Vec<_>>>()?;
        keys.sort();
        say(format_args!("{:<30} -> {keys:?}", format!("{name} scans table 1")))?;
        ensure!(keys == expected, "{name} should see {expected:?}");
    }
    Ok(())
}

fn measure(operator: &Url, via: &str, label: &str) -> Result<()> {
    let flags = format!("bench --workload b --via {via} --records 100k --duration 1s --quiet");
    let options = tenon_bench::Options::try_parse_from(flags.split(' '))?;
    let report = tenon_bench::run(&options, Some(operator))?;
    let rate = HumanCount(report.ops_per_sec as u64);
    say(format_args!("{label:<30} -> {rate} operations a second"))
}
