//! Finds out whether the store can write, by writing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tenon_store::{Store, Table};
use tokio::sync::{Mutex, oneshot};
use tokio::time::timeout;

use crate::control::Control;

/// The table of the store's reserved space that has the one record which is written.
const PROBES: Table = Table::new(5);

/// However often it is asked, it writes once in this time.
const FRESH: Duration = Duration::from_secs(1);

/// A write that takes longer counts as failed.
const PATIENCE: Duration = Duration::from_secs(3);

/// With less on the disk the store cannot open another segment, though a short record may still fit.
const LEAST_FREE_BYTES: u64 = 2 << 20;

/// Why the server is not ready, if it is not.
type Verdict = Result<(), String>;

#[derive(Default)]
pub struct Health(Mutex<Probe>);

#[derive(Default)]
enum Probe {
    #[default]
    None,
    /// It is not given up, so a disk that hangs holds one thread and no more.
    Running(oneshot::Receiver<Verdict>),
    Done(Verdict, Instant),
}

impl Health {
    pub async fn readiness(&self, control: &Arc<Control>) -> Verdict {
        if control.cluster.as_ref().is_some_and(|cluster| cluster.node.view().is_none()) {
            return Err(
                "the node reaches neither etcd nor its backup, or is being taken over".into()
            );
        }
        let verdict = timeout(PATIENCE, self.probe(control)).await;
        verdict.unwrap_or_else(|_| Err(format!("a write has not been synced in {PATIENCE:?}")))
    }

    async fn probe(&self, control: &Arc<Control>) -> Verdict {
        let probe = &mut *self.0.lock().await;
        loop {
            match probe {
                Probe::Done(verdict, at) if at.elapsed() < FRESH => return verdict.clone(),
                Probe::Running(verdict) => {
                    let verdict = verdict.await.unwrap_or_else(|cause| Err(cause.to_string()));
                    *probe = Probe::Done(verdict, Instant::now());
                }
                Probe::None | Probe::Done(..) => {
                    let ((sender, receiver), control) = (oneshot::channel(), control.clone());
                    tokio::task::spawn_blocking(move || sender.send(check(&control)));
                    *probe = Probe::Running(receiver);
                }
            }
        }
    }
}

fn check(control: &Control) -> Verdict {
    write(&control.store)?;
    match control.monitor.disk() {
        Some(disk) if disk.free_bytes < LEAST_FREE_BYTES => {
            Err("the disk of the data folder is full; make room on it, or delete records".into())
        }
        _ => Ok(()),
    }
}

fn write(store: &Store) -> Verdict {
    let written = store.reserved().put(PROBES, "ready", []).and_then(|_| store.sync());
    written.map_err(|cause| format!("the store cannot write: {cause}"))
}

#[cfg(test)]
mod tests {
    use tenon_store::Options;

    use super::*;

    #[test]
    fn a_store_that_takes_no_writes_is_not_ready() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(Options::default().folder(folder.path())).unwrap();
        assert_eq!(write(&store), Ok(()));
        store.close().unwrap();
        assert!(write(&store).unwrap_err().starts_with("the store cannot write: "));
    }
}
