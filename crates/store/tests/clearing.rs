//! Whole tables: counting, walking and clearing them, and the parts of a transaction.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Poll, Waker};
use std::thread;

use tenon_store::engine::{Abort, Change, Clearing, NEVER, Step, Txn, Walk, with_turn};
use tenon_store::{Batch, Durability, Error, Options, Store, Table, Tenant};

const A: Table = Table::DEFAULT;
const B: Table = Table::new(1000);

fn open(folder: &Path) -> Store {
    let options = Options::default().folder(folder).memory_bytes(16 << 20);
    Store::open(options.durability(Durability::Periodic)).unwrap()
}

fn fill(store: &Store, table: Table, records: u32, value_bytes: usize) {
    for start in (0..records).step_by(500) {
        let mut batch = Batch::new();
        let keys = start..records.min(start + 500);
        keys.for_each(|key| _ = batch.put(table, key.to_le_bytes(), vec![7; value_bytes]));
        store.apply(&batch).unwrap();
    }
}

/// Checks that the census agrees with a scan.
fn count(tenant: &Tenant, table: Table) -> u64 {
    let count = with_turn(|turn| tenant.count(&(table..=table), turn));
    assert_eq!(tenant.iter(table).map(Result::unwrap).count() as u64, count);
    count
}

fn step(clearing: &mut Clearing) -> bool {
    with_turn(|turn| clearing.step(turn, Waker::noop())) != Poll::Ready(Ok(false))
}

#[test]
fn a_cleared_table_stays_empty_and_the_others_stay_whole() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path());
    fill(&store, A, 20_000, 1000);
    fill(&store, B, 15_000, 1000);
    store.delete(B, 5u32.to_le_bytes()).unwrap();
    let before = store.put(A, "key", "old").unwrap();

    store.clear(A..=A).unwrap();
    assert!(store.put(A, "key", "new").unwrap() > before);
    assert_eq!((count(&store, A), count(&store, B), store.usage().records), (1, 14_999, 15_000));
    store.close().unwrap();
    drop(store);

    let store = open(folder.path());
    assert_eq!((count(&store, A), count(&store, B)), (1, 14_999));
    assert_eq!(&*store.get(A, "key").unwrap().unwrap(), b"new");
    store.clear(A..=B).unwrap();
    assert_eq!(store.usage(), Default::default());
}

#[test]
fn a_crash_at_any_step_leaves_all_the_records_or_none() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path());
    fill(&store, A, 4000, 8);
    let (mut clearing, mut found) = (Clearing::new(&store, A..=A), Vec::new());
    while step(&mut clearing) {
        store.step(Step::Flush).unwrap();
        let copy = tempfile::tempdir().unwrap();
        std::fs::copy(folder.path().join("log"), copy.path().join("log")).unwrap();
        found.push(count(&open(copy.path()), A));
    }
    assert!(found.iter().filter(|count| **count == 0).count() > 2);
    found.dedup();
    assert_eq!(found, [4000, 0]);
}

#[test]
fn no_read_or_write_gets_into_the_middle_of_a_clearing() {
    let store = Store::open(Options::default()).unwrap();
    fill(&store, A, 4000, 8);
    let mut clearing = Clearing::new(&store, A..=A);
    while store.usage().records == 4000 {
        step(&mut clearing);
    }
    with_turn(|turn| {
        let read = |key: u32| {
            store.read(&store.key(A, &key.to_le_bytes()).unwrap(), turn).map(|it| it.is_some())
        };
        let reads: Vec<_> = (0..4000).map(read).collect();
        assert!(reads.contains(&Ok(true)) && reads.contains(&Err(Abort::Retry)));
        assert!(!reads.contains(&Ok(false)));
        let change = Change::put(store.key(A, b"new").unwrap(), b"", NEVER).unwrap();
        assert_eq!(store.write(&change, None, turn), Err(Abort::Retry));
    });
    drop(clearing);
    assert_eq!(count(&store, A), 0);
}

#[test]
fn a_pair_that_is_written_together_is_cleared_together() {
    let (store, is_done) = (Store::open(Options::default()).unwrap(), AtomicBool::new(false));
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                while !is_done.load(SeqCst) {
                    let both = store.transaction(|tx| {
                        Ok::<_, Error>([tx.increment(A, "a", 1)?, tx.increment(A, "b", 1)?])
                    });
                    let [a, b] = both.unwrap();
                    assert_eq!(a, b);
                }
            });
        }
        for _ in 0..200 {
            fill(&store, A, 1500, 8);
            store.clear(A..=A).unwrap();
        }
        is_done.store(true, SeqCst);
    });
}

#[test]
fn only_so_many_tables_are_cleared_one_by_one() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path());
    let clear = |number| {
        let table = Table::new(number);
        store.put(table, "key", "").and_then(|_| store.clear(table..=table))
    };
    (0..256).for_each(|number| clear(number).unwrap());
    assert_eq!((clear(256), clear(0)), (Err(Error::TooManyFloors), Ok(())));
    store.delete(Table::new(256), "key").unwrap();
    store.clear(A..=B).unwrap();
    clear(256).unwrap();
}

#[test]
fn a_walk_sees_its_own_writes_but_for_the_parts_that_were_undone() {
    let store = Store::open(Options::default()).unwrap();
    fill(&store, A, 3000, 0);
    let (mut txn, waker) = (Txn::default(), Waker::noop());
    with_turn(|turn| {
        assert!(txn.begin(&store, waker).is_ready() && !txn.reserve_tenant(&store));
        assert_eq!(txn.commit(&store, turn), Err(Abort::Retry));
        assert!(txn.begin(&store, waker).is_ready());

        let mut random = fastrand::Rng::with_seed(1);
        let mut model: BTreeMap<_, _> =
            (0..3000u32).map(|key| (key.to_le_bytes().to_vec(), vec![])).collect();
        for _ in 0..300 {
            let mut next = model.clone();
            txn.begin_part();
            for _ in 0..random.u8(..12) {
                let (bytes, value) =
                    (random.u32(2950..3050).to_le_bytes(), vec![random.u8(..); random.usize(..40)]);
                let key = store.key(A, &bytes).unwrap();
                if random.bool() {
                    txn.write(&Change::put(key, &value, NEVER).unwrap());
                    next.insert(bytes.into(), value);
                } else {
                    txn.write(&Change::delete(key));
                    next.remove(&bytes[..]);
                }
            }
            if random.bool() { txn.undo_part() } else { model = next }
        }

        let (mut walk, mut keys) = (Walk::new(A..=A), Vec::new());
        while walk.step(&mut txn, &store, (turn, waker), |_, key| keys.push(key.to_vec()))
            != Poll::Ready(Ok(false))
        {}
        keys.sort();
        assert!(keys.iter().eq(model.keys()));
        txn.commit(&store, turn).unwrap();
        assert_eq!(
            store
                .iter(A)
                .collect::<Result<BTreeMap<_, _>, _>>()
                .unwrap()
                .into_iter()
                .map(|(key, value)| (key, value.to_vec()))
                .collect::<BTreeMap<_, _>>(),
            model
        );
        assert_eq!(count(&store, A), model.len() as u64);
    });
}
