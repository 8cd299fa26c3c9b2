//! The longest that index growth, cleaning and a checkpoint hold up one put.
//!
//! A virtual machine stalls too, and may charge that to the thread as CPU time. But its stalls come at
//! random, while a seeded store's pauses come at the same puts in every run.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tenon_store::{Options, Store};

use super::RECORDS;
use super::records::{Key, TABLE, check, key, loaded, random_keys, value};
use crate::lab::Lab;
use crate::process::scratch_dir;
use crate::table::{Goal, median, print_columns, print_row};

const GOAL_MS: f64 = 1.0;
const RUNS: usize = 5;

/// Runs are compared by stretches of this many operations, so a pause may move a little between them.
const STRETCH: u32 = 1024;

/// The fewest records of a trial. Fewer might fill too few segments to be cleaned.
const FEWEST_RECORDS: u32 = 1_000_000;

const CHECKPOINTS: u32 = 9;
const PATIENCE: Duration = Duration::from_secs(600);

pub fn in_memory(lab: &Lab) -> Result<()> {
    let records = lab.shrunk(RECORDS).max(FEWEST_RECORDS);
    let (mut growth, mut cleaning, mut reads) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..RUNS {
        let store = loaded(Options::default(), 0)?;
        let get = |key: Key| Ok(store.get(TABLE, key).map(|it| check(&key, it.as_deref()))?);
        growth.push(longest_ms(lab, records, (0..).map(key), |key| put(&store, key))?);
        let loaded_bytes = store.used_bytes();
        cleaning.push(longest_ms(lab, records, random_keys(records, 1), |key| put(&store, key))?);
        reads.push(longest_ms(lab, records, random_keys(records, 2), get)?);
        // Without cleaning, all but the index would have doubled.
        ensure!(
            store.used_bytes() < loaded_bytes / 4 * 7,
            "the overwrites have led to no cleaning"
        );
    }

    print_columns(&["Longest in every run", "Longest in any run"]);
    for (name, runs, has_goal) in [
        ("index growth: 10M inserts", growth, true),
        ("cleaning: 10M overwrites of those", cleaning, true),
        ("neither: 10M gets", reads, false),
    ] {
        let least = |at: usize| runs.iter().map(|run| run[at]).fold(f64::INFINITY, f64::min);
        let in_every = (0..runs[0].len()).map(least).fold(0.0, f64::max);
        let in_any = runs.iter().flatten().copied().fold(0.0, f64::max);
        print_ms(name, [in_every, in_any], has_goal);
    }
    Ok(())
}

/// Synced puts, one at a time. Each adds a marker to the journal, and when that is full a checkpoint
/// is written, which changes the file's first superblock.
pub fn checkpoint(lab: &Lab) -> Result<()> {
    let (folder, records) = (scratch_dir()?, lab.shrunk(RECORDS));
    let store = loaded(Options::default().folder(folder.path()), records)?;
    let file = File::open(folder.path().join("log"))?;
    let superblock = || {
        let mut bytes = [0; 512];
        file.read_exact_at(&mut bytes, 0).map(|()| bytes)
    };
    let (mut with, mut without, mut last) = (Vec::new(), Vec::new(), superblock()?);
    let start = Instant::now();
    for key in random_keys(records, 1) {
        lab.interrupt.check()?;
        ensure!(
            start.elapsed() < PATIENCE,
            "{} puts have led to too few checkpoints",
            without.len()
        );
        let ms = time_ms(|| put(&store, key))?;
        let before = std::mem::replace(&mut last, superblock()?);
        if before == last { &mut without } else { &mut with }.push(ms);
        if with.len() == lab.shrunk(CHECKPOINTS) as usize {
            break;
        }
    }

    print_columns(&["Median", "Longest"]);
    for (name, times, has_goal) in
        [("a synced put that waits for a checkpoint", with, true), ("any other", without, false)]
    {
        let longest = times.iter().copied().fold(0.0, f64::max);
        print_ms(name, [median(times, |ms| *ms), longest], has_goal);
    }
    Ok(())
}

/// Runs `operation` on about `count` of `keys`, and returns the longest time in each stretch.
fn longest_ms(
    lab: &Lab,
    count: u32,
    mut keys: impl Iterator<Item = Key>,
    operation: impl Fn(Key) -> Result<()>,
) -> Result<Vec<f64>> {
    let stretch = |_| {
        lab.interrupt.check()?;
        let mut keys = keys.by_ref().take(STRETCH as usize);
        keys.try_fold(0.0, |longest, key| Ok(time_ms(|| operation(key))?.max(longest)))
    };
    (0..count.div_ceil(STRETCH)).map(stretch).collect()
}

fn time_ms(operation: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    operation().map(|()| start.elapsed().as_secs_f64() * 1e3)
}

fn put(store: &Store, key: Key) -> Result<()> {
    Ok(store.put(TABLE, key, value(&key)).map(drop)?)
}

/// The goal is for the first figure.
fn print_ms(name: &str, figures: [f64; 2], has_goal: bool) {
    let goal = if has_goal { Goal::Under(figures[0], GOAL_MS, "ms") } else { Goal::None };
    print_row(name, &figures.map(|ms| format!("{ms:.3} ms")), goal);
}
