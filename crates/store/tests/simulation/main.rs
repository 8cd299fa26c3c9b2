//! Runs the production store on a simulated disk, with crashes during commits, cleaning, checkpoints
//! and recovery. A seed repeats exactly. `TENON_SEEDS=0..10000` runs others than the first few.

mod disk;
mod world;

use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};

use disk::SyncOf;
use world::Coverage;

fn first_failure(seeds: Range<u64>, skips: Option<SyncOf>, coverage: &mut Coverage) -> Option<u64> {
    let mut fails = |seed: &u64| {
        panic::catch_unwind(AssertUnwindSafe(|| world::run(*seed, skips, coverage))).is_err()
    };
    seeds.into_iter().find(|seed| fails(seed))
}

/// One test, since turns on another thread would change when memory is freed.
#[test]
fn nothing_acknowledged_is_lost_unless_a_sync_is_left_out() {
    let given = std::env::var("TENON_SEEDS").ok();
    let (start, end) = given.as_deref().unwrap_or("0..150").split_once("..").expect("a range");
    let mut coverage = Coverage::default();
    assert_eq!(
        first_failure(start.parse().unwrap()..end.parse().unwrap(), None, &mut coverage),
        None
    );
    println!("{coverage:?}");
    if given.is_some() {
        return;
    }
    assert!(coverage.has_reached_all());
    for skips in [SyncOf::Marker, SyncOf::Checkpoint, SyncOf::Superblock] {
        assert!(
            first_failure(0..2000, Some(skips), &mut Coverage::default()).is_some(),
            "{skips:?} is not missed"
        );
    }
}
