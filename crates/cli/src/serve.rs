//! `tenon serve`: runs a server until a signal stops it.

use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tenon_server::{Bound, Config, TlsFiles};

use crate::target::DEFAULT_DATA;
use crate::{output, privileges};

#[derive(clap::Args)]
pub struct Serve {
    /// The folder for the store, admin.url and default.url
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA)]
    data: PathBuf,

    /// Where extensions are built [default: tenon in your cache folder]
    #[arg(long, value_name = "DIR")]
    build_cache: Option<PathBuf>,

    /// The address to listen on; with port 0 the system picks one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7411")]
    #[arg(value_parser = parse_address)]
    listen: SocketAddr,

    /// An address on which to speak Redis's protocol too
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    resp: Option<SocketAddr>,

    /// An address on which to serve Prometheus metrics and health checks over HTTP
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    metrics: Option<SocketAddr>,

    /// Log each call that runs for this long [default: 10ms]
    #[arg(long, value_name = "TIME", value_parser = tenon_bench::parse_duration)]
    slow_call: Option<Duration>,

    /// Serve TLS with the certificate in this PEM file, and any that lead from it to a root
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// Listen beyond loopback with no TLS, though the network then sees tokens and records
    #[arg(long, conflicts_with = "tls_cert")]
    allow_plaintext: bool,

    /// The name that admin.url and default.url give the server [default: its address]
    #[arg(long, value_name = "HOST[:PORT]")]
    advertise: Option<String>,

    /// Workers to run [default: one a core]
    #[arg(long, value_name = "N")]
    workers: Option<NonZeroUsize>,

    /// The most memory that the process may take: 512MiB, 2g [default: 3/4 of all]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<u64>,

    /// What a crash or a power loss may undo
    #[arg(long, value_enum, default_value = "sync")]
    durability: Durability,

    /// A folder, or an s3://, az:// or gs:// URL, that receives sealed segments
    #[arg(long, value_name = "URL")]
    shared_tier: Option<String>,

    /// How much of the shared tier the local disk keeps [default: 16GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, requires = "shared_tier")]
    disk_cache: Option<u64>,

    /// To measure what it gains: keep an idle worker from taking a busy one's requests
    #[arg(long)]
    no_stealing: bool,

    /// To measure what it gains: hand connections to each worker in turn, whatever their tenant
    #[arg(long)]
    no_steering: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Durability {
    /// Nothing that a reply has shown
    Sync,
    /// The last second at most
    Periodic,
    /// Everything: records, tenants and extensions stay in memory
    Off,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        privileges::raise_descriptor_limit();

        output::start_log();
        let mut signals = Signals::new([SIGINT, SIGTERM]).context("cannot watch for signals")?;

        let mut config = Config::new(self.data);
        (config.listen, config.build_cache) = (self.listen, self.build_cache);
        (config.resp, config.metrics) = (self.resp, self.metrics);
        config.slow_call = self.slow_call.unwrap_or(config.slow_call);
        config.tls = self
            .tls_cert
            .zip(self.tls_key)
            .map(|(certificates, key)| TlsFiles { certificates, key });
        (config.allow_plaintext, config.advertise) = (self.allow_plaintext, self.advertise);
        (config.stealing, config.steering) = (!self.no_stealing, !self.no_steering);
        config.workers = self.workers;
        config.memory_bytes = self.memory;
        config.durability = match self.durability {
            Durability::Sync => tenon_server::Durability::Sync,
            Durability::Periodic => tenon_server::Durability::Periodic,
            Durability::Off => tenon_server::Durability::Off,
        };
        config.shared_tier = self.shared_tier;
        config.disk_cache_bytes = self.disk_cache.unwrap_or(config.disk_cache_bytes);
        let bound = Bound::new(config)?;
        privileges::drop_all()?;
        let server = bound.start()?;
        if let Durability::Off = self.durability {
            tracing::warn!(
                "durability is off: records stay in memory, and are lost when the server stops"
            );
        }
        // A server goes on serving when nobody reads its output.
        _ = output::print(format_args!("ready on {}", server.address()));

        signals.forever().next();
        tracing::info!("stopping");
        server.stop().context("cannot close the store")
    }
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let remedy = "write HOST:PORT, such as 127.0.0.1:7411";
    let mut addresses = text.to_socket_addrs().map_err(|cause| format!("{cause}; {remedy}"))?;
    addresses.next().ok_or_else(|| remedy.to_owned())
}

pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    parse_size::parse_size(text).map_err(|_| "write a size, such as 512MiB or 2g")
}
