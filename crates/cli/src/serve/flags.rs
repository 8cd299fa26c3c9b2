//! The server's settings, and the config that they make.

use std::net::{IpAddr, SocketAddr, SocketAddrV4, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::ValueHint;
use tenon_server::{ClusterConfig, Config, RackConfig, TlsFiles};

use super::settings::{Given, Setting};
use crate::log;
use crate::target::DEFAULT_DATA;
use crate::text::parse_size;

/// Each first setting is of no use without the second.
const NEEDS: [(&str, &str); 14] = [
    ("dpdk-args", "dpdk"),
    ("tls-cert", "tls-key"),
    ("tls-key", "tls-cert"),
    ("disk-cache", "shared-tier"),
    ("etcd", "node"),
    ("node", "etcd"),
    ("peer-listen", "etcd"),
    ("lease", "etcd"),
    ("rack", "etcd"),
    ("rdma", "rack"),
    ("etcd-ca", "etcd"),
    ("etcd-cert", "etcd"),
    ("etcd-cert", "etcd-key"),
    ("etcd-key", "etcd-cert"),
];

// Each field is a flag, a variable and a key of the file.
#[derive(clap::Args)]
pub struct Flags {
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

    /// An address on which to take requests as UDP datagrams too, from tenon+udp:// URLs
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    udp: Option<SocketAddr>,

    /// Take datagrams through DPDK instead, at an address of its own and one port for each worker
    #[arg(long, value_name = "IP:PORT")]
    dpdk: Option<SocketAddrV4>,

    /// The arguments of DPDK's environment layer, such as "-a 0000:3b:00.0"
    #[arg(long, value_name = "ARGS", allow_hyphen_values = true)]
    dpdk_args: Option<String>,

    /// An address on which to serve Prometheus metrics and health checks over HTTP
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    metrics: Option<SocketAddr>,

    /// Log each call that runs for this long [default: 10ms]
    #[arg(long, value_name = "TIME", value_parser = tenon_bench::parse_duration)]
    slow_call: Option<Duration>,

    /// Serve TLS with the certificate in this PEM file, and any that lead from it to a root
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key, as PEM
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,

    /// Listen beyond loopback with no TLS, though the network then sees tokens and records
    #[arg(long)]
    allow_plaintext: bool,

    /// The name that URL files and a cluster give the server [default: its address]
    #[arg(long, value_name = "HOST[:PORT]")]
    advertise: Option<String>,

    /// Workers to run [default: one a core]
    #[arg(long, value_name = "N", value_parser = parse_workers)]
    workers: Option<NonZeroUsize>,

    /// The most memory that the process may take: 512MiB, 2g [default: 3/4 of all]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<u64>,

    /// What a crash or a power loss may undo
    #[arg(long, value_enum, default_value = "sync")]
    durability: Durability,

    /// A folder, or an s3://, az:// or gs:// URL, that receives sealed segments
    #[arg(long, value_name = "URL", value_hint = ValueHint::DirPath)]
    shared_tier: Option<String>,

    /// How much of the shared tier the local disk keeps [default: 16GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_disk_cache)]
    disk_cache: Option<u64>,

    /// Run as a node of the cluster that this etcd keeps; endpoints go with commas between
    #[arg(long, value_name = "URL")]
    etcd: Option<String>,

    /// The node's name, which no other in the cluster has
    #[arg(long, value_name = "NAME")]
    node: Option<String>,

    /// The address to listen on for other nodes [default: a free port on the host of --listen]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    peer_listen: Option<SocketAddr>,

    /// How long the node may be silent before its backup takes over [default: 4s]
    #[arg(long, value_name = "TIME", value_parser = tenon_bench::parse_duration)]
    lease: Option<Duration>,

    /// Answer gets from the memory of the other nodes with this rack, and let them do the same
    #[arg(long, value_name = "NAME")]
    rack: Option<String>,

    /// Reach the rack through the RDMA device with this address [default: shared memory]
    #[arg(long, value_name = "IP")]
    rdma: Option<IpAddr>,

    /// Trust etcd by the roots in this PEM file [default: the machine's]
    #[arg(long, value_name = "FILE")]
    etcd_ca: Option<PathBuf>,

    /// Show etcd the certificate in this PEM file
    #[arg(long, value_name = "FILE")]
    etcd_cert: Option<PathBuf>,

    /// That certificate's private key, as PEM
    #[arg(long, value_name = "FILE")]
    etcd_key: Option<PathBuf>,

    /// The form of the log on standard error
    #[arg(long, value_name = "FORMAT", value_enum, default_value = "text")]
    pub log_format: log::Format,

    /// The least that an event must matter to be logged
    #[arg(long, value_name = "LEVEL", value_enum, default_value = "info")]
    pub log_level: log::Level,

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

impl Flags {
    /// These are not clap's `requires`, which sees the command line alone.
    pub fn check_rules(&self, given: &Given) -> Result<()> {
        for (name, needed) in NEEDS {
            if let (Some(Setting { source, .. }), None) = (given.get(name), given.get(needed)) {
                bail!(
                    "{source}: {name} needs {needed} too, as --{needed} or from any other source"
                );
            }
        }
        // In a cluster it may be meant for etcd, or for RDMA.
        if self.allow_plaintext && self.tls_cert.is_some() && self.etcd.is_none() {
            let [plain, tls] = ["allow-plaintext", "tls-cert"].map(|name| &given[name].source);
            bail!("{plain}: allow-plaintext cannot be used with tls-cert ({tls}); leave one out");
        }
        Ok(())
    }

    pub fn into_config(self) -> Config {
        let mut config = Config::new(self.data);
        (config.listen, config.build_cache) = (self.listen, self.build_cache);
        (config.resp, config.udp, config.metrics) = (self.resp, self.udp, self.metrics);
        config.dpdk = self.dpdk;
        let words = self.dpdk_args.iter().flat_map(|line| line.split_whitespace());
        config.dpdk_arguments = words.map(str::to_owned).collect();
        config.slow_call = self.slow_call.unwrap_or(config.slow_call);
        let files = |(certificates, key)| TlsFiles { certificates, key };
        config.tls = self.tls_cert.zip(self.tls_key).map(files);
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
        config.cluster = self.etcd.zip(self.node).map(|(etcd, node)| {
            let mut cluster = ClusterConfig::new(etcd, node);
            (cluster.peer_listen, cluster.etcd_ca) = (self.peer_listen, self.etcd_ca);
            cluster.etcd_identity = self.etcd_cert.zip(self.etcd_key).map(files);
            cluster.lease = self.lease.unwrap_or(cluster.lease);
            cluster.rack = self.rack.map(|name| RackConfig { name, rdma: self.rdma });
            cluster
        });
        config
    }
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let remedy = "write HOST:PORT, such as 127.0.0.1:7411";
    let mut addresses = text.to_socket_addrs().map_err(|cause| format!("{cause}; {remedy}"))?;
    addresses.next().ok_or_else(|| remedy.to_owned())
}

fn parse_workers(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse().map_err(|_| "write a whole number from 1 up")
}

/// A size under 1 MiB holds no segment, and has most likely lost its unit.
fn parse_disk_cache(text: &str) -> Result<u64, &'static str> {
    let size = Some(parse_size(text)?).filter(|bytes| !(1..1 << 20).contains(bytes));
    size.ok_or("write 0, or at least 1MiB with its unit, such as 16GiB")
}
