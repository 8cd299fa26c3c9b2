//! A peer that copies one word at a time, so that the owner's threads can run between any two.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::task::{Poll, Waker};

use tempfile::TempDir;

use super::{Fetch, Finding, LANDING_BYTES, Lookup, MOST_RECORD_BYTES, Region, Terms};
use crate::engine::{Change, Clearing, Custody, NEVER, Step, format, open_disk, with_turn};
use crate::interleavings::{Actor, explore_as, nothing, switch_point};
use crate::memory::Sharing;
use crate::{Durability, Expiry, ManualClock, Options, Store, Table, Tenant};

const VIEW: u32 = 7;
const LEASE_END_US: u64 = 1000;

#[derive(Debug, PartialEq)]
enum Found {
    Sure(Option<Vec<u8>>),
    Early(Option<Vec<u8>>),
    Unsure,
}

fn sure(value: &str) -> Found {
    Found::Sure(Some(value.into()))
}

struct Peer {
    regions: Vec<File>,
    view: u32,
    owner_us: u64,
    now_ms: u64,
    /// Is shown what has landed, and may change it.
    tamper: fn(Fetch, &mut [u8]),
}

impl Peer {
    fn of(store: &Store) -> Self {
        store.membership().post_standing(|| (Some(VIEW), LEASE_END_US));
        let regions = store.membership().regions().unwrap();
        Self { regions, view: VIEW, owner_us: 0, now_ms: 0, tamper: |_, _| {} }
    }

    fn get_all(&self, keys: &[(&Tenant, Table, &[u8])]) -> Vec<Found> {
        let mut buffer = vec![0; LANDING_BYTES + 8];
        let start = buffer.as_ptr().align_offset(8);
        let (landed, mut lookup) = (&mut buffer[start..][..LANDING_BYTES], Lookup::default());
        let (mut found, mut fetches): (Vec<_>, Vec<Fetch>) = Default::default();
        for (label, (tenant, table, key)) in keys.iter().enumerate() {
            assert!(lookup.add(tenant, (*table, key), label));
        }
        while !lookup.is_empty() {
            lookup.advance(landed, &mut fetches);
            if fetches.is_empty() {
                let terms =
                    Terms { view: self.view, owner_us: self.owner_us, now_ms: || self.now_ms };
                lookup
                    .conclude(landed, terms, |label, finding| found.push((label, owned(finding))));
            }
            // In no order that the lookup could count on.
            for fetch in fetches.drain(..).rev() {
                if self.copy(fetch, landed).is_err() {
                    lookup.fail(fetch.tag);
                }
            }
        }
        found.sort_by_key(|(label, _)| *label);
        found.into_iter().map(|(_, found)| found).collect()
    }

    fn copy(&self, fetch: Fetch, landed: &mut [u8]) -> std::io::Result<()> {
        let place = &mut landed[fetch.into as usize..][..fetch.len as usize];
        for (at, word) in place.chunks_mut(8).enumerate().rev() {
            switch_point();
            self.regions[usize::from(fetch.region)]
                .read_exact_at(word, fetch.offset + 8 * at as u64)?;
        }
        (self.tamper)(fetch, place);
        Ok(())
    }

    fn get(&self, tenant: &Tenant, key: impl AsRef<[u8]>) -> Found {
        self.get_all(&[(tenant, Table::DEFAULT, key.as_ref())]).remove(0)
    }
}

fn owned(finding: Finding) -> Found {
    match finding {
        Finding::Sure(value) => Found::Sure(value.map(Into::into)),
        Finding::Early(value, _) => Found::Early(value.map(Into::into)),
        Finding::Unsure => Found::Unsure,
    }
}

fn options() -> Options {
    Options::default().memory_bytes(64 << 20).seed(7).sharing(Sharing::Mapped)
}

/// A store with `value` under the key `k`.
fn holding(options: Options, value: &str) -> (Store, Peer) {
    let store = Store::open(options).unwrap();
    store.put(Table::DEFAULT, "k", value).unwrap();
    let peer = Peer::of(&store);
    (store, peer)
}

#[test]
fn a_peer_finds_what_the_owner_does_and_keeps_tenants_and_tables_apart() {
    let store = Store::open(options()).unwrap();
    let (peer, other, wide) =
        (Peer::of(&store), store.create_tenant().unwrap(), Table::new(1 << 20));
    let places = [(&*store, Table::DEFAULT), (&*store, wide), (&other, Table::DEFAULT)];
    let mut random = fastrand::Rng::with_seed(1);
    let keys: Vec<_> = (0..600).map(|number| number.to_string().repeat(1 + number % 90)).collect();
    for _ in 0..4000 {
        let ((tenant, table), key) = (places[random.usize(..3)], &keys[random.usize(..600)]);
        match random.u8(..4) {
            0 => _ = tenant.delete(table, key).unwrap(),
            _ => _ = tenant.put(table, key, vec![random.u8(..); random.usize(..700)]).unwrap(),
        }
    }
    for keys in keys.chunks(21) {
        let asked =
            keys.iter().flat_map(|key| places.map(|(it, table)| (it, table, key.as_bytes())));
        let asked: Vec<_> = asked.collect();
        let local = asked.iter().map(|(tenant, table, key)| tenant.get(*table, key).unwrap());
        let local: Vec<_> = local.map(|it| Found::Sure(it.map(|value| value.to_vec()))).collect();
        assert_eq!(peer.get_all(&asked), local);
    }
}

#[test]
fn records_that_overfill_the_landing_buffer_come_in_turns_and_a_larger_one_not_at_all() {
    let value = "v".repeat(MOST_RECORD_BYTES - 40);
    let (store, peer) = holding(options(), &value);
    let found = peer.get_all(&[(&*store, Table::DEFAULT, &b"k"[..]); 64]);
    assert!(found.iter().all(|found| *found == sure(&value)));
    store.put(Table::DEFAULT, "k", value + &"v".repeat(8)).unwrap();
    assert_eq!(peer.get(&store, "k"), Found::Unsure);
}

#[test]
fn only_the_expected_view_under_a_lease_that_lasts_is_trusted() {
    let (store, mut peer) = holding(options(), "v");
    peer.owner_us = LEASE_END_US - 1;
    assert_eq!(peer.get(&store, "k"), sure("v"));
    peer.owner_us = LEASE_END_US;
    assert_eq!(peer.get(&store, "k"), Found::Unsure);
    (peer.owner_us, peer.view) = (0, VIEW + 1);
    assert_eq!(peer.get(&store, "k"), Found::Unsure);
    store.membership().shut_out_peers();
    assert_eq!(Peer::of(&store).get(&store, "k"), Found::Unsure);
}

#[test]
fn a_tenant_that_moves_or_is_removed_is_left_to_the_owner() {
    let (store, peer) = holding(options(), "v");
    let custody =
        |has_strays| Custody { owned: tenon_slot::Slots::all(), has_strays, arrivals: vec![] };
    store.membership().set_custody(vec![((*store).clone(), custody(true))]);
    assert_eq!([peer.get(&store, "k"), peer.get(&store, "none")], [Found::Unsure, Found::Unsure]);
    store.membership().set_custody(vec![((*store).clone(), custody(false))]);
    assert_eq!([peer.get(&store, "k"), peer.get(&store, "none")], [sure("v"), Found::Sure(None)]);
    let other = store.create_tenant().unwrap();
    store.remove_tenant(other.id()).unwrap();
    assert_eq!(peer.get(&other, "k"), Found::Unsure);
}

#[test]
fn a_record_is_not_shown_once_either_clock_has_reached_its_expiry() {
    let clock = Arc::new(ManualClock::default());
    let (store, mut peer) = holding(options().clock(clock.clone()), "v");
    store.expire(Table::DEFAULT, "k", Expiry::AtMs(100)).unwrap();
    assert_eq!(peer.get(&store, "k"), sure("v"));
    peer.now_ms = 100;
    assert_eq!(peer.get(&store, "k"), Found::Unsure);
    peer.now_ms = 0;
    clock.set_ms(100);
    assert!(store.get(Table::DEFAULT, "k").unwrap().is_none());
    assert_eq!(peer.get(&store, "k"), Found::Unsure);
}

/// Options for a store that flushes only when it is told to.
fn by_hand(folder: &TempDir) -> Options {
    Store::open(Options::default().folder(folder.path())).unwrap().close().unwrap();
    let disk = open_disk(folder.path()).unwrap();
    format(&*disk, Some(7), 1 << 20).unwrap();
    options().simulated(disk, 1 << 20)
}

/// Writes the key `k`, and does not wait for the disk.
fn write(store: &Store, value: Option<&str>) {
    let key = store.key(Table::DEFAULT, b"k").unwrap();
    let put = value.map(|value| Change::put(key, value.as_bytes(), NEVER).unwrap());
    with_turn(|turn| store.write(&put.unwrap_or(Change::delete(key)), None, turn)).unwrap();
}

#[test]
fn what_is_not_durable_is_early_and_what_is_cold_is_left_to_the_owner() {
    let folder = tempfile::tempdir().unwrap();
    let options = by_hand(&folder);
    let store = Store::open(options.clone()).unwrap();
    let peer = Peer::of(&store);
    for value in [Some("v"), None, Some("w")] {
        write(&store, value);
        assert_eq!(peer.get(&store, "k"), Found::Early(value.map(Into::into)));
        store.step(Step::Flush).unwrap();
        assert_eq!(peer.get(&store, "k"), Found::Sure(value.map(Into::into)));
    }
    store.close().unwrap();
    let store = Store::open(options).unwrap();
    assert_eq!(Peer::of(&store).get(&store, "k"), Found::Unsure);
}

#[test]
fn under_periodic_durability_a_peer_shows_new_writes_for_as_long_as_the_owner_does() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(by_hand(&folder).durability(Durability::Periodic)).unwrap();
    let peer = Peer::of(&store);
    store.step(Step::Flush).unwrap();
    write(&store, Some("v"));
    assert!(peer.get(&store, "k") == sure("v") || store.released_epoch() != u64::MAX);
    while store.released_epoch() == u64::MAX {
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    assert_eq!(peer.get(&store, "k"), Found::Early(Some("v".into())));
}

#[test]
fn a_cleared_record_is_absent_only_once_its_clearing_has_ended_and_is_durable() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(by_hand(&folder)).unwrap();
    let (peer, mut clearing) = (Peer::of(&store), Clearing::new(&store, Table::ALL));
    write(&store, Some("v"));
    store.step(Step::Flush).unwrap();
    let mut found = Vec::new();
    while with_turn(|turn| clearing.step(turn, Waker::noop())) == Poll::Ready(Ok(true)) {
        found.push(peer.get(&store, "k"));
    }
    found.push(peer.get(&store, "k"));
    found.dedup();
    assert_eq!(found, [sure("v"), Found::Unsure, Found::Early(None)]);
    store.step(Step::Flush).unwrap();
    assert_eq!(peer.get(&store, "k"), Found::Sure(None));
}

#[test]
fn a_record_that_has_changed_on_its_way_is_not_shown() {
    let (store, mut peer) = holding(options(), "a value of some length");
    peer.tamper = |fetch, bytes| {
        if fetch.region == Region::Heap as u8 {
            bytes[30] ^= 1;
        }
    };
    assert_eq!(peer.get(&store, "k"), Found::Unsure);
}

#[test]
fn no_garbage_makes_a_lookup_panic_or_go_on_for_ever() {
    let (store, mut peer) = holding(options(), "value");
    (0..200).for_each(|number| _ = store.put(Table::DEFAULT, number.to_string(), "other").unwrap());
    fastrand::seed(1);
    peer.tamper = |_, bytes| {
        for _ in 0..fastrand::usize(..8).saturating_sub(5) {
            bytes[fastrand::usize(..bytes.len())] = fastrand::u8(..);
        }
    };
    let found: Vec<_> = (0..2000).map(|_| peer.get(&store, "k")).collect();
    assert!(found.contains(&sure("value")) && found.contains(&Found::Unsure));
}

impl Actor {
    /// What a peer finds under a key of one byte, unless it is unsure.
    fn peek(&self, key: u8) -> Option<Option<u8>> {
        match Peer::of(&self.store).get(&self.store, [key]) {
            Found::Sure(value) => Some(value.map(|value| value[0])),
            _ => None,
        }
    }
}

#[test]
fn a_peer_never_misses_a_key_while_pages_split_and_are_reused() {
    explore_as(
        Sharing::Mapped,
        |it| (0..4).for_each(|key| it.put(key, key)),
        &[
            |it| (10..30).for_each(|key| (it.put(key, key), it.clean()).0),
            |it| {
                (0..6)
                    .for_each(|key| assert!(it.peek(key % 4).is_none_or(|it| it == Some(key % 4))))
            },
        ],
        |it| (10..30).for_each(|key| assert_eq!(it.peek(key), Some(Some(key)))),
    );
}

#[test]
fn a_peer_never_sees_half_a_commit() {
    fn read_in_order(it: &Actor, first: u8, second: u8) {
        if let (Some(first), Some(second)) = (it.peek(first), it.peek(second)) {
            assert!(first <= second);
        }
    }
    explore_as(
        Sharing::Mapped,
        |it| (0..2).for_each(|key| it.put(key, 0)),
        &[
            |it| it.transact(|tx| (0..2).for_each(|key| tx.set(key, Some(1)))),
            |it| read_in_order(it, 0, 1),
            |it| read_in_order(it, 1, 0),
        ],
        nothing,
    );
}

#[test]
fn a_peer_sees_nothing_stale_while_segments_are_cleaned_and_reused() {
    explore_as(
        Sharing::Mapped,
        |it| it.put(0, 0),
        &[
            |it| (1..6).for_each(|value| (it.put(0, value), it.clean()).0),
            |it| {
                for _ in 0..3 {
                    let (before, found, after) = (it.get(0), it.peek(0), it.get(0));
                    assert!(found.is_none_or(|found| before <= found && found <= after));
                }
            },
        ],
        |it| assert_eq!(it.peek(0), Some(Some(5))),
    );
}
