//! Checks a config, and works out what follows from it. Nothing here binds an address or writes.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::thread;

use tenon_dispatch::Settings;
use tenon_dpdk::Device;
use tenon_store::Options;

use super::tls::Certificates;
use crate::cluster::Gateway;
use crate::{Config, DpdkError, Durability, RackConfig, STORE_FOLDER, StartError};

/// More workers than this is a mistake in typing.
pub const MOST_WORKERS: usize = 1024;

/// What the binary, its threads and the control plane are allowed of the memory.
const PROCESS_BYTES: u64 = 16 << 20;

/// What each worker is allowed of the memory, for its stacks and its connections' buffers.
const WORKER_BYTES: u64 = 4 << 20;

/// The least that a store works with.
const LEAST_STORE_BYTES: u64 = 16 << 20;

/// What follows from a config before anything is bound or written.
pub struct Plan {
    pub workers: NonZeroUsize,
    pub options: Options,
    pub settings: Settings,
    pub certificates: Option<Arc<Certificates>>,
    /// It is opened once, and serves each store that a node has.
    pub device: Option<Arc<dyn Device>>,
    pub etcd: Option<Gateway>,
}

impl Plan {
    pub fn new(config: &Config) -> Result<Self, StartError> {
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
        Ok(Self { workers, options, settings, certificates, device: None, etcd: etcd.transpose()? })
    }
}

impl Config {
    /// The options of the store whose folder, if it is to have one, is `folder`, but for its tier.
    fn store_options(&self, folder: &Path, workers: NonZeroUsize) -> Result<Options, StartError> {
        let options = Options::default().lanes(workers).memory_bytes(self.store_bytes(workers)?);
        let options = options.sharing(self.rack().map(RackConfig::sharing).unwrap_or_default());
        let durability = match self.durability {
            Durability::Sync => tenon_store::Durability::Sync,
            Durability::Periodic => tenon_store::Durability::Periodic,
            Durability::Off if self.shared_tier.is_some() => return Err(StartError::OffWithTier),
            Durability::Off if tenon_store::exists(folder) => {
                return Err(StartError::OffWithStore(self.data.clone()));
            }
            Durability::Off => return Ok(options),
        };
        Ok(options.folder(folder).durability(durability))
    }

    /// Refuses an address for datagrams to which the clients of `listen` cannot send.
    fn check_udp(&self) -> Result<(), StartError> {
        let Some(udp) = self.udp else { return Ok(()) };
        let [host, listen] = [udp, self.listen].map(|address| address.ip().to_canonical());
        let is_unreachable = host.is_multicast()
            || (host.is_loopback() && !listen.is_loopback())
            || (host == Ipv4Addr::UNSPECIFIED && listen.is_ipv6() && !listen.is_unspecified());
        if is_unreachable { Err(StartError::UdpUnreachable(udp, self.listen)) } else { Ok(()) }
    }

    /// The device to open, if there is one.
    pub(super) fn device(
        &self,
        workers: NonZeroUsize,
    ) -> Result<Option<tenon_dpdk::Config>, StartError> {
        let Some(address) = self.dpdk else { return Ok(None) };
        let arguments = self.dpdk_arguments.clone();
        let device = tenon_dpdk::Config { address, arguments, workers, steers: self.steering };
        device.check()?;
        match self.udp {
            Some(_) => Err(StartError::UdpWithDpdk),
            None if self.listen.ip() == *address.ip() => Err(DpdkError::Address(address).into()),
            None => Ok(Some(device)),
        }
    }

    fn check_addresses_differ(&self) -> Result<(), StartError> {
        // `[::]` takes IPv4's addresses too.
        let covers = |one: SocketAddr, other: SocketAddr| {
            one.ip() == other.ip()
                || one.ip().is_unspecified() && (one.is_ipv6() || other.is_ipv4())
        };
        let named = [
            ("listen", Some(self.listen)),
            ("resp", self.resp),
            ("metrics", self.metrics),
            ("peer-listen", self.peer_listen()),
        ];
        let mut taken = Vec::<(&str, SocketAddr)>::new();
        for (name, address) in named {
            let Some(new) = address.filter(|address| address.port() != 0) else { continue };
            let clashes = |old: SocketAddr| {
                old.port() == new.port() && (covers(old, new) || covers(new, old))
            };
            if let Some((earlier, _)) = taken.iter().find(|(_, old)| clashes(*old)) {
                return Err(StartError::SameAddress(name, earlier, new.port()));
            }
            taken.push((name, new));
        }
        Ok(())
    }

    /// What is left of the process's memory for records and indexes.
    fn store_bytes(&self, workers: NonZeroUsize) -> Result<u64, StartError> {
        let whole = self.whole_memory_bytes();
        let allowance = PROCESS_BYTES + WORKER_BYTES * workers.get() as u64;
        let least_bytes = allowance + LEAST_STORE_BYTES;
        match whole < least_bytes {
            true => Err(StartError::TooLittleMemory(least_bytes)),
            false => Ok(whole - allowance),
        }
    }
}
