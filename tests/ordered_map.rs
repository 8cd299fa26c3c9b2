//! The SDK's ordered map, inside a real extension, against `BTreeMap`.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};
use std::task::Waker;
use std::time::Duration;

use fastrand::Rng;
use tenon_protocol::{IntoArgs, List};
use tenon_runtime::{Extensions, Invocation, Limits, Pace, Progress, Runner, Runtime};
use tenon_store::engine::with_turn;
use tenon_store::{Options, Store, Table};
use tenon_test::{Extension, Typed};

const FIXTURE: &str = "tests/fixtures/map.rs";
const PATIENT: Limits = Limits { cpu_time: Duration::from_secs(60), ..Limits::DEFAULT };

type Key = (String, i32);
type Entry = (Key, String);

fn extension() -> Extension {
    let extension = Extension::from_file(FIXTURE);
    extension.set_limits(PATIENT);
    extension
}

/// Long keys make a deep tree of few entries.
fn key(random: &mut Rng) -> Key {
    let text = random.choice(["", "\0", "a", "a\0", "ab", "é"]).unwrap();
    (text.repeat(random.choice([1, 400]).unwrap()), random.i32(-150..150))
}

fn bound(random: &mut Rng) -> Bound<Key> {
    let key = key(random);
    [Bound::Included(key.clone()), Bound::Excluded(key), Bound::Unbounded][random.usize(..3)]
        .clone()
}

fn change(map: &Extension, model: &mut BTreeMap<Key, String>, entries: Vec<(Key, Option<String>)>) {
    let apply = |(key, value): (Key, _)| match value {
        Some(value) => model.insert(key, value),
        None => model.remove(&key),
    };
    let old: Vec<_> = entries.iter().cloned().map(apply).collect();
    let owned = |(key, value): (&Key, &String)| (key.clone(), value.clone());
    let whole =
        (model.first_key_value().map(owned), model.last_key_value().map(owned), model.len());
    assert_eq!(map.call("change", (Typed(entries),)), Ok(Typed((old, whole))));
}

fn scan(map: &Extension, model: &BTreeMap<Key, String>, random: &mut Rng) {
    let within = (bound(random), bound(random), (random.u8(..4) == 0).then(|| key(random).0));
    let (after, is_reversed) = (random.bool().then(|| key(random)), random.bool());
    let (skip, limit) = (random.usize(..3).pow(5), random.usize(..7).pow(4));
    let is_in = |(key, _): &Entry| {
        let is_past = after.as_ref().is_none_or(|it| if is_reversed { key < it } else { key > it });
        let bounds = (within.0.as_ref(), within.1.as_ref());
        is_past && within.2.as_ref().map_or(bounds.contains(key), |prefix| key.0 == *prefix)
    };
    let mut expected: Vec<Entry> = model.clone().into_iter().filter(is_in).collect();
    if is_reversed {
        expected.reverse();
    }
    let expected: Vec<_> = expected.into_iter().skip(skip).take(limit).collect();
    let scanned = map.call("scan", (Typed(&within), Typed(&after), is_reversed, skip, limit));
    assert!(scanned == Ok(Typed(expected)), "{within:?} {after:?} {is_reversed} {skip} {limit}");
}

#[test]
fn it_matches_a_btree_map_as_it_grows_and_shrinks_to_nothing() {
    for seed in 0..6 {
        let (map, mut model, random) = (extension(), BTreeMap::new(), &mut Rng::with_seed(seed));
        for round in 0..40 {
            let inserts_percent = if round < 20 { 85 } else { 15 };
            let entry = |_| {
                let value = "v".repeat(random.choice([0, 5, 5, 60, 3000]).unwrap());
                (key(random), (random.u8(..100) < inserts_percent).then_some(value))
            };
            let mut entries: Vec<_> = (0..150).map(entry).collect();
            if seed % 2 == 0 {
                entries.sort();
            }
            change(&map, &mut model, entries);
            (0..8).for_each(|_| scan(&map, &model, random));
        }
        let mut rest: Vec<_> = model.keys().map(|key| (key.clone(), None)).collect();
        random.shuffle(&mut rest);
        change(&map, &mut model, rest);
        assert_eq!(map.store().usage().records, 0);
    }
}

#[test]
fn it_holds_two_million_entries_under_one_tag() {
    const STEP: u32 = 2_654_435_761;
    let map = extension();
    for first in (0..2_000_000u32).step_by(20_000) {
        // Half are in order, and half fall between all those.
        let args = if first < 1_000_000 {
            (first * 4096, 4096, 20_000)
        } else {
            (first.wrapping_mul(STEP << 1) | 1, STEP << 1, 20_000)
        };
        map.call::<()>("fill", args).unwrap();
    }
    assert_eq!(map.call("numbers", ("ab",)), Ok((2_000_000, 3)));
    assert!(
        map.store().iter(Table::new(1)).all(|record| record.unwrap().0.starts_with(b"{numbers}"))
    );
}

#[test]
fn inserts_into_different_leaves_do_not_conflict() {
    let store = Store::open(Options::default()).unwrap();
    let extensions =
        Extensions::open(&Runtime::new().unwrap().with_limits(PATIENT), &store, &store).unwrap();
    extensions.push("map", "map.rs", &std::fs::read_to_string(FIXTURE).unwrap()).unwrap();
    extensions.call::<()>("map.fill", (1_000_000, u32::MAX - 999, 1000)).unwrap();
    // How many slices it takes to insert a number 99 times, while `other` is inserted after the first.
    let slices = |number: u32, other: Option<u32>| {
        let (mut runner, mut args) =
            (Runner::new(Pace::Own).unwrap().yielding_when(|_| true), Vec::new());
        (number, 0, 99).encode(&mut args);
        let mut progress = with_turn(|turn| {
            let invocation = Invocation { args: List::checked(&args), ..Invocation::default() };
            let function = extensions.find(b"map.fill", turn).unwrap();
            runner.start((function, &store), invocation, (turn, Waker::noop()), &mut Vec::new())
        });
        other.inspect(|other| extensions.call("map.fill", (*other, 0, 1)).unwrap());
        let mut yields = 0;
        while let Progress::Yielded(call) | Progress::SetAside(call) = progress {
            progress =
                with_turn(|turn| runner.resume(call, (turn, Waker::noop()), &mut Vec::new()));
            yields += 1;
        }
        yields
    };
    let alone = slices(500_001, None);
    assert!(slices(500_002, Some(900_001)) < alone * 3 / 2);
    assert!(slices(500_003, Some(500_004)) > alone * 3 / 2);
}
