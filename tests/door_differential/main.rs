//! Sends the same random commands to the Redis door and to a real Valkey, and compares the replies.
//!
//! Each case follows from a seed. `TENON_SEEDS=0..10000` runs others than the first few. A failure
//! lists the commands that lead to each difference: `0>` marks one that the first connection sent,
//! and `1|` one that the second sent without waiting for its reply.

mod commands;
mod framing;
mod judge;
mod pair;
#[path = "../../benches/compare/process.rs"]
#[expect(dead_code, reason = "the benchmark uses the rest")]
mod process;
mod script;
#[path = "../../benches/compare/valkey.rs"]
#[expect(dead_code, reason = "the benchmark uses the rest")]
mod valkey;
mod wire;
mod words;

use std::collections::BTreeSet;

use tenon_server::Durability;

use crate::pair::Pair;
use crate::wire::{Connection, shown};
use crate::words::{Word, Words, word};

/// A run ends once it has found so many.
const MOST_DIFFERENCES: usize = 10;

/// Fails with what `difference` says of the first `count` seeds, or of those in `TENON_SEEDS`.
fn assert_no_seed_differs(count: u64, difference: impl Fn(u64) -> Option<String>) {
    let seeds = std::env::var("TENON_SEEDS").map_or(0..count, |text| {
        let (start, end) = text.split_once("..").expect("TENON_SEEDS is FROM..TO");
        start.parse().unwrap()..end.parse().unwrap()
    });
    assert!(!seeds.is_empty(), "TENON_SEEDS names no seed");
    let describe =
        |seed| Some(format!("TENON_SEEDS={seed}..{}\n{}\n", seed + 1, difference(seed)?));
    let found: String = seeds.filter_map(describe).take(MOST_DIFFERENCES).collect();
    assert!(found.is_empty(), "the replies differ:\n{found}");
}

#[test]
#[ignore = "needs valkey-server on PATH or in VALKEY_SERVER"]
fn random_commands_get_valkeys_replies() {
    let pair = Pair::start(Durability::Off);
    assert_no_seed_differs(500, |seed| pair.difference(script::script(seed, &pair.password)));
}

#[test]
#[ignore = "needs valkey-server on PATH or in VALKEY_SERVER"]
fn random_commands_get_valkeys_replies_when_those_wait_for_the_disk() {
    let pair = Pair::start(Durability::Sync);
    assert_no_seed_differs(50, |seed| pair.difference(script::script(!seed, &pair.password)));
}

#[test]
#[ignore = "needs valkey-server on PATH or in VALKEY_SERVER"]
fn malformed_requests_get_valkeys_errors_and_end_the_same_connections() {
    let pair = Pair::start(Durability::Off);
    assert_no_seed_differs(600, |seed| {
        let bytes = framing::malformed(seed);
        let [valkey, tenon] = pair.connect_afresh().map(|it| it.finish(&bytes));
        let [sent, expected, got] = [&bytes, &valkey, &tenon].map(|bytes| shown(bytes));
        (valkey != tenon).then(|| format!("  {sent}\n  Valkey: {expected}\n  Tenon:  {got}"))
    });
}

#[test]
#[ignore = "needs valkey-server on PATH or in VALKEY_SERVER"]
fn a_scan_to_the_end_finds_valkeys_keys() {
    let pair = Pair::start(Durability::Off);
    assert_no_seed_differs(100, |seed| {
        let mut words = Words::new(seed);
        let mut fill = vec![word("MSET")];
        for _ in 0..words.rng.u32(1..300) {
            fill.extend([[words.key(), words.key(), words.key()].concat(), word("x")]);
        }
        let (pattern, count) = ([words.pattern(), word("*")].concat(), words.pick(&[1, 10, 1000]));
        let [valkey, tenon] = pair.connect_afresh().map(|mut connection| {
            assert!(connection.ask(&fill).is("+OK\r\n"));
            scan(&mut connection, &pattern, count)
        });
        let odd: Vec<_> = valkey.symmetric_difference(&tenon).map(|key| shown(key)).collect();
        let pattern = shown(&pattern);
        (!odd.is_empty())
            .then(|| format!("  MATCH {pattern} COUNT {count}: only one finds {odd:?}"))
    });
}

fn scan(connection: &mut Connection, pattern: &[u8], count: u32) -> BTreeSet<Word> {
    let (mut cursor, mut keys) = (word(0), BTreeSet::new());
    for _ in 0..10_000 {
        let command = [b"SCAN", &cursor[..], b"MATCH", pattern, b"COUNT", &word(count)];
        let page = connection.ask(&command);
        let [next, found] = &page.items[..] else { panic!("SCAN answers {page}") };
        keys.extend(found.items.iter().map(|key| key.bulk().unwrap().to_vec()));
        cursor = next.bulk().unwrap().to_vec();
        if cursor == b"0" {
            return keys;
        }
    }
    panic!("the scan does not end");
}
