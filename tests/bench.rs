//! The load generator against real servers: every workload runs, nothing is left behind, and a
//! server that answers wrongly or not at all is caught. Nothing here asserts on speed.

#[path = "../benches/compare/process.rs"]
#[expect(dead_code, reason = "the benchmark uses the rest")]
mod process;
#[path = "../benches/compare/valkey.rs"]
mod valkey;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::thread;

use clap::Parser;
use tenon_bench::{Bench, Options, Report};
use tenon_client::blocking::Client;
use tenon_protocol::Url;
use tenon_server::{Config, Server};

const WORKLOADS: [&str; 21] = [
    "--workload a --via plain",
    "--workload a --via call",
    "--workload b --via plain --distribution uniform",
    "--workload b --via call",
    "--workload c --via plain",
    "--workload c --via call",
    "--workload f --via plain",
    "--workload f --via call",
    "--workload incr",
    "--workload mget --list-keys 10",
    "--workload aggregate --via plain",
    "--workload aggregate --via call",
    "--workload aggregate --via call --list-keys 33 --key-size 16 --value-size 8",
    "--workload mixed --via call --list-keys 16",
    "--workload ratelimit --via call",
    "--workload queue --via call",
    "--workload leaderboard --via call",
    "--workload overwrite",
    "--workload insert",
    "--workload churn",
    "--workload expire --ttl 1ms",
];

/// Those with no twin in Lua.
const TENON_WORKLOADS: [&str; 8] = [
    "--workload tao --via plain",
    "--workload tao --via call",
    "--workload tao --via combined",
    "--workload tree --via plain --tree-depth 5",
    "--workload tree --via plain --tree-depth 1",
    "--workload tree --via call --tree-depth 5",
    "--workload aggregate --via plain --order 9",
    "--workload aggregate --via call --order 9",
];

/// A short run, in which later flags win. A busy machine must not pass for a stalled server.
fn options(flags: &str) -> Options {
    let short = "bench --quiet --records 500 --connections 2 --depth 8 --warmup 0s --duration 100ms \
                 --stall-timeout 2m";
    #[derive(Parser)]
    #[command(args_override_self = true)]
    struct Flags {
        #[command(flatten)]
        options: Options,
    }
    Flags::parse_from(short.split_whitespace().chain(flags.split_whitespace())).options
}

/// Runs until some operation has finished in the measured time, which a busy machine may delay.
fn run(flags: &str, operator: Option<&Url>) -> Report {
    let attempt = || {
        let bench = Bench::load(&options(flags), operator)?;
        let mut reports = (0..100).map(|_| bench.measure());
        let report = reports.find(|report| !matches!(report, Ok(Report { operations: 0, .. })));
        let report = report.expect("no operation finished")?;
        bench.clean_up().map(|()| report)
    };
    attempt().unwrap_or_else(|error| panic!("{flags}: {error:#}"))
}

struct Tenon {
    url: Url,
    operator: Client,
    server: Server,
    _dir: tempfile::TempDir,
}

impl Tenon {
    fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut config = Config::new(dir.path());
        (config.listen, config.workers) = ("127.0.0.1:0".parse().unwrap(), 2.try_into().ok());
        config.resp = Some(config.listen);
        let server = Server::start(config).unwrap();
        let url = server.admin_url().clone();
        let operator = Client::connect(&url.to_string()).unwrap();
        Self { url, operator, server, _dir: dir }
    }

    fn tenants(&self) -> Vec<String> {
        self.operator.list_tenants().unwrap().into_iter().map(|tenant| tenant.name).collect()
    }

    fn runs_and_cleans_up(&self, flags: &str) -> Report {
        let report = run(flags, Some(&self.url));
        assert_eq!(self.tenants(), ["default"], "{flags}");
        report
    }
}

#[test]
fn every_workload_runs_and_removes_its_tenants() {
    let tenon = Tenon::start();
    for flags in WORKLOADS.iter().chain(&TENON_WORKLOADS) {
        tenon.runs_and_cleans_up(&format!("{flags} --tenants 3"));
        tenon.runs_and_cleans_up(&format!("{flags} --tenants 3 --client"));
    }
}

#[test]
fn every_workload_that_valkey_takes_runs_through_the_door() {
    let tenon = Tenon::start();
    let door = tenon.server.resp_address().unwrap();
    for flags in WORKLOADS {
        let report = tenon.runs_and_cleans_up(&format!("{flags} --tenants 2 --door {door}"));
        assert!(report.to_string().contains("through the Redis door"), "{report}");
    }
    let elsewhere = failure(&format!("--door {door}"), Some(&Tenon::start().url));
    assert!(elsewhere.contains("--door must be the --resp address"), "{elsewhere}");
}

#[test]
fn every_shape_of_load_runs() {
    let tenon = Tenon::start();
    for flags in [
        "--connections 1 --depth 1 --records 1",
        "--connections 5 --tenants 2 --threads 2",
        "--connections 1 --tenants 150 --via call",
        "--workload f --records 4 --value-size 1MiB",
        "--workload a --key-size 8 --value-size 8",
        "--workload tao --records 1",
        "--workload queue --via call --records 1",
        "--workload leaderboard --via call --records 3",
        "--client --threads 2",
        "--tenants 9 --tenant-per-batch",
    ] {
        tenon.runs_and_cleans_up(flags);
    }
}

#[test]
fn tenants_that_are_given_keep_their_own_extension_and_stay() {
    let tenon = Tenon::start();
    let url = tenon.operator.create_tenant("shop").unwrap();
    let shop = tenon.operator.sign_in(&url).unwrap();
    shop.push("kv", "own.rs", include_str!("../extensions/kv.rs")).unwrap();
    let bench = Bench::load_into(&options("--via call"), &[url]).unwrap();
    bench.measure().unwrap();
    bench.clean_up().unwrap();
    assert_eq!(shop.list_extensions().unwrap()[0].version, 1);
    assert_eq!(shop.tenant_info("shop").unwrap().records, 500);
}

#[test]
fn an_open_loop_keeps_to_its_rate_and_the_report_says_what_ran() {
    let report = Tenon::start().runs_and_cleans_up("--rate 1k");
    assert!(report.operations <= 100, "{report}");
    assert!(report.to_string().contains("open loop at 1,000/s"), "{report}");
    let json = serde_json::to_value(&report).unwrap();
    assert_eq!(json["ops_per_sec"], report.operations as f64 / 0.1);
    assert!(json["latency_us"]["p50"].as_f64().unwrap() > 0.0);
    assert_eq!(json["settings"]["workload"], "b");
}

/// Listens on a free port, and gives each connection a thread that runs `serve`.
fn listen(serve: impl Fn(TcpStream) + Clone + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for (stream, serve) in listener.incoming().zip(std::iter::repeat(serve)) {
            thread::spawn(move || serve(stream.unwrap()));
        }
    });
    address
}

/// Copies a stream. With `damage`, it flips a bit in each piece so long that it must be a value.
fn copy(mut from: &TcpStream, mut to: &TcpStream, damage: bool) {
    let mut buffer = [0; 16 << 10];
    while let Ok(len @ 1..) = from.read(&mut buffer) {
        buffer[len / 2] ^= u8::from(damage && len > 2000);
        if to.write_all(&buffer[..len]).is_err() {
            return;
        }
    }
}

fn failure(flags: &str, operator: Option<&Url>) -> String {
    format!("{:#}", tenon_bench::run(&options(flags), operator).unwrap_err())
}

#[test]
fn one_wrong_bit_fails_the_run_and_the_tenant_is_still_removed() {
    let tenon = Tenon::start();
    let server = tenon.url.address.clone();
    let address = listen(move |client| {
        let server = TcpStream::connect(&server).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| copy(&client, &server, false));
            copy(&server, &client, true);
        });
    });
    let proxy = Url { address, ..tenon.url.clone() };
    for via in ["--via plain", "--via call", "--client"] {
        let flags = format!("{via} --records 1 --value-size 4k --depth 1 --duration 2m");
        let failure = failure(&flags, Some(&proxy));
        assert!(failure.contains("wrong reply: the value of record 0 is damaged"), "{failure}");
        assert_eq!(tenon.tenants(), ["default"]);
    }
}

#[test]
fn an_echo_server_can_be_driven() {
    let address = listen(|stream| copy(&stream, &stream, false));
    assert!(run(&format!("--echo {address}"), None).to_string().contains("keys echoed"));
}

#[test]
fn a_server_that_stalls_or_hangs_up_fails_the_run() {
    let silent = listen(|mut stream| drop(std::io::copy(&mut stream, &mut std::io::sink())));
    let stalled = failure(&format!("--echo {silent} --stall-timeout 1s"), None);
    assert!(stalled.contains("the server stalled"), "{stalled}");
    let lost = failure(&format!("--echo {} --duration 2m", listen(drop)), None);
    assert!(lost.contains("the connection"), "{lost}");
}

#[test]
fn a_tenants_url_is_refused() {
    let tenon = Tenon::start();
    let tenant = tenon.operator.create_tenant("shop").unwrap();
    assert!(failure("", Some(&tenant)).contains("admin.url"));
}

#[test]
fn ctrl_c_removes_the_tenants() {
    let tenon = Tenon::start();
    let mut bench = Command::new(env!("CARGO_BIN_EXE_tenon"))
        .args("bench --records 100 --tenants 3 --duration 2m --stall-timeout 2m".split(' '))
        .env("TENON_URL", tenon.url.to_string())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut progress = BufReader::new(bench.stderr.take().unwrap()).lines().map(Result::unwrap);
    let running = progress.any(|line| line == "running");
    let tenants = tenon.tenants().len();
    Command::new("sh").args(["-c", &format!("kill -INT {}", bench.id())]).status().unwrap();
    let said: String = progress.collect();
    assert_eq!((bench.wait().unwrap().code(), running, tenants), (Some(1), true, 4), "{said}");
    assert!(said.contains("interrupted"), "{said}");
    assert_eq!(tenon.tenants(), ["default"]);
}

#[test]
#[ignore = "needs valkey-server on PATH or in VALKEY_SERVER"]
fn every_workload_runs_on_valkey_and_removes_only_its_own_keys() {
    valkey::version().unwrap();
    let (_process, address) = valkey::start("").unwrap();
    let mut stream = BufReader::new(TcpStream::connect(&address).unwrap());
    let mut ask = |command: &str| {
        write!(stream.get_mut(), "{command}\r\n").unwrap();
        stream.by_ref().lines().next().unwrap().unwrap()
    };
    assert_eq!(ask("SET mine precious"), "+OK");
    for flags in WORKLOADS {
        // Counted first, since the last workload's keys go by themselves.
        assert_eq!(ask("DBSIZE"), ":1", "before {flags}");
        run(&format!("{flags} --tenants 3 --resp {address}"), None);
    }
    assert_eq!(ask("STRLEN mine"), ":8");

    assert_eq!(ask("CONFIG SET requirepass secret"), "+OK");
    assert!(failure(&format!("--resp {address}"), None).contains("NOAUTH"));
    run(&format!("--resp {address} --resp-auth default:secret"), None);

    assert_eq!(ask("CONFIG SET maxmemory 1gb maxmemory-policy allkeys-lru"), "+OK");
    assert!(failure(&format!("--resp {address} --resp-auth secret"), None).contains("evicts"));
}

#[test]
fn every_plain_workload_runs_on_an_embedded_store_and_keys_may_be_one_byte() {
    let plain = WORKLOADS.iter().filter(|flags| !flags.contains("--via call"));
    for flags in plain.chain(&["--workload a --key-size 1 --records 16"]) {
        assert!(run(&format!("--embedded --tenants 2 --threads 2 {flags}"), None).operations > 0);
    }
}
