//! The snapshots that backups are being read from. Each keeps its segments on disk, so there are
//! few, and one whose client has gone is released.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tenon_cluster::Node;
use tenon_protocol::control::{Backup, BackupBytes, BackupId, Stillness};
use tenon_protocol::{Error, ErrorKind};
use tenon_runtime::store_error;
use tenon_store::{Snapshot, Store};

const MOST_SNAPSHOTS: usize = 4;

/// How long a snapshot is kept after its last use.
const LEASE: Duration = Duration::from_secs(60);

struct Lease {
    snapshot: Snapshot,
    used_at: Instant,
}

#[derive(Default)]
pub struct Backups {
    leases: HashMap<BackupId, Lease>,
}

impl Backups {
    pub fn begin(&mut self, store: &Store, node: Option<&Node>) -> Result<Backup, Error> {
        if self.leases.len() == MOST_SNAPSHOTS {
            let message = format!(
                "{MOST_SNAPSHOTS} backups are under way; try again when one has ended, \
                 or a minute after its client has gone"
            );
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        let cluster = node.map(stillness).transpose()?;
        let snapshot = store.snapshot().map_err(store_error)?;
        if node.map(stillness).transpose()? != cluster {
            return Err(moving());
        }
        let id = BackupId(getrandom::u64().expect("the system has a source of randomness"));
        let objects = snapshot.objects();
        self.leases.insert(id, Lease { snapshot, used_at: Instant::now() });
        tracing::info!(objects = objects.len(), "took a snapshot for a backup");
        let node =
            node.and_then(|node| Some(node.map().members.get(&node.id())?.card.name.clone()));
        Ok(Backup { id, objects, node, cluster })
    }

    pub fn read(&mut self, id: BackupId, object: &str) -> Result<BackupBytes, Error> {
        let lease = self.leases.get_mut(&id).ok_or_else(|| {
            let message = "the backup's snapshot is gone: it was ended, went unused for a minute, \
                           or the server restarted; begin the backup again";
            Error::new(ErrorKind::NotFound, message)
        })?;
        let bytes = lease.snapshot.read(object);
        lease.used_at = Instant::now();
        bytes.map(BackupBytes::from).map_err(store_error)
    }

    pub fn end(&mut self, id: BackupId) {
        self.leases.remove(&id);
    }

    pub fn release_unused(&mut self, now: Instant) {
        for _ in self.leases.extract_if(|_, lease| now >= lease.used_at + LEASE) {
            tracing::warn!("released the snapshot of a backup that went unused for a minute");
        }
    }
}

/// Fails unless the node's store has just the records that the node serves, and nobody else has any.
fn stillness(node: &Node) -> Result<Stillness, Error> {
    let map = node.latest_map();
    if node.view().is_none() && node.map().revision == map.revision {
        let message = "the node is starting, or has lost its lease; see `tenon cluster status`";
        return Err(Error::new(ErrorKind::Unavailable, message));
    }
    let is_still = map.holdings().all(|(_, it)| !it.is_moving() && it.leftovers.is_empty());
    if !is_still || map.catalog.source.is_some() || node.map().revision < map.revision {
        return Err(moving());
    }
    let mut nodes: Vec<_> = map.nodes().filter(|(store, _)| map.needs(*store)).collect();
    nodes.sort_by_key(|(store, _)| *store != map.catalog.owner);
    let nodes =
        nodes.into_iter().map(|(_, it)| (it.card.name.clone(), it.card.address.clone())).collect();
    Ok(Stillness { since: map.moved_at, nodes })
}

fn moving() -> Error {
    Error::new(
        ErrorKind::Conflict,
        "slots are moving between nodes; back up when they have arrived",
    )
}

#[cfg(test)]
mod tests {
    use tenon_store::{BACKUP_MANIFEST, Options};

    use super::*;

    #[test]
    fn a_snapshot_is_released_a_minute_after_its_last_use() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(Options::default().folder(folder.path())).unwrap();
        let mut backups = Backups::default();
        let [idle, used] = [(); 2].map(|()| backups.begin(&store, None).unwrap().id);
        let between = Instant::now();
        backups.read(used, BACKUP_MANIFEST).unwrap();

        backups.release_unused(between + LEASE);
        assert_eq!(backups.read(idle, BACKUP_MANIFEST).unwrap_err().kind(), ErrorKind::NotFound);
        backups.read(used, BACKUP_MANIFEST).unwrap();
    }
}
