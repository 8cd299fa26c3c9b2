//! Metrics, health checks, the slow-call log and `tenon top`.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::num::NonZeroUsize;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use tempfile::TempDir;
use tenon_client::{ErrorKind, Quota};
use tenon_server::{Config, Durability, Server};

use crate::metrics::{ask, scrape};
use crate::shell::succeed;
use crate::{PATIENCE, Shell, assert_has, connect, crash, find, until, with_chores};

/// A server with metrics. The folder outlasts it.
struct Watched {
    server: Server,
    address: SocketAddr,
    _folder: TempDir,
}

impl Watched {
    fn start(adjust: impl FnOnce(&mut Config)) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut config = Config::new(folder.path().join("data"));
        config.listen.set_port(0);
        (config.metrics, config.workers) = (Some(config.listen), NonZeroUsize::new(2));
        adjust(&mut config);
        let server = Server::start(config).unwrap();
        Self { address: server.metrics_address().unwrap(), server, _folder: folder }
    }

    /// Each series with its value.
    fn scrape(&self) -> BTreeMap<String, f64> {
        scrape(self.address)
    }
}

#[test]
fn metrics_count_each_request_error_and_build_once() {
    let watched = Watched::start(|_| {});
    let client = with_chores(watched.server.default_url());
    assert_eq!(client.push("bad", "bad.rs", "fn").unwrap_err().kind(), ErrorKind::Build);
    let mut pipeline = client.pipeline();
    (0..500).for_each(|number| _ = pipeline.put(number.to_string(), "value"));
    pipeline.run().unwrap().check().unwrap();
    client.call::<()>("chores.fail", ()).unwrap_err();
    client.call::<()>("chores.absent", ()).unwrap_err();
    client.call::<u64>("chores.spin", (30_000_000,)).unwrap();

    let metrics = watched.scrape();
    for (name, expected) in [
        ("requests_total", 503),
        ("request_duration_seconds_count", 503),
        (r#"request_duration_seconds_bucket{le="+Inf"}"#, 503),
        (r#"tenant_requests_total{tenant="default"}"#, 503),
        (r#"errors_total{kind="function"}"#, 1),
        (r#"errors_total{kind="not_found"}"#, 1),
        (r#"errors_total{kind="panic"}"#, 0),
        (r#"builds_total{outcome="accepted"}"#, 1),
        (r#"builds_total{outcome="refused"}"#, 1),
        ("slow_calls_total", 1),
        ("connections", 1),
        ("records", 501),
    ] {
        assert_eq!(metrics.get(name), Some(&f64::from(expected)), "{name} in {metrics:#?}");
    }
    for name in ["memory_resident_bytes", "disk_used_bytes", "request_duration_seconds_sum"] {
        assert!(metrics[name] > 0.0, "{name}");
    }
    assert!(metrics.contains_key(r#"worker_busy_seconds_total{worker="1"}"#));
    assert!(!metrics.contains_key("shared_tier_errors_total"));
}

#[test]
fn uploads_to_the_shared_tier_are_counted() {
    let watched = Watched::start(|config| {
        config.shared_tier = Some(config.data.with_file_name("tier").display().to_string());
    });
    connect(watched.server.default_url()).put("large", vec![7; 3 << 20]).unwrap();
    until(|| watched.scrape()["shared_tier_written_bytes_total"] >= f64::from(3 << 20));
}

#[test]
fn the_page_stays_small_with_many_tenants_and_no_counter_falls() {
    let watched = Watched::start(|config| config.durability = Durability::Off);
    let operator = connect(watched.server.admin_url());
    let tenants: Vec<_> = (0..1000)
        .map(|number| operator.sign_in(&operator.create_tenant(&format!("t{number}")).unwrap()))
        .collect::<Result<_, _>>()
        .unwrap();
    tenants.iter().for_each(|tenant| _ = tenant.put("key", "").unwrap());
    let before = watched.scrape();
    let requests = before.iter().filter(|(name, _)| name.starts_with("tenant_requests_total"));
    assert_eq!(requests.map(|(_, count)| count).sum::<f64>(), 1000.0);
    assert!(before.len() < 800, "{}", before.len());

    (0..900).for_each(|number| operator.delete_tenant(&format!("t{number}")).unwrap());
    let after = watched.scrape();
    for (name, count) in before.iter().filter(|(name, _)| name.contains("_total")) {
        assert!(after.get(name).is_none_or(|later| later >= count), "{name}");
    }
    assert_eq!(after["tenants"], 101.0);
}

#[test]
fn health_checks_are_answered_past_idle_and_malformed_connections() {
    let watched = Watched::start(|_| {});
    let mut idle: Vec<_> = (0..100).map(|_| TcpStream::connect(watched.address).unwrap()).collect();
    idle[99].write_all(b"GET /metrics HTT").unwrap();
    assert_eq!(ask(watched.address, "GET /healthz"), (200, "ok\n".into()));
    until(|| ask(watched.address, "GET /readyz?verbose") == (200, "ready\n".into()));
    assert_eq!(
        ["GET /", "POST /metrics", "\x01"].map(|line| ask(watched.address, line).0),
        [404, 405, 400]
    );
    idle[0].set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(idle[0].read(&mut [0]).unwrap(), 0);

    let Watched { server, address, _folder } = watched;
    let mut config = Config::new(_folder.path().join("second"));
    config.listen.set_port(0);
    config.metrics = Some(address);
    assert_has(&Server::start(config).err().unwrap().to_string(), "--metrics");
    server.stop().unwrap();
}

#[test]
fn readiness_fails_with_the_cause_once_the_store_cannot_write() {
    let mut shell = Shell::new();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    // With the signal ignored, a write past the limit on a file's size fails as on a broken disk.
    let serve = format!(
        "echo $$ > pid; trap '' XFSZ; exec {} serve --listen 127.0.0.1:0 --workers 1 --metrics {address}",
        env!("CARGO_BIN_EXE_tenon")
    );
    shell.start(Command::new("sh").args(["-c", &serve]).current_dir(shell.path("")));
    until(|| ask(address, "GET /readyz").0 == 200);

    let pid = std::fs::read_to_string(shell.path("pid")).unwrap();
    succeed(Command::new("prlimit").args(["--fsize=0", "--pid", pid.trim()]));
    let (status, _) = find(|| {
        Some(ask(address, "GET /readyz")).filter(|(_, cause)| cause.contains("cannot write"))
    });
    assert_eq!((status, ask(address, "GET /healthz").0), (503, 200));
}

#[test]
fn a_slow_call_is_in_the_servers_log_with_its_tenant_and_function() {
    let shell = Shell::new();
    let mut serve = shell.command("serve --listen 127.0.0.1:0 --workers 1");
    let log = std::fs::File::create(shell.path("log")).unwrap();
    let _server = Reaped(serve.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
    let log = || std::fs::read_to_string(shell.path("log")).unwrap();
    until(|| log().contains("ready"));
    let client = with_chores(&shell.url("default"));
    let changes = [(Quota::CallTimeMs, Some(30))].into();
    connect(&shell.url("admin")).update_tenant("default", changes).unwrap();
    client.call::<u64>("chores.spin", (u64::MAX,)).unwrap_err();
    let line = find(|| log().lines().find(|line| line.contains("slow call")).map(str::to_owned));
    ["default", "chores.spin", "cpu_time_us", "limit"]
        .iter()
        .for_each(|part| assert_has(&line, part));
}

#[test]
fn away_from_a_terminal_top_gives_one_reading_with_the_busiest_first() {
    let shell = Shell::serving();
    let url = connect(&shell.url("admin")).create_tenant("shop").unwrap();
    let (shop, is_done) = (with_chores(&url), std::sync::Arc::new(AtomicBool::new(false)));
    let load = thread::spawn({
        let is_done = is_done.clone();
        move || {
            while !is_done.load(Ordering::Relaxed) {
                shop.call::<()>("chores.fail", ()).unwrap_err();
            }
        }
    });
    let is_whole = |it: &serde_json::Value| it["functions"][0]["function"] == "chores.fail";
    let reading = find(|| Some(shell.json("top --interval 200ms")).filter(is_whole));
    until(|| shell.ok("top --interval 200ms").contains("shop/chores.fail"));
    is_done.store(true, Ordering::Relaxed);
    load.join().unwrap();

    assert_eq!(reading["tenants"][0]["name"], "shop");
    for pointer in ["/requests_per_sec", "/errors_per_sec/function", "/p99_us", "/workers_busy/0"] {
        assert!(reading.pointer(pointer).unwrap().as_f64().unwrap() > 0.0, "{pointer}: {reading}");
    }
    assert_has(&shell.fails(1, &format!("top --url {url}")), "only the operator");
}

#[test]
fn on_a_terminal_top_outlasts_a_restart_and_restores_the_screen() {
    let mut shell = Shell::serving();
    let top = format!("stty cols 80 rows 24; {} top --interval 100ms", env!("CARGO_BIN_EXE_tenon"));
    let mut script = Command::new("script");
    script.args(["--quiet", "--return", "--flush", "--command", &top, "screen"]);
    script.current_dir(shell.path("")).env_remove("TENON_URL");
    let mut top = Reaped(script.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap());
    let screen = shell.path("screen");
    let shown =
        || String::from_utf8_lossy(&std::fs::read(&screen).unwrap_or_default()).into_owned();
    until(|| ["Latency", "Workers", "Heap", "default"].iter().all(|it| shown().contains(it)));

    crash(&mut shell);
    shell.ok("tenant create zzzzzzzz");
    until(|| shown().contains("zzzzzzzz"));
    top.0.stdin.as_mut().unwrap().write_all(b"q").unwrap();
    assert!(top.0.wait().unwrap().success());
    assert_has(shown().rsplit("zzzzzzzz").next().unwrap(), "\x1b[?1049l");
}

/// A process that does not outlast a failed test.
struct Reaped(std::process::Child);

impl Drop for Reaped {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
