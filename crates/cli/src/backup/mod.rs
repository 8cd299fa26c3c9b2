//! `tenon backup`: copies a snapshot from the server, through this process, to where it is kept.

mod parts;
mod refill;
mod restore;
mod snapshots;

use std::io;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;
use tenon_bench::Interrupt;
use tenon_store::{BACKUP_MANIFEST, Tier};

use self::parts::Part;
pub use self::restore::Restore;
use self::snapshots::Snapshot;
use crate::output::{self, progress};
use crate::target::Target;

/// How many objects of a node are copied at once. As many of the largest fit a connection's unsent replies.
const LANES: usize = 3;

#[derive(clap::Args)]
pub struct Backup {
    /// A folder on this machine, or an s3://, az:// or gs:// URL, that holds no backup yet
    #[arg(value_name = "DEST")]
    destination: String,
}

impl Backup {
    pub fn run(self, target: &Target) -> Result<()> {
        let tier = &*tenon_tier::open(&self.destination)?;
        target.operator()?;
        check_vacant(tier)?;
        let interrupt = Interrupt::watch()?;
        let snapshots = snapshots::take(target, &interrupt)?;
        let copied = copy(&snapshots, tier, &interrupt);
        let bytes = HumanBytes(copied.context("the backup is incomplete; run it again")?);
        output::note(format_args!("backed up {bytes} to {}", tier.describe("")));
        Ok(())
    }
}

/// Whether `tier` holds a whole backup: the manifest is written last.
pub fn is_in(tier: &dyn Tier) -> Result<bool> {
    match tier.get(BACKUP_MANIFEST, None) {
        Ok(_) => Ok(true),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(cause) => Err(cause).context(format!("cannot read {}", tier.describe(""))),
    }
}

fn check_vacant(tier: &dyn Tier) -> Result<()> {
    ensure!(!is_in(tier)?, "{} holds a backup already; name a new place", tier.describe(""));
    Ok(())
}

/// Copies all parts at once, and returns how many bytes that was.
fn copy(snapshots: &[Snapshot], tier: &dyn Tier, interrupt: &Interrupt) -> Result<u64> {
    let total_bytes =
        snapshots.iter().flat_map(|it| &it.backup.objects).map(|(_, bytes)| bytes).sum();
    let (bar, has_failed) = (progress::bytes("backing up", total_bytes), AtomicBool::new(false));
    let read = |part: usize, name: &str| {
        let Snapshot { operator, backup } = &snapshots[part];
        interrupt.check()?;
        let contents = operator.read_backup(backup.id, name)?;
        bar.inc(contents.len() as u64);
        anyhow::Ok(contents)
    };
    let write = |part: usize, name: &str, contents| {
        let part = Part(tier, part);
        part.put(name, contents).with_context(|| format!("cannot write {}", part.describe(name)))
    };

    // They are written last, and a snapshot that has long been copied may be gone by then.
    let manifests =
        (0..snapshots.len()).map(|part| read(part, BACKUP_MANIFEST)).collect::<Result<Vec<_>>>()?;
    let queues: Vec<_> = snapshots.iter().map(|it| Mutex::new(it.backup.objects.iter())).collect();
    let lane = |part: usize| {
        let next = || {
            queues[part]
                .lock()
                .expect("a lane does not panic")
                .find(|(name, _)| name != BACKUP_MANIFEST)
        };
        // A failure leaves nothing for the other lanes to take.
        std::iter::from_fn(|| next().filter(|_| !has_failed.load(Ordering::Relaxed)))
            .try_for_each(|(name, _)| write(part, name, read(part, name)?))
            .inspect_err(|_| has_failed.store(true, Ordering::Relaxed))
    };
    thread::scope(|scope| {
        let lanes: Vec<_> =
            (0..LANES * snapshots.len()).map(|at| scope.spawn(move || lane(at / LANES))).collect();
        lanes.into_iter().try_for_each(|lane| lane.join().expect("a lane does not panic"))
    })?;
    // Another backup may have been finished in the same place meanwhile.
    check_vacant(tier)?;
    parts::write_count(tier, snapshots.len())?;
    manifests
        .into_iter()
        .enumerate()
        .rev()
        .try_for_each(|(part, it)| write(part, BACKUP_MANIFEST, it))?;
    Ok(total_bytes)
}
