//! Runs the production store under shuttle, which switches threads at every atomic and lock.

use std::cell::Cell;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::thread;

use crate::engine::{Abort, Change, NEVER, Session, Turn, Txn};
use crate::memory::Sharing;
use crate::{Cursor, ManualClock, Options, Store, Table, Version};

const SCHEDULES: usize = 400;

thread_local!(static IS_EXPLORING: Cell<bool> = const { Cell::new(false) });

pub fn is_exploring() -> bool {
    IS_EXPLORING.get() && !std::thread::panicking()
}

pub fn switch_point() {
    if is_exploring() {
        thread::sleep(Duration::ZERO);
    }
}

/// One thread's hold on the store.
pub struct Actor {
    pub store: Store,
    pub clock: Arc<ManualClock>,
    session: Session,
}

pub type Script = fn(&Actor);

/// Runs `before`, then the `scripts` side by side, then `after`, under many seeded schedules.
fn explore(before: Script, scripts: &'static [Script], after: Script) {
    explore_as(Sharing::Private, before, scripts, after);
}

pub fn explore_as(sharing: Sharing, before: Script, scripts: &'static [Script], after: Script) {
    let scenario = move || {
        let clock = Arc::new(ManualClock::default());
        let options = Options::default().memory_bytes(64 << 20).seed(7).clock(clock.clone());
        let options = options.lanes(NonZeroUsize::new(4).unwrap()).sharing(sharing);
        let store = Store::open(options).unwrap();
        let actor = |lane| {
            let (store, clock) = (store.clone(), clock.clone());
            move || Actor { store, clock, session: Session::new(lane) }
        };
        before(&actor(0)());
        IS_EXPLORING.set(true);
        let spawn = |(lane, script): (usize, &'static Script)| {
            let actor = actor(lane);
            thread::spawn(move || script(&actor()))
        };
        let threads: Vec<_> = scripts.iter().enumerate().map(spawn).collect();
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        IS_EXPLORING.set(false);
        after(&actor(0)());
    };
    let mut config = shuttle::Config::new();
    config.stack_size = 256 << 10;
    config.failure_persistence = shuttle::FailurePersistence::None;
    shuttle::Runner::new(RandomScheduler::new_from_seed(1, SCHEDULES), config.clone())
        .run(scenario);
    shuttle::Runner::new(PctScheduler::new_from_seed(2, 4, SCHEDULES), config).run(scenario);
}

/// An attempt of a transaction on numbers under one-byte keys.
pub struct Attempt<'a>(&'a Actor, &'a mut Txn);

impl Attempt<'_> {
    fn get(&mut self, key: u8) -> Option<u8> {
        let (store, turn, key) = (&self.0.store, self.0.session.turn(), [key]);
        let key = store.key(Table::DEFAULT, &key).unwrap();
        self.1.try_get(store, &key, &turn).ok().unwrap().map(|seen| seen.value()[0])
    }

    pub fn set(&mut self, key: u8, value: Option<u8>) {
        let (key, bytes) = ([key], [value.unwrap_or(0)]);
        let key = self.0.store.key(Table::DEFAULT, &key).unwrap();
        self.1.write(
            &value.map_or(Change::delete(key), |_| Change::put(key, &bytes, NEVER).unwrap()),
        );
    }
}

impl Actor {
    pub fn transact<T>(&self, mut body: impl FnMut(&mut Attempt) -> T) -> T {
        let mut txn = Txn::default();
        loop {
            while txn.begin(&self.store, Waker::noop()).is_pending() {
                thread::yield_now();
            }
            let result = body(&mut Attempt(self, &mut txn));
            match txn.commit(&self.store, &self.session.turn()) {
                Ok(_) => return result,
                Err(Abort::Retry) => thread::yield_now(),
                Err(Abort::Failed(error)) => panic!("{error}"),
            }
        }
    }

    fn read<T>(&self, key: u8, look: impl FnOnce(crate::heap::Record, &Turn) -> T) -> Option<T> {
        let (turn, key) = (self.session.turn(), [key]);
        let mut key = self.store.key(Table::DEFAULT, &key).unwrap();
        self.store.prefetch(std::slice::from_mut(&mut key), false, &turn);
        self.store.read(&key, &turn).unwrap().map(|record| look(record, &turn))
    }

    pub fn get(&self, key: u8) -> Option<u8> {
        self.read(key, |record, _| record.value()[0])
    }

    pub fn write(
        &self,
        key: u8,
        value: u8,
        expiry: u64,
        if_version: Option<Version>,
    ) -> Result<Version, Abort> {
        let (key, value) = ([key], [value]);
        let change = Change::put(self.store.key(Table::DEFAULT, &key).unwrap(), &value, expiry);
        self.store.write(&change.unwrap(), if_version, &self.session.turn())
    }

    pub fn put(&self, key: u8, value: u8) {
        if self.write(key, value, NEVER, None).is_err() {
            self.transact(|tx| tx.set(key, Some(value)));
        }
    }

    pub fn clean(&self) {
        self.store.core.clean_all(&self.session.turn());
        (0..3).for_each(|_| self.session.turn().collect());
    }

    fn transfer(&self, from: u8, to: u8) {
        self.transact(|tx| {
            let (source, target) = (tx.get(from).unwrap(), tx.get(to).unwrap());
            tx.set(from, Some(source - 1));
            tx.set(to, Some(target + 1));
        });
    }

    fn assert_sum(&self) {
        assert_eq!(self.transact(|tx| tx.get(0).unwrap() + tx.get(1).unwrap()), 20);
    }
}

pub fn nothing(_: &Actor) {}

#[test]
fn a_reader_never_misses_a_key_while_pages_split() {
    explore(
        |it| (0..4).for_each(|key| it.put(key, key)),
        &[
            |it| (10..22).for_each(|key| it.put(key, key)),
            |it| it.transact(|tx| (30..40).for_each(|key| tx.set(key, Some(key)))),
            |it| (0..12).for_each(|key| assert_eq!(it.get(key % 4), Some(key % 4))),
        ],
        |it| {
            (10..22).chain(30..40).for_each(|key| assert_eq!(it.get(key), Some(key)));
            assert_eq!(it.store.usage().records, 26);
        },
    );
}

#[test]
fn a_hint_into_a_replaced_page_hides_no_later_write() {
    explore(
        |it| (0..8).for_each(|key| it.put(key, 0)),
        &[
            |it| (10..22).for_each(|key| it.put(key, key)),
            |it| {
                let (turn, bytes) = (it.session.turn(), [0]);
                let mut key = it.store.key(Table::DEFAULT, &bytes).unwrap();
                for value in 1..8 {
                    it.store.prefetch(std::slice::from_mut(&mut key), false, &turn);
                    it.put(0, value);
                    assert_eq!(it.store.read(&key, &turn).unwrap().unwrap().value(), [value]);
                }
            },
        ],
        nothing,
    );
}

#[test]
fn transfers_keep_their_sum_while_the_cleaner_moves_their_records() {
    explore(
        |it| (0..2).for_each(|key| it.put(key, 10)),
        &[
            |it| (0..2).for_each(|_| it.transfer(0, 1)),
            |it| it.transfer(1, 0),
            Actor::assert_sum,
            Actor::clean,
        ],
        |it| assert_eq!((it.get(0), it.get(1)), (Some(9), Some(11))),
    );
}

#[test]
fn a_lone_read_and_a_scan_never_see_half_a_commit() {
    explore(
        |it| (0..2).for_each(|key| it.put(key, 0)),
        &[
            |it| it.transact(|tx| (0..2).for_each(|key| tx.set(key, Some(1)))),
            |it| assert!(it.get(0) <= it.get(1)),
            |it| assert!(it.get(1) <= it.get(0)),
            |it| {
                let turn = it.session.turn();
                let page = Txn::default().scan(&it.store, None, Cursor::START, 9, &turn);
                assert!(page.records.windows(2).all(|pair| pair[0] == pair[1]));
            },
        ],
        nothing,
    );
}

#[test]
fn of_two_inserts_that_each_need_the_other_absent_one_happens() {
    fn insert_unless(it: &Actor, own: u8, other: u8) {
        it.transact(|tx| tx.get(other).is_none().then(|| tx.set(own, Some(1))));
    }
    explore(nothing, &[|it| insert_unless(it, 0, 1), |it| insert_unless(it, 1, 0)], |it| {
        assert_eq!(it.store.usage().records, 1);
    });
}

#[test]
fn a_key_that_comes_and_goes_is_noticed_though_its_tombstone_is_purged() {
    fn hop(it: &Actor, from: u8, to: u8) {
        it.transact(|tx| (tx.set(from, None), tx.set(to, Some(1))));
        it.clean();
    }
    // One of the keys exists at every instant. The reader finds each absent, and again at validation.
    explore(
        |it| it.put(1, 1),
        &[
            |it| [(1, 0), (0, 1), (1, 0)].into_iter().for_each(|(from, to)| hop(it, from, to)),
            |it| {
                assert_eq!(it.transact(|tx| tx.get(0).unwrap_or(0) + tx.get(1).unwrap_or(0)), 1);
            },
        ],
        nothing,
    );
}

#[test]
fn a_held_record_outlives_its_overwrite_and_its_segments_cleaning() {
    explore(
        |it| it.put(0, 1),
        &[
            |it| (it.put(0, 2), it.clean(), it.clean()).0,
            |it| {
                let held = it.read(0, |record, turn| it.store.read_buf(record, turn)).unwrap();
                let first = held.to_vec();
                thread::yield_now();
                let clone = held.clone();
                drop(held);
                thread::yield_now();
                assert!(clone == first && matches!(first[..], [1 | 2]), "{clone:?}");
            },
        ],
        |it| assert_eq!(it.get(0), Some(2)),
    );
}

#[test]
fn a_lease_that_was_renewed_was_never_seen_to_lapse() {
    explore(
        |it| _ = it.write(0, 1, 100, None).unwrap(),
        &[
            |it| {
                let Some(version) = it.read(0, |record, _| record.version()) else { return };
                let renewed = it.write(0, 1, 200, Some(version));
                assert!(matches!(renewed, Ok(_) | Err(Abort::Retry)));
            },
            |it| it.clock.set_ms(100),
            |it| it.put(1, it.get(0).unwrap_or(0)),
        ],
        |it| assert!(it.get(1) == Some(1) || it.get(0).is_none()),
    );
}

#[test]
fn a_reserving_transaction_loses_no_update_to_a_lone_writer() {
    fn add_one_after_conflicts(it: &Actor) {
        let mut attempts = 0;
        it.transact(|tx| {
            let (count, _) = (tx.get(0).unwrap(), tx.get(1));
            attempts += 1;
            if attempts <= 3 {
                _ = it.write(1, attempts, NEVER, None);
            }
            tx.set(0, Some(count + 1));
        });
    }
    fn add_one_by_version(it: &Actor) {
        loop {
            let (count, version) = it.read(0, |it, _| (it.value()[0], it.version())).unwrap();
            if it.write(0, count + 1, NEVER, Some(version)).is_ok() {
                return;
            }
            thread::yield_now();
        }
    }
    explore(
        |it| it.put(0, 0),
        &[add_one_after_conflicts, |it| (0..6).for_each(|_| add_one_by_version(it))],
        |it| assert_eq!(it.get(0), Some(7)),
    );
}

#[test]
fn a_key_that_hops_during_validation_is_noticed() {
    fn hop(it: &Actor, from: u8, to: u8) {
        it.transact(|tx| (tx.set(from, None), tx.set(to, Some(1))));
        it.clean();
    }
    fn count(it: &Actor) {
        let mut is_first = true;
        let found = it.transact(|tx| {
            let zero = tx.get(0);
            if !std::mem::take(&mut is_first) {
                return zero.or(tx.get(1));
            }
            // Reads that keep the validations of the two keys far apart.
            (0..100).for_each(|_| _ = tx.get(5));
            hop(it, 1, 0);
            let one = tx.get(1);
            hop(it, 0, 1);
            it.put(9, 1);
            zero.or(one)
        });
        assert_eq!(found, Some(1));
    }
    fn hop_on_cue(it: &Actor) {
        while it.get(9).is_none() {
            thread::yield_now();
        }
        hop(it, 1, 0);
    }
    explore(|it| it.put(1, 1), &[count, hop_on_cue], nothing);
}

#[test]
fn a_purged_record_is_not_absent_before_its_time() {
    explore(
        |it| (it.write(0, 1, 100, None).unwrap(), it.clean()).1,
        &[
            |it| (it.clock.set_ms(100), it.clean()).1,
            |it| {
                let (now_ms, value) = it.transact(|tx| {
                    let now_ms = tx.1.now_ms(&it.store);
                    thread::yield_now();
                    (now_ms, tx.get(0))
                });
                assert_eq!(value.is_some(), now_ms < 100);
            },
        ],
        nothing,
    );
}
