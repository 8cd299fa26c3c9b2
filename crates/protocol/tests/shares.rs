//! What `read_shares` promises, on racks drawn from a fixed seed.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tenon_protocol::shares::{Load, read_shares};

fn load((writes, reads, service_time): (f64, f64, f64)) -> Load {
    Load { writes, reads, service_time }
}

#[track_caller]
fn assert_shares(rack: &[(f64, f64, f64)], expected: &[f64]) {
    let shares = read_shares(&rack.iter().copied().map(load).collect::<Vec<_>>());
    assert_eq!(shares.len(), expected.len());
    let close = shares.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-12);
    assert!(close, "{shares:?} is not {expected:?}");
}

#[test]
fn gets_even_out_the_writes() {
    // Each node is to serve 40 requests.
    let rack = [(20.0, 30.0, 0.0), (10.0, 30.0, 0.0), (0.0, 30.0, 0.0)];
    assert_shares(&rack, &[2.0 / 9.0, 3.0 / 9.0, 4.0 / 9.0]);
}

#[test]
fn any_number_of_overloaded_nodes_get_nothing() {
    let rack = [(90.0, 5.0, 1.0), (2.0, 5.0, 1.0), (70.0, 5.0, 1.0), (0.0, 5.0, 1.0)];
    assert_shares(&rack, &[0.0, 0.45, 0.0, 0.55]);
}

#[test]
fn a_slow_node_gets_less_and_one_of_unknown_speed_is_ordinary() {
    let rack = [(0.0, 1.0, 3.0), (0.0, 1.0, 1.0), (0.0, 1.0, 1.0), (0.0, 1.0, 0.0)];
    assert_shares(&rack, &[0.1, 0.3, 0.3, 0.3]);
}

#[test]
fn a_rack_without_gets_shares_by_speed() {
    assert_shares(&[], &[]);
    assert_shares(&[(0.0, 0.0, 0.0)], &[1.0]);
    assert_shares(&[(0.0, 0.0, 0.0); 4], &[0.25; 4]);
    assert_shares(&[(9.0, 0.0, 1.0), (1.0, 0.0, 3.0)], &[0.75, 0.25]);
}

#[test]
fn a_few_gets_among_many_writes_go_to_the_least_busy_node() {
    assert_shares(&[(2e30, 1.0, 0.0), (1e30, 0.0, 0.0)], &[0.0, 1.0]);
}

#[test]
fn a_node_that_claims_to_take_no_time_does_not_get_everything() {
    let rack = [(0.0, 1.0, 1e-300), (0.0, 1.0, 1.0), (0.0, 1.0, 1.0)];
    assert_shares(&rack, &[100.0 / 102.0, 1.0 / 102.0, 1.0 / 102.0]);
}

fn hostile() -> impl Strategy<Value = f64> {
    let edges = vec![0.0, -1.0, f64::NAN, f64::INFINITY, f64::MAX, f64::MIN_POSITIVE, 5e-324];
    prop_oneof![prop::num::f64::ANY, prop::sample::select(edges), 0.0..100.0]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(8),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_numbers_give_shares_that_sum_to_one(
        rack in vec((hostile(), hostile(), hostile()).prop_map(load), 1..12),
    ) {
        let shares = read_shares(&rack);
        prop_assert_eq!(shares.len(), rack.len());
        prop_assert!(shares.iter().all(|share| (0.0..=1.0).contains(share)), "{shares:?}");
        prop_assert!((shares.iter().sum::<f64>() - 1.0).abs() < 1e-9, "{shares:?}");
    }

    /// If so, no get can be moved to make the busiest node less busy.
    #[test]
    fn a_node_that_has_a_share_is_no_busier_than_any_other(
        rack in vec((0.0..1000.0, 1.0..300.0, 1.0..20.0).prop_map(load), 1..40),
    ) {
        let reads: f64 = rack.iter().map(|node| node.reads).sum();
        let shares = read_shares(&rack);
        let busy = |i: usize| (rack[i].writes + shares[i] * reads) * rack[i].service_time;
        let least = (0..rack.len()).map(busy).fold(f64::INFINITY, f64::min);
        for i in (0..rack.len()).filter(|&i| shares[i] > 0.0) {
            prop_assert!(busy(i) <= least * (1.0 + 1e-9), "{} > {least}", busy(i));
        }
    }
}
