//! Runs production nodes and stores on simulated machines, with faults in every phase, and checks what
//! their clients saw.
//!
//! A seed repeats exactly. `TENON_SEEDS=0..10000` runs others than the first few, and `TENON_TRACE=1`
//! tells what happens in them.

mod client;
mod cluster;
mod coverage;
#[expect(dead_code, reason = "it is a link to the file of the store's simulation")]
mod disk;
mod etcd;
mod executor;
mod faults;
mod history;
mod keys;
mod machine;
mod network;
mod operator;
mod phases;
mod server;
mod tier;
mod verdict;

use cluster::{Plan, Sabotage};
use coverage::Coverage;

fn run(seed: u64, adjust: impl FnOnce(&mut Plan) + Send) -> Result<u64, String> {
    cluster::run(seed, adjust, &mut Coverage::default())
}

#[test]
fn histories_are_linearizable_and_all_comes_to_rest_after_any_faults() {
    let given = std::env::var("TENON_SEEDS").ok();
    let (start, end) = given.as_deref().unwrap_or("0..150").split_once("..").expect("a range");
    let mut coverage = Coverage::default();
    let failures = (start.parse().unwrap()..end.parse().unwrap()).filter_map(|seed: u64| {
        let failure = cluster::run(seed, |_| {}, &mut coverage).err()?;
        Some(format!("seed {seed}: {}", failure.lines().next()?))
    });
    let failures = Vec::from_iter(failures.take(20));
    println!("{coverage}");
    assert!(failures.is_empty(), "{failures:#?}");
    if given.is_none() {
        assert_eq!(coverage.never_met(), []);
    }
}

#[test]
fn slots_move_with_no_faults() {
    (0..5).for_each(|seed| _ = run(seed, |plan| plan.has_faults = false).unwrap());
}

#[test]
fn a_seed_repeats_exactly() {
    let digests = || Vec::from_iter((0..5).map(|seed| run(seed, |_| {})));
    assert_eq!(digests(), digests());
}

#[test]
fn a_hundred_nodes_do_the_same() {
    let enlarge = |plan: &mut Plan| {
        (plan.machines, plan.tenants, plan.is_durable) = (100, 30, true);
        (plan.order_pause_ms, plan.fault_pause_ms) = (200, 300);
    };
    run(0, enlarge).unwrap();
}

fn is_caught(sabotage: Sabotage) -> bool {
    let mut failures =
        (0..300).filter_map(|seed| run(seed, |it| it.sabotage = Some(sabotage)).err());
    failures.any(|failure| failure.contains("is not linearizable"))
}

#[test]
fn serving_with_no_view_is_caught() {
    assert!(is_caught(Sabotage::IgnoreView));
}

#[test]
fn a_clock_that_makes_leases_last_is_caught() {
    assert!(is_caught(Sabotage::LyingClock));
}

#[test]
fn answering_before_the_backup_has_an_epoch_is_caught() {
    assert!(is_caught(Sabotage::AnswerEarly));
}
