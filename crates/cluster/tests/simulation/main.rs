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
use coverage::{Coverage, Event};
use faults::Fault;
use phases::Part;

/// The usual run has this many seeds, and more until each part has met each fault.
const USUAL_SEEDS: u64 = 80;
const MOST_FAILURES: usize = 20;

fn run(seed: u64, adjust: impl FnOnce(&mut Plan) + Send) -> Result<u64, String> {
    cluster::run(seed, adjust, &mut Coverage::default())
}

#[test]
fn histories_are_linearizable_and_all_comes_to_rest_after_any_faults() {
    let given = std::env::var("TENON_SEEDS").ok();
    let (start, end) = given.as_deref().unwrap_or("0..1000").split_once("..").expect("a range");
    let (mut coverage, mut failures) = (Coverage::default(), Vec::new());
    for seed in start.parse().unwrap()..end.parse().unwrap() {
        let failure = cluster::run(seed, |_| {}, &mut coverage).err();
        failures.extend(failure.map(|it| format!("seed {seed}: {}", it.lines().next().unwrap())));
        let is_enough = given.is_none() && seed >= USUAL_SEEDS && coverage.never_met().is_empty();
        if is_enough || failures.len() == MOST_FAILURES {
            break;
        }
    }
    println!("{coverage}");
    assert!(failures.is_empty(), "{failures:#?}");
    if given.is_none() {
        assert_eq!(coverage.never_met(), []);
        assert_eq!(coverage.never_seen(), [] as [Event; 0]);
    }
}

#[test]
fn slots_move_with_no_faults() {
    for (seed, is_durable) in [(0, true), (1, false)] {
        run(seed, |plan| (plan.has_faults, plan.is_durable) = (false, is_durable)).unwrap();
    }
}

#[test]
fn a_seed_repeats_exactly() {
    let digests = |seeds: [u64; 4]| seeds.map(|seed| run(seed, |_| {}));
    let (first, mut second) = (digests([0, 1, 2, 3]), digests([3, 2, 1, 0]));
    second.reverse();
    assert_eq!(first, second);
}

#[test]
fn a_hundred_nodes_do_the_same() {
    let enlarge = |plan: &mut Plan| {
        (plan.machines, plan.tenants, plan.is_durable, plan.leases) = (100, 20, true, 4);
        (plan.order_pause_ms, plan.fault_pause_ms, plan.watch_ms) = (200, 200, 500);
    };
    run(0, enlarge).unwrap();
}

/// A node is cut off, and is taken over while clients still reach it.
fn is_caught(sabotage: Sabotage) -> bool {
    let run = |seed, sabotage| {
        let trap = Some((Part::Streaming, Fault::Isolation));
        run(seed, |it| (it.is_durable, it.only_trap, it.sabotage) = (true, trap, sabotage))
    };
    let shows = |seed| run(seed, Some(sabotage)).is_err_and(|it| it.contains("not linearizable"));
    (0..300).any(|seed| shows(seed) && run(seed, None).is_ok())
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
