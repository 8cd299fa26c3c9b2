//! How to run a server.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use tenon_protocol::Url;

use crate::cluster::Encryption;
use crate::{ClusterConfig, RackConfig, StartError, TlsFiles};

/// What a crash or a power loss may undo.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Durability {
    /// Nothing that a reply has shown.
    #[default]
    Sync,
    /// The last second at most.
    Periodic,
    /// Everything: the store is in memory only.
    Off,
}

/// How to run a server.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The folder for the store and the URL files. It is made if need be.
    pub data: PathBuf,
    /// Where the SDK and extensions are built, which no other user may be able to write to. All in it can
    /// be made again. The default is the user's cache folder, so that the SDK is built once for all.
    pub build_cache: Option<PathBuf>,
    /// The address to serve. The default is `127.0.0.1:7411`; port 0 takes any that is free.
    pub listen: SocketAddr,
    /// An address on which to speak Redis's protocol too.
    pub resp: Option<SocketAddr>,
    /// An address on which to take requests as UDP datagrams too. It cannot go with TLS.
    pub udp: Option<SocketAddr>,
    /// The same through DPDK, in place of `udp`: an address that the kernel does not have, and the
    /// first of one port for each worker. It needs the feature `dpdk`, and works once in a process.
    pub dpdk: Option<SocketAddrV4>,
    /// The arguments of DPDK's environment layer, which must leave it with one device.
    pub dpdk_arguments: Vec<String>,
    /// An address on which to serve metrics and health checks over HTTP.
    pub metrics: Option<SocketAddr>,
    /// A call that runs for this long is logged. The default is 10 ms.
    pub slow_call: Duration,
    /// With these, every connection speaks TLS.
    pub tls: Option<TlsFiles>,
    /// Whether it may listen beyond loopback with no TLS, which shows tokens to the network.
    pub allow_plaintext: bool,
    /// The `HOST` or `HOST:PORT` by which the URL files and a cluster's map name the server.
    /// The default is its address.
    pub advertise: Option<String>,
    /// The default is one worker for each core that the process may run on.
    pub workers: Option<NonZeroUsize>,
    /// The most that the process may take. The default is three quarters of what the machine or
    /// the cgroup allows.
    pub memory_bytes: Option<u64>,
    /// The default is [`Durability::Sync`].
    pub durability: Durability,
    /// The URL of a folder or an object store that receives sealed segments.
    pub shared_tier: Option<String>,
    /// With a shared tier, the most that the local disk keeps of it. The default is 16 GiB.
    pub disk_cache_bytes: u64,
    /// Whether an idle worker takes requests from a busy one, as it does by default.
    pub stealing: bool,
    /// Whether all connections of a tenant go to one worker, as they do by default.
    pub steering: bool,
    /// With this, the server is a node of a cluster.
    pub cluster: Option<ClusterConfig>,
}

impl Config {
    /// The defaults, with this data folder.
    pub fn new(data: impl Into<PathBuf>) -> Self {
        Self {
            data: data.into(),
            build_cache: None,
            listen: (Ipv4Addr::LOCALHOST, 7411).into(),
            resp: None,
            udp: None,
            dpdk: None,
            dpdk_arguments: Vec::new(),
            metrics: None,
            slow_call: Duration::from_millis(10),
            tls: None,
            allow_plaintext: false,
            advertise: None,
            workers: None,
            memory_bytes: None,
            durability: Durability::default(),
            shared_tier: None,
            disk_cache_bytes: 16 << 30,
            stealing: true,
            steering: true,
            cluster: None,
        }
    }

    pub(crate) fn rack(&self) -> Option<&RackConfig> {
        self.cluster.as_ref()?.rack.as_ref()
    }

    /// Where a node listens for the others.
    pub(crate) fn peer_listen(&self) -> Option<SocketAddr> {
        let mut beside = self.listen;
        beside.set_port(0);
        self.cluster.as_ref().map(|cluster| cluster.peer_listen.unwrap_or(beside))
    }

    pub(crate) fn peer_encryption(&self) -> Encryption {
        match self.tls {
            Some(_) => Encryption::Always,
            None if self.allow_plaintext => Encryption::IfAsked,
            None => Encryption::BeyondLoopback,
        }
    }

    pub(crate) fn whole_memory_bytes(&self) -> u64 {
        self.memory_bytes.unwrap_or_else(|| tenon_store::machine_memory_bytes() / 4 * 3)
    }

    /// Where a client finds the server, once that listens on `address`.
    pub(crate) fn endpoint(&self, address: SocketAddr) -> Result<String, StartError> {
        let (host, port) = match &self.advertise {
            Some(host)
                if host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok()) =>
            {
                (host.clone(), String::new())
            }
            Some(host) => (host.clone(), format!(":{}", address.port())),
            None if !address.ip().is_unspecified() => return Ok(address.to_string()),
            None if address.is_ipv4() => return Ok(format!("127.0.0.1:{}", address.port())),
            None => return Ok(format!("[::1]:{}", address.port())),
        };
        let url = format!("tenon://name:token@{host}{port}").parse::<Url>();
        url.map(|url| url.address).map_err(|_| StartError::Advertise(host))
    }
}
