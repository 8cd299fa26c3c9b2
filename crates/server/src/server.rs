//! Starts and stops a server.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use socket2::{Domain, Socket, Type};
use tenon_dispatch::{Pool, Stats};
use tenon_protocol::Url;
use tenon_runtime::Runtime;
use tenon_store::{Options, Store};

use crate::control::{Control, ControlThreads};
use crate::data_folder::DataFolder;
use crate::service::Tenon;
use crate::tenants::Tenants;

/// How many connections may wait to be accepted.
const BACKLOG: i32 = 4096;

/// More workers than this is a mistake in typing.
const MOST_WORKERS: usize = 1024;

/// How to run a server.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The folder for the URL files and for builds. It is made if need be.
    pub data: PathBuf,
    /// The address to serve. The default is `127.0.0.1:7411`; port 0 takes any that is free.
    pub listen: SocketAddr,
    /// The default is one worker for each core that the process may run on.
    pub workers: Option<NonZeroUsize>,
    /// The most that records and indexes may take. The default is three quarters of the machine's.
    pub memory_bytes: Option<u64>,
}

impl Config {
    /// The defaults, with this data folder.
    pub fn new(data: impl Into<PathBuf>) -> Self {
        let listen = (Ipv4Addr::LOCALHOST, 7411).into();
        Self { data: data.into(), listen, workers: None, memory_bytes: None }
    }
}

/// Why a server did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The address is taken, or not this machine's.
    #[error("cannot listen on {0}: {1}; choose another address with --listen")]
    Listen(SocketAddr, io::Error),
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
    /// The store cannot be opened.
    #[error(transparent)]
    Store(#[from] tenon_store::Error),
    /// The system refused a thread or a descriptor.
    #[error("cannot start the server's threads: {0}")]
    Threads(io::Error),
}

/// A running server. Dropping it stops it.
pub struct Server {
    address: SocketAddr,
    admin_url: Url,
    default_url: Url,
    // In this order: the workers feed the control threads.
    _pool: Pool<Tenon>,
    _threads: ControlThreads,
}

impl Server {
    /// Starts a server, which takes requests as soon as this returns.
    pub fn start(config: Config) -> Result<Self, StartError> {
        let workers = config.workers.or(thread::available_parallelism().ok());
        let workers = workers.unwrap_or(NonZeroUsize::MIN);
        if workers.get() > MOST_WORKERS {
            return Err(StartError::TooManyWorkers);
        }
        let mut options = Options::default().lanes(workers);
        if let Some(memory_bytes) = config.memory_bytes {
            options = options.memory_bytes(memory_bytes);
        }
        let store = Store::open(options)?;
        let folder = DataFolder::open(&config.data)?;
        let (listener, address) =
            listen(config.listen).map_err(|cause| StartError::Listen(config.listen, cause))?;

        let runtime = Runtime::in_folder(folder.builds());
        let (tenants, [admin_url, default_url]) =
            Tenants::new(store.clone(), runtime.clone(), folder, reachable(address))?;
        let stats = Stats::new(workers);
        let control = Arc::new(Control { tenants, runtime, store, stats: stats.clone() });
        let (threads, queues) =
            ControlThreads::start(&control, workers).map_err(StartError::Threads)?;
        let pool = Pool::start(Tenon { control, queues }, listener, &stats)
            .map_err(StartError::Threads)?;
        Ok(Self { address, admin_url, default_url, _pool: pool, _threads: threads })
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The operator's URL, as in `admin.url`.
    pub fn admin_url(&self) -> &Url {
        &self.admin_url
    }

    /// The URL of the tenant `default`, as it was at the start.
    pub fn default_url(&self) -> &Url {
        &self.default_url
    }
}

fn listen(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    let listener = TcpListener::from(socket);
    listener.local_addr().map(|address| (listener, address))
}

/// Where a client on this machine finds a server that listens on `address`.
fn reachable(address: SocketAddr) -> SocketAddr {
    match address {
        _ if !address.ip().is_unspecified() => address,
        SocketAddr::V4(_) => (Ipv4Addr::LOCALHOST, address.port()).into(),
        SocketAddr::V6(_) => (Ipv6Addr::LOCALHOST, address.port()).into(),
    }
}
