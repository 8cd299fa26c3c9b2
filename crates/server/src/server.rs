//! Starts and stops a server.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use socket2::{Domain, Socket, TcpKeepalive, Type};
use tenon_dispatch::{Pool, Settings, Stats, Wire};
use tenon_protocol::Url;
use tenon_runtime::Runtime;
use tenon_store::{Options, Store};

use crate::Config;
use crate::account::Resources;
use crate::control::Control;
use crate::control_threads::ControlThreads;
use crate::data_folder::{DataFolder, STORE_FOLDER};
use crate::door::Door;
use crate::monitor::{Exporter, Monitor};
use crate::service::Tenon;
use crate::tenants::Tenants;
use crate::tls::Certificates;

/// How many connections may wait to be accepted.
const BACKLOG: i32 = 4096;

/// A client whose machine has gone loses its connection after a minute of silence and six probes.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(60))
    .with_interval(Duration::from_secs(10))
    .with_retries(6);

/// More workers than this is a mistake in typing.
const MOST_WORKERS: usize = 1024;

/// Why a server did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The address is taken, or not this machine's.
    #[error("cannot listen on {0}: {1}; choose another address with --listen")]
    Listen(SocketAddr, io::Error),
    /// The same for the address of the Redis door.
    #[error("cannot open the Redis door on {0}: {1}; choose another address with --resp")]
    Door(SocketAddr, io::Error),
    /// The same for the address of metrics and health checks.
    #[error("cannot serve metrics on {0}: {1}; choose another address with --metrics")]
    Metrics(SocketAddr, io::Error),
    /// The first of these settings has an address that the second takes already.
    #[error("{0} and {1} cannot both listen on port {2}; give each a port of its own")]
    SameAddress(&'static str, &'static str, u16),
    /// The address can be reached from other machines, and there is no TLS.
    #[error(
        "without TLS, tokens and records would cross the network to {0} unencrypted; give --tls-cert and --tls-key, or --allow-plaintext on a network that you trust"
    )]
    Plaintext(SocketAddr),
    /// This file of the certificates or the key is of no use, for this reason.
    #[error("cannot use {0:?} for TLS: {1}")]
    Tls(PathBuf, String),
    /// The advertised address is malformed.
    #[error(
        "{0:?} cannot stand in a URL; give --advertise HOST or HOST:PORT, with an IPv6 address in brackets"
    )]
    Advertise(String),
    /// The data folder cannot be made or written.
    #[error("cannot use the data folder {0:?}: {1}; choose another with --data")]
    Folder(PathBuf, io::Error),
    /// Another server has the data folder.
    #[error(
        "another server is using the data folder {0:?}; stop it, or choose another with --data"
    )]
    FolderInUse(PathBuf),
    /// There are too many workers.
    #[error("a server has at most {MOST_WORKERS} workers; one for each core is best")]
    TooManyWorkers,
    /// The memory limit is below this many bytes, which the server needs.
    #[error("the memory limit is too low; give at least {} MiB, or run fewer workers", .0 >> 20)]
    TooLittleMemory(u64),
    /// Durability is off, and the data folder holds a store.
    #[error(
        "the data folder {0:?} holds a store, which --durability off would not serve; leave that flag out, or choose another folder with --data"
    )]
    OffWithStore(PathBuf),
    /// Durability is off, and there is a shared tier.
    #[error("with --durability off nothing reaches --shared-tier; leave one of them out")]
    OffWithTier,
    /// The shared tier cannot be opened.
    #[error(transparent)]
    Tier(#[from] tenon_tier::Error),
    /// The tenants or their extensions cannot be read from the store, or written to it.
    #[error("cannot bring back the tenants")]
    Tenants(#[from] tenon_protocol::Error),
    /// The store names this tenant, and lacks its records.
    #[error("the store names the tenant {0:?} but does not have it; restore a backup")]
    TenantMissing(String),
    /// The store cannot be opened.
    #[error(transparent)]
    Store(#[from] tenon_store::Error),
    /// The system refused a thread or a descriptor.
    #[error("cannot start the server's threads: {0}")]
    Threads(io::Error),
}

/// A running server. Dropping it stops it, as [`stop`](Self::stop) does, but only logs a failure.
pub struct Server {
    address: SocketAddr,
    resp_address: Option<SocketAddr>,
    metrics_address: Option<SocketAddr>,
    admin_url: Url,
    default_url: Url,
    running: Option<Running>,
}

struct Running {
    exporter: Option<Exporter>,
    pool: Pool<Tenon>,
    threads: ControlThreads,
    /// It has the store, and the lock on the data folder.
    control: Arc<Control>,
}

impl Running {
    fn stop(self) -> Result<(), tenon_store::Error> {
        drop(self.exporter);
        // In this order: the workers feed the control threads, and both write to the store.
        drop(self.pool);
        drop(self.threads);
        self.control.store.close()
    }
}

/// A server that has its address, its key and its folder, and no thread yet. What is left needs no
/// privileges, so this is when to give them up.
pub struct Bound {
    config: Config,
    plan: Plan,
    folder: DataFolder,
    listener: TcpListener,
    address: SocketAddr,
    resp: Option<(TcpListener, SocketAddr)>,
    metrics: Option<(TcpListener, SocketAddr)>,
}

/// What follows from a config before anything is bound or written.
struct Plan {
    workers: NonZeroUsize,
    options: Options,
    settings: Settings,
    certificates: Option<Arc<Certificates>>,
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
        let mut addresses = [config.listen].into_iter().chain(config.resp);
        if let Some(open) = addresses.find(|address| !address.ip().to_canonical().is_loopback())
            && config.tls.is_none()
            && !config.allow_plaintext
        {
            return Err(StartError::Plaintext(open));
        }
        let certificates = config.tls.as_ref().map(Certificates::load).transpose()?;
        let tls = certificates.as_ref().map(Certificates::server_config);
        let settings = Settings { tls, steals: config.stealing, steers: config.steering };
        let options = config.store_options(&config.data.join(STORE_FOLDER), workers)?;
        Ok(Plan { workers, options, settings, certificates })
    }

    /// The first half of [`Server::start`].
    pub fn new(config: Config) -> Result<Self, StartError> {
        let plan = Self::plan(&config)?;
        let mut folder = DataFolder::open(&config.data)?;
        let (listener, address) =
            listen(config.listen).map_err(|cause| StartError::Listen(config.listen, cause))?;
        let listen_too = |address: Option<_>, error: fn(_, _) -> StartError| {
            address
                .map(|address| listen(address).map_err(|cause| error(address, cause)))
                .transpose()
        };
        let resp = listen_too(config.resp, StartError::Door)?;
        let metrics = listen_too(config.metrics, StartError::Metrics)?;
        folder.endpoint = (config.endpoint(address)?, config.tls.is_some());
        Ok(Self { config, plan, folder, listener, address, resp, metrics })
    }

    /// The second half.
    pub fn start(self) -> Result<Server, StartError> {
        let Self { config, plan, folder, listener, address, resp, metrics } = self;
        let Plan { workers, options, settings, certificates } = plan;
        let mut monitor = Monitor::new(&config, workers);
        let store = Store::open(match &config.shared_tier {
            Some(url) => options
                .shared_tier(monitor.count_tier(tenon_tier::open(url)?), config.disk_cache_bytes),
            None => options,
        })?;
        let runtime = match &config.build_cache {
            Some(cache) => Runtime::in_folder(cache),
            None => Runtime::new().unwrap_or_else(|_| Runtime::in_folder(folder.builds())),
        };
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let resources = Resources::new(
            config.whole_memory_bytes(),
            descriptors,
            workers.get(),
            config.slow_call,
        );
        let cluster = None;
        let (tenants, [admin_url, default_url]) =
            Tenants::open((store.clone(), cluster.clone()), runtime.clone(), folder, resources)?;
        let stats = Stats::new(workers);
        let control = Arc::new(Control {
            tenants,
            runtime,
            store,
            stats: stats.clone(),
            monitor,
            certificates,
            cluster,
        });
        let threads = ControlThreads::start(&control, workers).map_err(StartError::Threads)?;
        let service = Tenon::new(
            &control,
            Door::new(
                config.durability,
                threads.queues.clone(),
                control.cluster.as_ref().map(|it| it.node.clone()),
            ),
        );
        let (resp, resp_address) = resp.unzip();
        let listeners =
            [(listener, Wire::Frames)].into_iter().chain(resp.map(|it| (it, Wire::Stream)));
        let pool = Pool::start(service, listeners.collect(), settings, &stats)
            .map_err(StartError::Threads)?;
        let (exporter, metrics_address) = metrics.unzip();
        let exporter = exporter.map(|listener| Exporter::start(listener, &control));
        let exporter = exporter.transpose().map_err(StartError::Threads)?;
        let running = Some(Running { exporter, pool, threads, control });
        Ok(Server { address, resp_address, metrics_address, admin_url, default_url, running })
    }
}

impl Server {
    /// Starts a server, which takes requests as soon as this returns.
    pub fn start(config: Config) -> Result<Self, StartError> {
        Bound::new(config)?.start()
    }

    /// Answers the requests that it has received, and closes the store. After an error, the next
    /// start recovers the store as it would after a crash.
    pub fn stop(mut self) -> Result<(), tenon_store::Error> {
        self.running.take().map_or(Ok(()), Running::stop)
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The address on which it speaks Redis's protocol, if it does.
    pub fn resp_address(&self) -> Option<SocketAddr> {
        self.resp_address
    }

    /// The address on which it serves metrics and health checks, if it does.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.metrics_address
    }

    /// Reads the certificate and the key again, for the connections that come from now on. After an
    /// error the old ones stay. It fails on a server that has no TLS.
    pub fn reload_certificates(&self) -> Result<(), tenon_protocol::Error> {
        self.running.as_ref().expect("it runs until it is consumed").control.reload_certificates()
    }

    /// The operator's URL, as `admin.url` had it at the start.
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
        if let Some(Err(cause)) = self.running.take().map(Running::stop) {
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
