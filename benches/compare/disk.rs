//! What the disk can do by itself, and how much of it a folder takes.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::process::scratch_dir;
use crate::table::median;

const BLOCK: [u8; 4096] = [b'b'; 4096];
const SYNCS: u64 = 500;

/// The median time of writing one block and calling `fdatasync`.
pub struct SyncTimes {
    /// At the end of a file, whose new size must be synced too.
    pub appending_us: f64,
    /// Over a block that the file has: the least that a sync can take.
    pub in_place_us: f64,
}

pub fn sync_times() -> Result<SyncTimes> {
    let dir = scratch_dir()?;
    let file = File::create(dir.path().join("blocks"))?;
    let pass = || {
        let times = (0..SYNCS).map(|block| {
            let start = Instant::now();
            file.write_all_at(&BLOCK, block * BLOCK.len() as u64)?;
            file.sync_data()?;
            Ok(start.elapsed().as_secs_f64() * 1e6)
        });
        anyhow::Ok(median(times.collect::<Result<_>>()?, |us| *us))
    };
    Ok(SyncTimes { appending_us: pass()?, in_place_us: pass()? })
}

/// Random direct reads of one block a second, 128 at a time, or `None` if there is no `fio`.
pub fn random_reads_per_sec(file_bytes: u64) -> Result<Option<f64>> {
    let flags = format!(
        "--name=reads --size={file_bytes} --rw=randread --bs=4k --direct=1 --ioengine=libaio \
         --iodepth=128 --time_based --runtime=5 --output-format=json"
    );
    let dir = scratch_dir()?;
    let output = match Command::new("fio").args(flags.split(' ')).current_dir(&dir).output() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        output => output?,
    };
    ensure!(output.status.success(), "fio failed: {}", String::from_utf8_lossy(&output.stderr));
    let report: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    report["jobs"][0]["read"]["iops"].as_f64().context("fio reported no rate").map(Some)
}

/// The blocks that are allocated under `path`, so a hole in a file counts for nothing. Neither does
/// a file that goes while they are counted.
pub fn allocated_bytes(path: &Path) -> u64 {
    let own = path.metadata().map_or(0, |it| it.blocks() * 512);
    let entries = path.read_dir().into_iter().flatten().flatten();
    own + entries.map(|entry| allocated_bytes(&entry.path())).sum::<u64>()
}
