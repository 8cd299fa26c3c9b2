//! Transactions on real threads: atomicity, progress, errors and panics.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use tenon_store::{
    Error, Expiry, ManualClock, Options, ReadBuf, Store, Table, Transaction, WriteBuf,
};

const T: Table = Table::DEFAULT;

fn open() -> Store {
    Store::open(Options::default()).unwrap()
}

fn number(record: Option<ReadBuf>) -> i64 {
    str::from_utf8(&record.unwrap()).unwrap().parse().unwrap()
}

#[test]
fn the_handles_go_anywhere() {
    fn assert_shareable<T: Send + Sync + 'static>() {}
    assert_shareable::<(Store, ReadBuf, WriteBuf)>();
}

#[test]
fn transfers_keep_their_sum_and_a_reader_never_sees_another() {
    let (store, accounts) = (open(), (0..10u8).map(|account| [account]).collect::<Vec<_>>());
    accounts.iter().for_each(|account| _ = store.put(T, account, "100").unwrap());
    let sum = || store.get_many(T, &accounts).unwrap().into_iter().map(number).sum::<i64>();
    thread::scope(|scope| {
        let writers = [0, 1, 2, 3].map(|seed| {
            let (store, mut random) = (&store, fastrand::Rng::with_seed(seed));
            scope.spawn(move || {
                for _ in 0..40_000 {
                    let (from, to) = ([random.u8(..10)], [random.u8(..10)]);
                    let moved = store
                        .transaction(|tx| tx.increment(T, from, -3).and(tx.increment(T, to, 3)));
                    moved.unwrap();
                }
            })
        });
        while !writers.iter().all(|writer| writer.is_finished()) {
            assert_eq!(sum(), 1000);
        }
    });
    assert_eq!(sum(), 1000);
}

#[test]
fn a_long_transaction_commits_on_a_key_that_others_keep_writing() {
    let (store, is_done, writes) = (open(), AtomicBool::new(false), AtomicU64::new(0));
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                store.increment(T, "hot", 1).unwrap();
                writes.fetch_add(1, SeqCst);
            }
        });
        let mut attempts = 0;
        let outcome = store.transaction(|tx| {
            attempts += 1;
            tx.increment(T, "hot", 1_000_000_000)?;
            // The other writer gets every chance, unless it is made to wait.
            let before = writes.load(SeqCst);
            (0..20_000)
                .take_while(|_| writes.load(SeqCst) < before + 2)
                .for_each(|_| thread::yield_now());
            Ok::<_, Error>(())
        });
        is_done.store(true, SeqCst);
        assert!(outcome.is_ok() && attempts <= 4, "{attempts} attempts");
    });
    assert_eq!(number(store.get(T, "hot").unwrap()), 1_000_000_000 + writes.load(SeqCst) as i64);
}

#[test]
fn an_error_or_a_panic_leaves_no_write() {
    let store = open();
    let failed =
        store.transaction(|tx| tx.put(T, "key", "value").and(Err::<(), _>(Error::Overflow)));
    let body = |tx: &mut Transaction| tx.put(T, "key", "value").map(|()| panic!("on purpose"));
    let panicked = panic::catch_unwind(AssertUnwindSafe(|| store.transaction::<(), _>(body)));
    assert!(failed.is_err() && panicked.is_err());
    assert_eq!(store.get(T, "key"), Ok(None));
}

#[test]
fn an_error_or_a_panic_from_an_inconsistent_read_never_reaches_the_caller() {
    let (store, mut attempts) = (open(), 0);
    let bump_both = || store.transaction(|tx| tx.increment(T, "a", 1).and(tx.increment(T, "b", 1)));
    bump_both().unwrap();
    let outcome = store.transaction(|tx| {
        attempts += 1;
        let a = number(tx.get(T, "a")?);
        if attempts < 3 {
            bump_both()?;
        }
        let is_torn = a != number(tx.get(T, "b")?);
        assert!(!is_torn || attempts != 1, "a panic that the caller must not see");
        if is_torn { Err(Error::Overflow) } else { Ok(a) }
    });
    assert_eq!(outcome, Ok(3));
}

#[test]
fn a_write_that_would_wait_for_its_own_transaction_is_an_error() {
    let store = open();
    let outcome = store.transaction(|tx| {
        tx.increment(T, "key", 1)?;
        store.put(T, "key", "5")
    });
    assert_eq!(outcome, Err(Error::Nested));
    assert_eq!(store.increment(T, "key", 1), Ok(6));
}

#[test]
fn a_record_that_expires_under_a_transaction_is_not_revived() {
    let clock = Arc::new(ManualClock::default());
    let store = Store::open(Options::default().clock(clock.clone())).unwrap();
    store.put_expiring(T, "lease", "mine", Expiry::AtMs(100)).unwrap();
    let renewed = store.transaction(|tx| {
        let renewed = tx.expire(T, "lease", Expiry::After(Duration::from_secs(9)));
        clock.set_ms(100);
        renewed
    });
    assert_eq!(renewed, Ok(false));
    clock.set_ms(50);
    assert_eq!(store.get(T, "lease"), Ok(None), "time does not go back");
}

#[test]
fn a_write_buf_is_stored_as_it_was_filled() {
    let store = open();
    let mut buf = WriteBuf::new(T, "key", 3).unwrap();
    buf[1] = 7;
    buf.set_expiry(Expiry::AtMs(1 << 60));
    store.put_buf(&buf).unwrap();
    let record = store.get(T, "key").unwrap().unwrap();
    assert_eq!((&record[..], record.expires_at()), (&[0, 7, 0][..], Some(1 << 60)));
}

#[test]
fn a_transactions_time_is_never_before_that_of_one_whose_write_it_reads() {
    let clock = Arc::new(ManualClock::default());
    let store = Store::open(Options::default().clock(clock.clone())).unwrap();
    let stamp = |tx: &mut Transaction| tx.now_ms().to_string();
    clock.set_ms(100);
    let elapsed = store.transaction(|tx| {
        let now_ms = tx.now_ms();
        if now_ms == 100 {
            clock.set_ms(105);
            store
                .transaction(|other| Ok(stamp(other)).and_then(|now| other.put(T, "last", now)))?;
        }
        Ok::<_, Error>(now_ms as i64 - number(tx.get(T, "last")?))
    });
    assert_eq!(elapsed, Ok(0));
}

#[test]
fn a_reservation_does_not_shorten_another_writers_expiry() {
    let clock = Arc::new(ManualClock::default());
    let store = Store::open(Options::default().clock(clock.clone())).unwrap();
    let outcome = store.transaction(|tx| {
        tx.increment(T, "hot", 1)?;
        if store.put(T, "hot", "0").is_err() {
            clock.advance(Duration::from_secs(2));
            store.put_expiring(T, "lease", "mine", Expiry::After(Duration::from_secs(1)))?;
        }
        Ok::<_, Error>(())
    });
    assert_eq!(outcome, Ok(()));
    assert_eq!(store.get(T, "lease").unwrap().unwrap().expires_at(), Some(3000));
}
