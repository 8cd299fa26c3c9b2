//! Starts and stops a server.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use socket2::{Domain, Socket, TcpKeepalive, Type};
use tenon_dispatch::{Settings, UdpPort};
use tenon_dpdk::Device;
use tenon_protocol::Url;
use tenon_store::Options;

use crate::cluster::{Gateway, Latch, Seat, block_on};
use crate::data_folder::{DataFolder, STORE_FOLDER};
use crate::running::{Listeners, Running, Site};
use crate::supervisor::Supervisor;
use crate::tls::Certificates;
use crate::{Config, JoinError, StartError, rack};

/// How many connections may wait to be accepted.
const BACKLOG: i32 = 4096;

/// A client whose machine has gone loses its connection after a minute of silence and six probes.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(60))
    .with_interval(Duration::from_secs(10))
    .with_retries(6);

/// More workers than this is a mistake in typing.
pub const MOST_WORKERS: usize = 1024;

/// A move to a node runs one bulk pull for each of its workers, within these.
const LEAST_PULLS: usize = 4;
const MOST_PULLS: usize = 8;

/// A running server. Dropping it stops it, as [`stop`](Self::stop) does, but only logs a failure.
pub struct Server {
    address: SocketAddr,
    resp_address: Option<SocketAddr>,
    udp_address: Option<SocketAddr>,
    metrics_address: Option<SocketAddr>,
    admin_url: Url,
    default_url: Url,
    certificates: Option<Arc<Certificates>>,
    life: Option<Life>,
}

enum Life {
    Alone(Running),
    Node(Supervisor),
}

impl Life {
    fn stop(self) -> Result<(), tenon_store::Error> {
        match self {
            Self::Alone(running) => running.stop(),
            Self::Node(supervisor) => supervisor.stop(),
        }
    }
}

/// Says, from any thread, that a server is to stop. Its owner still has to [`stop`](Server::stop) it.
#[derive(Clone, Debug)]
pub struct Stopper(Latch);

impl Stopper {
    /// Ends a node's wait for its cluster with [`StartError::Stopped`], and has a node that serves
    /// begin to stop.
    pub fn stop(&self) {
        self.0.set();
    }

    /// Returns after [`stop`](Self::stop), or when a node that was taken over has failed to join again.
    pub fn wait(&self) {
        block_on(self.0.wait());
    }
}

/// A server that has its address, its key and its folder, and no thread yet but DPDK's. What is left
/// needs no privileges, so this is when to give them up.
pub struct Bound {
    config: Config,
    plan: Plan,
    folder: DataFolder,
    listeners: Listeners,
    address: SocketAddr,
    resp_address: Option<SocketAddr>,
    metrics_address: Option<SocketAddr>,
    seat: Option<Seat>,
    stop: Latch,
}

/// What follows from a config before anything is bound or written.
pub struct Plan {
    pub workers: NonZeroUsize,
    pub options: Options,
    pub settings: Settings,
    pub certificates: Option<Arc<Certificates>>,
    /// It is opened once, and serves each store that a node has.
    pub device: Option<Arc<dyn Device>>,
    etcd: Option<Gateway>,
}

impl Bound {
    /// Finds what is wrong with `config` itself or with its TLS files. It binds no address and
    /// writes nothing, so a server may be running with the same.
    pub fn check(config: &Config) -> Result<(), StartError> {
        Self::plan(config)?;
        config.endpoint(config.listen)?;
        config.shared_tier.as_deref().map_or(Ok(()), tenon_tier::check)?;
        Ok(())
    }

    fn plan(config: &Config) -> Result<Plan, StartError> {
        let workers = config.workers.or(thread::available_parallelism().ok());
        let workers = workers.unwrap_or(NonZeroUsize::MIN);
        if workers.get() > MOST_WORKERS {
            return Err(StartError::TooManyWorkers);
        }
        config.check_addresses_differ()?;
        config.cluster.as_ref().map_or(Ok(()), |cluster| cluster.check(config))?;
        config.device(workers)?;
        config.check_udp()?;
        let datagrams = config.udp.or(config.dpdk.map(SocketAddr::V4));
        if datagrams.is_some() && config.tls.is_some() {
            return Err(StartError::UdpWithTls);
        }
        let others = [config.resp, datagrams, config.peer_listen()];
        let mut addresses = [config.listen].into_iter().chain(others.into_iter().flatten());
        if let Some(open) = addresses.find(|address| !address.ip().to_canonical().is_loopback())
            && config.tls.is_none()
            && !config.allow_plaintext
        {
            return Err(StartError::Plaintext(open));
        }
        let certificates = config.tls.as_ref().map(Certificates::load).transpose()?;
        let tls = certificates.as_ref().map(Certificates::server_config);
        let settings =
            Settings { tls, steals: config.stealing, steers: config.steering, port: None };
        let options = config.store_options(&config.data.join(STORE_FOLDER), workers)?;
        let etcd = config.cluster.as_ref().map(|it| Gateway::new(it, config.allow_plaintext));
        Ok(Plan { workers, options, settings, certificates, device: None, etcd: etcd.transpose()? })
    }

    /// The first half of [`Server::start`].
    pub fn new(config: Config) -> Result<Self, StartError> {
        let mut plan = Self::plan(&config)?;
        let mut folder = DataFolder::open(&config.data)?;
        if config.cluster.is_none() && folder.cluster_id()?.is_some() {
            return Err(JoinError::NeedsEtcd(config.data).into());
        }
        let (clients, address) =
            listen(config.listen).map_err(|cause| StartError::Listen(config.listen, cause))?;
        let listen_too = |address: Option<_>, error: fn(_, _) -> StartError| {
            address
                .map(|address| listen(address).map_err(|cause| error(address, cause)))
                .transpose()
        };
        let (resp, resp_address) = listen_too(config.resp, StartError::Door)?.unzip();
        let (metrics, metrics_address) = listen_too(config.metrics, StartError::Metrics)?.unzip();
        let peers =
            listen_too(config.peer_listen(), |at, cause| JoinError::Listen(at, cause).into())?;
        if let Some(at) = config.udp {
            let port =
                UdpPort::bind(at, plan.workers).map_err(|cause| StartError::Udp(at, cause))?;
            plan.settings.port = Some(Arc::new(port));
        }
        if let Some(device) = config.device(plan.workers)? {
            plan.settings.port = Some(plan.device.insert(tenon_dpdk::open(&device)?).clone());
        }
        folder.endpoint = (config.endpoint(address)?, config.tls.is_some());

        let stop = Latch::default();
        let seat = match (&config.cluster, plan.etcd.take(), peers) {
            (Some(cluster), Some(gateway), Some((listener, peer_address))) => Some(Seat {
                gateway: Arc::new(gateway),
                listener,
                card: cluster.card(&config, (address, peer_address, resp_address))?,
                lease: cluster.lease,
                pulls: plan.workers.get().clamp(LEAST_PULLS, MOST_PULLS),
                last_run_ends: rack::last_run_ends(&folder)?,
                encryption: config.peer_encryption(),
                folder: folder.clone(),
                stop: stop.clone(),
            }),
            _ => None,
        };
        let listeners = Listeners { clients, resp, metrics };
        Ok(Self {
            config,
            plan,
            folder,
            listeners,
            address,
            resp_address,
            metrics_address,
            seat,
            stop,
        })
    }

    /// What ends the second half early, which for a node takes as long as etcd is away.
    pub fn stopper(&self) -> Stopper {
        Stopper(self.stop.clone())
    }

    /// The second half.
    pub fn start(self) -> Result<Server, StartError> {
        let Self { listeners, address, resp_address, metrics_address, .. } = self;
        let certificates = self.plan.certificates.clone();
        let udp_address = self.plan.settings.port.as_ref().map(|port| port.address(0));
        let site = Site::new(self.config, self.plan, self.folder)?;
        let (life, [admin_url, default_url]) = match self.seat {
            None => site.start_alone(listeners).map(|(it, urls)| (Life::Alone(it), urls))?,
            Some(seat) => {
                Supervisor::start(site, seat, listeners).map(|(it, urls)| (Life::Node(it), urls))?
            }
        };
        let life = Some(life);
        Ok(Server {
            address,
            resp_address,
            udp_address,
            metrics_address,
            admin_url,
            default_url,
            certificates,
            life,
        })
    }
}

impl Server {
    /// Starts a server, which takes requests as soon as this returns. A node waits for its cluster.
    pub fn start(config: Config) -> Result<Self, StartError> {
        Bound::new(config)?.start()
    }

    /// Answers the requests that it has received, and closes the store. After an error, the next
    /// start recovers the store as it would after a crash.
    pub fn stop(mut self) -> Result<(), tenon_store::Error> {
        self.life.take().map_or(Ok(()), Life::stop)
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The address on which it speaks Redis's protocol, if it does.
    pub fn resp_address(&self) -> Option<SocketAddr> {
        self.resp_address
    }

    /// The address on which it takes datagrams, if it does.
    pub fn udp_address(&self) -> Option<SocketAddr> {
        self.udp_address
    }

    /// The address on which it serves metrics and health checks, if it does.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.metrics_address
    }

    /// Reads the certificate and the key again, for the connections that come from now on. After an
    /// error the old ones stay. It fails on a server that has no TLS.
    pub fn reload_certificates(&self) -> Result<(), tenon_protocol::Error> {
        Certificates::reload_any(self.certificates.as_deref())
    }

    /// The operator's URL, as `admin.url` had it at the start. In a cluster its token is empty if no
    /// node had the file.
    pub fn admin_url(&self) -> &Url {
        &self.admin_url
    }

    /// The URL of the tenant `default`, as it was at the start.
    pub fn default_url(&self) -> &Url {
        &self.default_url
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(Err(cause)) = self.life.take().map(Life::stop) {
            tracing::error!(%cause, "cannot close the store");
        }
    }
}

fn listen(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    // Accepted sockets inherit it.
    socket.set_tcp_keepalive(&KEEPALIVE)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    let listener = TcpListener::from(socket);
    listener.local_addr().map(|address| (listener, address))
}
