//! `tenon backup`: copies a snapshot from the server, through this process, to where it is kept.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;
use tenon_bench::Interrupt;
use tenon_client::blocking::Client;
use tenon_store::{BACKUP_MANIFEST, Tier};

use crate::target::Target;
use crate::{output, progress};

/// How many objects are copied at once. As many of the largest fit a connection's unsent replies.
const LANES: usize = 3;

/// How long the server may take over a snapshot, or an object that it fetches from its shared tier.
const TIMEOUT: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
pub struct Backup {
    /// A folder on this machine, or an s3://, az:// or gs:// URL, that holds no backup yet
    #[arg(value_name = "DEST")]
    destination: String,
}

impl Backup {
    pub fn run(self, target: &Target) -> Result<()> {
        let tier = &*tenon_tier::open(&self.destination)?;
        let operator = target.operator()?;
        check_vacant(tier)?;
        let patient = operator.with_timeout(TIMEOUT);
        let backup = patient.begin_backup()?;
        let copied = copy(&patient, &backup, tier);
        // If this fails, the server releases the snapshot by itself.
        _ = operator.end_backup(backup.id);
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

/// Returns how many bytes it copied.
fn copy(operator: &Client, backup: &tenon_client::Backup, tier: &dyn Tier) -> Result<u64> {
    let (manifest, segments) = backup.objects.split_last().context("the snapshot is empty")?;
    let total_bytes = backup.objects.iter().map(|(_, bytes)| bytes).sum();
    let (bar, interrupt) = (progress::bytes("backing up", total_bytes), Interrupt::watch()?);
    let copy_object = |(name, bytes): &(String, u64)| -> Result<()> {
        interrupt.check()?;
        let contents = operator.read_backup(backup.id, name)?;
        tier.put(name, contents)
            .with_context(|| format!("cannot write {}", tier.describe(name)))?;
        bar.inc(*bytes);
        Ok(())
    };

    let next = AtomicUsize::new(0);
    let lane = || {
        let mut taken = std::iter::from_fn(|| segments.get(next.fetch_add(1, Ordering::Relaxed)));
        // A failure leaves nothing for the other lanes to take.
        taken
            .try_for_each(copy_object)
            .inspect_err(|_| next.store(segments.len(), Ordering::Relaxed))
    };
    thread::scope(|scope| {
        let lanes = [(); LANES].map(|()| scope.spawn(lane));
        lanes.into_iter().try_for_each(|lane| lane.join().expect("a lane does not panic"))
    })?;
    // Another backup may have been finished in the same place meanwhile.
    check_vacant(tier)?;
    copy_object(manifest)?;
    Ok(total_bytes)
}
