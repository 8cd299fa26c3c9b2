//! Gathers the server's figures into a [`Sample`], for `tenon top` and for the metrics page.

mod health;
mod http;
mod page;
mod series;
mod tier;

use std::num::NonZeroUsize;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tenon_protocol::cluster::ClusterUse;
use tenon_protocol::monitor::{Builds, DiskUse, MemoryUse, Sample, TierUse};
use tenon_protocol::{Error, ErrorKind};
use tenon_store::{Clock, SystemClock, Tier, Usage};

pub use self::http::Exporter;
use self::tier::Counted;
use crate::cluster::Cluster;
use crate::control::Control;
use crate::meter::Dials;
use crate::rack::Rack;
use crate::{Config, Durability, STORE_FOLDER};

/// A sample has the functions of at most this many tenants, and this many of each.
const FUNCTION_TENANTS: usize = 64;
const FUNCTIONS: usize = 256;

/// No record takes less memory, wherever its value is.
const LEAST_RECORD_BYTES: u64 = 48;

/// The counts that no other part of the server keeps.
pub struct Monitor {
    pub dials: Box<[Arc<Dials>]>,
    pub device: Option<Arc<dyn tenon_dpdk::Device>>,
    started: (Instant, u64),
    memory_limit_bytes: u64,
    store_folder: Option<PathBuf>,
    shared_tier: Option<Arc<Mutex<TierUse>>>,
    builds: Mutex<Builds>,
}

impl Monitor {
    pub fn new(config: &Config, workers: NonZeroUsize) -> Self {
        Self {
            dials: (0..workers.get()).map(|_| Arc::default()).collect(),
            device: None,
            started: (Instant::now(), SystemClock.now_ms()),
            memory_limit_bytes: config.whole_memory_bytes(),
            store_folder: (config.durability != Durability::Off)
                .then(|| config.data.join(STORE_FOLDER)),
            shared_tier: None,
            builds: Mutex::default(),
        }
    }

    /// The same shared tier, with its traffic counted.
    pub fn count_tier(&mut self, tier: Arc<dyn Tier>) -> Arc<dyn Tier> {
        Arc::new(Counted { tier, counts: self.shared_tier.insert(Arc::default()).clone() })
    }

    /// Runs a push, and counts it.
    pub fn count_build<T>(&self, push: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        self.builds.lock().running += 1;
        let (began, outcome) = (Instant::now(), push());
        let builds = &mut *self.builds.lock();
        builds.running -= 1;
        builds.time_us += began.elapsed().as_micros() as u64;
        *match outcome.as_ref().map_err(Error::kind) {
            Ok(_) => &mut builds.accepted,
            Err(ErrorKind::Build) => &mut builds.refused,
            Err(_) => &mut builds.failed,
        } += 1;
        outcome
    }

    /// At most how many more bytes and records a store can take that has these.
    pub fn room(&self, Usage { records, stored_bytes }: Usage) -> (Option<u64>, u64) {
        let bytes = match (&self.shared_tier, &self.store_folder) {
            (Some(_), _) => None,
            // What the store has reserved, or filled with garbage, is room too.
            (None, Some(_)) => self.disk().map(|disk| disk.free_bytes + disk.used_bytes),
            (None, None) => Some(self.memory_limit_bytes),
        };
        let free_records = (self.memory_limit_bytes / LEAST_RECORD_BYTES).saturating_sub(records);
        (bytes.map(|bytes| bytes.saturating_sub(stored_bytes)), free_records)
    }

    fn disk(&self) -> Option<DiskUse> {
        self.store_folder.as_deref().and_then(disk_use)
    }
}

/// What the workers have done since the server started.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Effort {
    /// The mean over the workers.
    pub busy_us: u64,
    pub requests: u64,
}

impl Control {
    pub fn effort(&self) -> Effort {
        let (workers, mut sample) = (self.workers(), Sample::default());
        Dials::read(&self.monitor.dials, &mut sample);
        let busy_us = workers.iter().map(|it| it.busy_us).sum::<u64>() / workers.len() as u64;
        Effort { busy_us, requests: sample.latencies.iter().sum() }
    }

    /// The figures now, with the functions of the tenants in `functions_of`.
    pub fn sample(&self, functions_of: &[String]) -> Sample {
        let Self { monitor, tenants, .. } = self;
        let asked = functions_of.iter().take(FUNCTION_TENANTS);
        let functions = asked.filter_map(|name| tenants.grant(name).ok()).flat_map(|grant| {
            let mut used = grant.extensions.usage(&grant.name);
            used.sort_unstable_by_key(|function| std::cmp::Reverse(function.cpu_time_us));
            used.into_iter().take(FUNCTIONS)
        });
        let loaded_libraries = self.runtime.loaded_libraries() as u64;
        let builds = Builds { loaded_libraries, ..*monitor.builds.lock() };
        let shared_tier = monitor.shared_tier.as_ref().map(|counts| *counts.lock());
        let mut sample = Sample {
            started_ms: monitor.started.1,
            memory: MemoryUse {
                limit_bytes: monitor.memory_limit_bytes,
                resident_bytes: resident_bytes().unwrap_or(0),
                store_bytes: self.store.used_bytes(),
            },
            disk: monitor.disk(),
            shared_tier,
            builds,
            slow_calls: tenants.resources.slow.total(),
            functions: functions.collect(),
            tenants: tenants.usage(),
            cluster: self.cluster.as_deref().map(|it| cluster_use(it, self.rack.as_ref())),
            workers: self.workers(),
            uptime_us: monitor.started.0.elapsed().as_micros() as u64,
            ..Sample::default()
        };
        Dials::read(&monitor.dials, &mut sample);
        sample
    }
}

fn cluster_use(Cluster { node, .. }: &Cluster, rack: Option<&Rack>) -> ClusterUse {
    let (map, moves) = (node.map(), node.progress());
    let backup = map.members.get(&node.id()).and_then(|own| own.backup.as_ref());
    let moves = || moves.iter().map(|(_, progress)| progress);
    ClusterUse {
        revision: map.revision,
        view: node.view(),
        is_backup_whole: backup.is_some_and(|backup| backup.is_whole),
        nodes: map.nodes().count() as u64,
        down_nodes: map.nodes().filter(|(_, member)| member.is_lapsed).count() as u64,
        moves: moves().count() as u64,
        held_up_moves: moves().filter(|it| it.trouble.is_some()).count() as u64,
        awaited_records: moves().map(|it| it.all_records.saturating_sub(it.records)).sum(),
        priority_keys: moves().map(|it| it.priority_keys).sum(),
        rack: rack.map(Rack::usage),
    }
}

fn disk_use(folder: &Path) -> Option<DiskUse> {
    let system = rustix::fs::statvfs(folder).ok()?;
    let files = folder.read_dir().ok()?.filter_map(|entry| entry.ok()?.metadata().ok());
    // The store's file is sparse, so its length says little.
    let used_bytes = files.map(|file| file.blocks() * 512).sum();
    Some(DiskUse { used_bytes, free_bytes: system.f_bavail * system.f_frsize })
}

fn resident_bytes() -> Option<u64> {
    let statm = std::fs::read_to_string("/proc/self/statm").ok()?;
    let pages: u64 = statm.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size() as u64)
}
