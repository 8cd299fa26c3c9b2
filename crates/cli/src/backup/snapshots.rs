//! Has each node of a cluster, or the one server, take a snapshot, so that each record is in just one.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tenon_bench::Interrupt;
use tenon_client::blocking::Client;
use tenon_client::{Backup, ErrorKind, Url};

use crate::output;
use crate::target::Target;

/// How long the server may take over a snapshot, or an object that it fetches from its shared tier.
const TIMEOUT: Duration = Duration::from_secs(300);
/// While slots move, it is tried again after this pause, for this long.
const PAUSE: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(600);

/// One that a node holds until this is dropped.
pub struct Snapshot {
    pub operator: Client,
    pub backup: Backup,
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        // If this fails, the server releases the snapshot by itself.
        _ = self.operator.with_timeout(PAUSE * 4).end_backup(self.backup.id);
    }
}

/// The first is that of the node with the catalog.
pub fn take(target: &Target, interrupt: &Interrupt) -> Result<Vec<Snapshot>> {
    let (began, mut has_said) = (Instant::now(), false);
    loop {
        if let Some(snapshots) = attempt(target)? {
            return Ok(snapshots);
        }
        ensure!(
            began.elapsed() < PATIENCE,
            "slots are still moving; see `tenon cluster status`, and try again"
        );
        if !std::mem::replace(&mut has_said, true) {
            output::note(format_args!("waiting until no slots move"));
        }
        thread::sleep(PAUSE);
        interrupt.check()?;
    }
}

/// Gives none if slots have moved, or nodes have come or gone.
fn attempt(target: &Target) -> Result<Option<Vec<Snapshot>>> {
    let url = target.operator_url()?;
    let Some(asked) = begin(target, &url)? else { return Ok(None) };
    let Some(cluster) = asked.backup.cluster.clone() else { return Ok(Some(vec![asked])) };
    drop(asked);
    // The catalog's comes last, so that it has no tenant whose records were deleted before their own.
    let mut snapshots = Vec::new();
    for (name, address) in cluster.nodes.iter().rev() {
        let url = Url { address: address.clone(), ..url.clone() };
        let snapshot =
            begin(target, &url).with_context(|| format!("cannot back up node {name:?}"))?;
        let is_wanted = |it: &Snapshot| {
            it.backup.node.as_ref() == Some(name) && it.backup.cluster.as_ref() == Some(&cluster)
        };
        let Some(snapshot) = snapshot.filter(is_wanted) else { return Ok(None) };
        snapshots.insert(0, snapshot);
    }
    Ok(Some(snapshots))
}

fn begin(target: &Target, url: &Url) -> Result<Option<Snapshot>> {
    let operator = target.connect(url)?.with_timeout(TIMEOUT);
    match operator.begin_backup() {
        Err(error) if error.kind() == ErrorKind::Conflict => Ok(None),
        backup => Ok(Some(Snapshot { backup: backup?, operator })),
    }
}
