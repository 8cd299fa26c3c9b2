//! Requests as datagrams, from the real client to a real server.

mod faults;
#[allow(dead_code, reason = "other tests use the rest")]
#[path = "../support/host.rs"]
mod host;
#[allow(dead_code, reason = "other tests use the rest")]
#[path = "../support/raw.rs"]
mod raw;
mod relay;
mod serving;
#[allow(dead_code, reason = "other tests use the rest")]
#[path = "../support/shell.rs"]
mod shell;
mod wire;

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use tenon_client::{Client, Options, Url};
use tenon_protocol::control::DatagramCounts;
use tenon_server::{Config, Server, StartError};

const ANY_PORT: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 0);

const TALLY: &str = r#"use tenon_sdk::prelude::*;

pub async fn add(db: &Db, key: &[u8]) -> Result<i64> {
    let count: i64 = match db.get(Table::DEFAULT, key).await {
        Some(record) => core::str::from_utf8(&record)?.parse()?,
        None => 0,
    };
    db.set(Table::DEFAULT, key, (count + 1).to_string());
    Ok(count + 1)
}

pub async fn await_record(db: &Db, key: &[u8]) {
    if db.get(Table::DEFAULT, key).await.is_none() {
        db.wait();
    }
}
"#;

fn config(folder: &TempDir) -> Config {
    let mut config = Config::new(folder.path());
    (config.listen, config.udp, config.workers) = (ANY_PORT, Some(ANY_PORT), NonZeroUsize::new(2));
    config
}

fn start(config: &Config) -> Server {
    loop {
        match Server::start(config.clone()) {
            // Another test's compiler shares the folder's lock between its fork and its exec.
            Err(StartError::FolderInUse(_)) => std::thread::yield_now(),
            started => return started.unwrap(),
        }
    }
}

fn serve() -> (TempDir, Server) {
    let folder = tempfile::tempdir().unwrap();
    let server = start(&config(&folder));
    (folder, server)
}

fn by_datagram(url: &Url) -> Url {
    Url { is_udp: true, ..url.clone() }
}

async fn connect(url: &Url) -> Client {
    let options = Options { timeout: Duration::from_secs(120), ..Options::default() };
    Client::connect_with(url, options).await.unwrap()
}

/// Those of each worker.
async fn counts(server: &Server) -> Vec<DatagramCounts> {
    let info = connect(server.admin_url()).await.server_info().await.unwrap();
    info.workers.into_iter().map(|worker| worker.datagrams).collect()
}

async fn total(server: &Server, of: fn(&DatagramCounts) -> u64) -> u64 {
    counts(server).await.iter().map(of).sum()
}

async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < Duration::from_secs(120));
    }
}
