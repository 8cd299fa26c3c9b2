//! Starts a server in two halves: what needs privileges, and then the rest.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, Socket, TcpKeepalive, Type};
use tenon_dispatch::UdpPort;

use super::data_folder::DataFolder;
use super::plan::Plan;
use super::running::{Listeners, Site};
use super::server::{Life, Server, Stopper};
use super::supervisor::Supervisor;
use crate::cluster::{Latch, Seat};
use crate::{Config, JoinError, StartError, rack};

/// How many connections may wait to be accepted.
const BACKLOG: i32 = 4096;

/// A client whose machine has gone loses its connection after a minute of silence and six probes.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(60))
    .with_interval(Duration::from_secs(10))
    .with_retries(6);

/// A move to a node runs one bulk pull for each of its workers, within these.
const LEAST_PULLS: usize = 4;
const MOST_PULLS: usize = 8;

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

impl Bound {
    /// Finds what is wrong with `config` itself or with its TLS files. It binds no address and
    /// writes nothing, so a server may be running with the same.
    pub fn check(config: &Config) -> Result<(), StartError> {
        Plan::new(config)?;
        config.endpoint(config.listen)?;
        config.shared_tier.as_deref().map_or(Ok(()), tenon_tier::check)?;
        Ok(())
    }

    /// The first half of [`Server::start`].
    pub fn new(config: Config) -> Result<Self, StartError> {
        let mut plan = Plan::new(&config)?;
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
