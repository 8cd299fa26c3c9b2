//! How to run a server, and what that makes of its store's options.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use tenon_store::Options;

use crate::StartError;

/// What the binary, its threads and the control plane are allowed of the memory.
const PROCESS_BYTES: u64 = 16 << 20;

/// What each worker is allowed of the memory, for its stacks and its connections' buffers.
const WORKER_BYTES: u64 = 4 << 20;

/// The least that a store works with.
const LEAST_STORE_BYTES: u64 = 16 << 20;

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
    /// The folder for the store, the URL files and builds. It is made if need be.
    pub data: PathBuf,
    /// The address to serve. The default is `127.0.0.1:7411`; port 0 takes any that is free.
    pub listen: SocketAddr,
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
}

impl Config {
    /// The defaults, with this data folder.
    pub fn new(data: impl Into<PathBuf>) -> Self {
        Self {
            data: data.into(),
            listen: (Ipv4Addr::LOCALHOST, 7411).into(),
            workers: None,
            memory_bytes: None,
            durability: Durability::default(),
            shared_tier: None,
            disk_cache_bytes: 16 << 30,
        }
    }

    /// The options of the store whose folder, if it is to have one, is `folder`.
    pub(crate) fn store_options(
        &self,
        folder: &Path,
        workers: NonZeroUsize,
    ) -> Result<Options, StartError> {
        let options = Options::default().lanes(workers).memory_bytes(self.store_bytes(workers)?);
        let durability = match self.durability {
            Durability::Sync => tenon_store::Durability::Sync,
            Durability::Periodic => tenon_store::Durability::Periodic,
            Durability::Off if self.shared_tier.is_some() => return Err(StartError::OffWithTier),
            Durability::Off if tenon_store::exists(folder) => {
                return Err(StartError::OffWithStore(self.data.clone()));
            }
            Durability::Off => return Ok(options),
        };
        let options = options.folder(folder).durability(durability);
        Ok(match &self.shared_tier {
            Some(url) => options.shared_tier(tenon_tier::open(url)?, self.disk_cache_bytes),
            None => options,
        })
    }

    /// What is left of the process's memory for records and indexes.
    fn store_bytes(&self, workers: NonZeroUsize) -> Result<u64, StartError> {
        let whole =
            self.memory_bytes.unwrap_or_else(|| tenon_store::machine_memory_bytes() / 4 * 3);
        let allowance = PROCESS_BYTES + WORKER_BYTES * workers.get() as u64;
        let least_bytes = allowance + LEAST_STORE_BYTES;
        match whole < least_bytes {
            true => Err(StartError::TooLittleMemory(least_bytes)),
            false => Ok(whole - allowance),
        }
    }
}
