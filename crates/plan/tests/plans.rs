//! Whole plans: the thesis's figures, and the edges of what may be asked.

use tenon_plan::{Plan, Scenario, ServiceTimes, Spreading};

fn plan(change: impl FnOnce(&mut Scenario)) -> Plan {
    let mut scenario = Scenario::THESIS;
    change(&mut scenario);
    Plan::new(&scenario).unwrap()
}

/// The thesis's cluster, with no time spent on replication.
fn thesis(rack_size: usize, writes: f64, remote_read: f64) -> Plan {
    let service_us = ServiceTimes { remote_read, ..ServiceTimes::THESIS };
    Plan::new(&Scenario { rack_size, writes, service_us, moves: 0, ..Scenario::THESIS }).unwrap()
}

#[track_caller]
fn assert_near(ours: f64, theirs: f64) {
    assert!((ours / theirs - 1.0).abs() < 0.15, "{ours} is not within 15% of {theirs}");
}

#[test]
fn read_only_speedups_are_the_thesiss() {
    let racks_of_16 = thesis(16, 0.0, 8.4);
    assert_near(racks_of_16.ideal_speedup, 9.9);
    assert_near(racks_of_16.outcome(Spreading::Static, false).speedup.mean, 6.0);
    assert_near(thesis(16, 0.0, 5.8).outcome(Spreading::Static, false).speedup.mean, 8.6);
}

/// The thesis shows one placement, and for racks of 64 it is an unlucky one: the mean is 18.5.
#[test]
fn the_thesiss_speedup_for_racks_of_64_is_among_those_of_the_seeds() {
    let plan = plan(|it| (it.rack_size, it.writes, it.moves, it.seeds) = (64, 0.0, 0, 100));
    let speedup = plan.ideal_speedup_by_seed;
    assert!(speedup.min < 16.0 && (18.0..19.0).contains(&speedup.mean), "{speedup:?}");
}

#[test]
fn speedups_with_writes_are_the_thesiss() {
    assert_near(thesis(64, 0.05, 8.4).ideal_speedup, 9.0);
    assert_near(thesis(16, 0.05, 5.8).hottest_rack_adaptive_gain.mean, 1.36);
}

#[test]
fn pooling_needs_fewer_copies_than_replication_alone() {
    let plan = plan(|it| it.seeds = 4);
    let [alone, pooled] = [Spreading::None, Spreading::Static].map(|it| plan.outcome(it, true));
    assert!(alone.speedup.min > 5.0 && pooled.speedup.min > 5.0, "{plan:#?}");
    assert!(pooled.copies.max < alone.copies.min, "{plan:#?}");
}

#[test]
fn without_skew_pooling_only_costs_its_remote_reads() {
    let plan = plan(|it| (it.zipf, it.writes, it.seeds) = (0.0, 0.0, 1));
    assert!((plan.ideal_speedup - 1.0).abs() < 0.01);
    let unpooled = plan.outcome(Spreading::None, false);
    assert!((0.98..1.0).contains(&unpooled.utilization.mean), "{unpooled:?}");
    let cost = (5.0 + 15.0 * 8.4) / 16.0 / 5.0;
    assert!((plan.outcome(Spreading::Static, false).speedup.mean * cost - 1.0).abs() < 0.01);
}

#[test]
fn the_seeds_decide_the_plan_and_the_median_seed_can_be_run_alone() {
    let from = |first_seed, seeds| {
        plan(|it| (it.nodes, it.first_seed, it.seeds) = (32, first_seed, seeds))
    };
    assert_eq!(from(u64::MAX, 3), from(u64::MAX, 3));
    assert_ne!(from(1, 3).outcomes, from(2, 3).outcomes);

    let three = from(1, 3).outcomes.remove(0);
    let (rates, alone) = (three.requests_per_sec, from(three.median_seed, 1).outcomes.remove(0));
    let median = 3.0 * rates.mean - rates.min - rates.max;
    assert!((alone.requests_per_sec.mean / median - 1.0).abs() < 1e-9);
}

#[test]
fn workers_multiply_the_load() {
    let rate = |workers| {
        let plan = plan(|it| (it.nodes, it.seeds, it.workers) = (16, 1, workers));
        (plan.outcomes[0].requests_per_sec.mean, plan.outcomes[0].utilization.mean)
    };
    assert_eq!((rate(1).0 * 4.0, rate(1).1), rate(4));
}

#[test]
fn any_scenario_within_the_limits_gives_sound_figures_and_a_plot() {
    let mut rng = fastrand::Rng::with_seed(8);
    for _ in 0..100 {
        let nodes = rng.choice([1, 2, 5, 12]).unwrap();
        let [local_read, remote_read, write] =
            [(); 3].map(|()| rng.choice([0.001, 0.1, 5.0, 1e6]).unwrap());
        let round_trip_us = rng.choice([0.0, 35.0]).unwrap();
        let idle_us = round_trip_us + f64::max(local_read, remote_read).max(write);
        let scenario = Scenario {
            nodes,
            rack_size: rng.usize(1..=nodes),
            zipf: rng.choice([0.0, 0.5, 1.0, 10.0]).unwrap(),
            writes: rng.choice([0.0, 1e-300, 0.05, 1.0]).unwrap(),
            records: rng.choice([1, 3, 1000, 65_537, 1_000_000_000_000_000]).unwrap(),
            shards: rng.choice([1, 1_000_000]).unwrap(),
            service_us: ServiceTimes { local_read, remote_read, write },
            round_trip_us,
            p99_us: rng.choice([idle_us + 0.001, idle_us * 3.0, 6e7]).unwrap(),
            seeds: 1,
            ..Scenario::THESIS
        };
        let plan = Plan::new(&scenario).unwrap();
        let is_sound = |figure: f64| figure.is_finite() && figure > 0.0;
        assert!(is_sound(plan.ideal_speedup), "{plan:#?}");
        assert!(is_sound(plan.hottest_rack_adaptive_gain.mean), "{plan:#?}");
        assert!(plan.outcomes.iter().all(|it| is_sound(it.speedup.mean)), "{plan:#?}");
        assert!(plan.plot().contains("adaptive, replicated"));
    }
}

#[test]
fn a_scenario_beyond_the_limits_is_refused_with_the_remedy() {
    let refuses = |change: fn(&mut Scenario), remedy: &str| {
        let mut scenario = Scenario::THESIS;
        change(&mut scenario);
        let refusal = Plan::new(&scenario).unwrap_err().to_string();
        assert!(refusal.contains(remedy), "{refusal}");
    };
    refuses(|it| it.nodes = 0, "--nodes must be from 1 to 10000");
    refuses(|it| it.nodes = usize::MAX, "--nodes must be from 1 to 10000");
    refuses(|it| it.rack_size = 0, "--rack-size must be from 1 to --nodes, 512");
    refuses(|it| it.rack_size = 513, "--rack-size");
    refuses(|it| it.workers = 0, "--workers");
    refuses(|it| it.zipf = f64::NAN, "--zipf");
    refuses(|it| it.writes = 5.0, "such as 0.05 or 5%");
    refuses(|it| it.records = 0, "--records");
    refuses(|it| it.shards = 0, "--shards");
    refuses(|it| it.moves = usize::MAX, "--moves");
    refuses(|it| it.seeds = 0, "--seeds");
    refuses(|it| (it.nodes, it.seeds) = (10_000, 1000), "lower --seeds to 50");
    refuses(|it| it.service_us.write = 0.0, "--write must be from 1ns");
    refuses(|it| it.round_trip_us = -1.0, "--round-trip");
    refuses(|it| it.p99_us = 40.0, "43.30 µs on an idle node");
}
