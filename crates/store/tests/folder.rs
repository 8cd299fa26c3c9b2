//! A store in a real folder: reopening, damage, cold records and futures.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tenon_store::{Batch, Durability, Error, Expiry, ManualClock, Options, Store, Table, Version};

const T: Table = Table::DEFAULT;
const MIB: u64 = 1 << 20;

fn open(folder: &Path) -> Result<Store, Error> {
    Store::open(Options::default().folder(folder).memory_bytes(16 * MIB))
}

fn value(key: u32) -> Vec<u8> {
    format!("<{key:08}>").repeat(100).into_bytes()
}

/// Stores five times the memory that [`open`] gives.
fn fill(store: &Store) -> std::ops::Range<u32> {
    for start in (0..80_000).step_by(1000) {
        let mut batch = Batch::new();
        (start..start + 1000u32).for_each(|key| _ = batch.put(T, key.to_le_bytes(), value(key)));
        store.apply(&batch).unwrap();
        assert!(store.used_bytes() <= 19 * MIB);
    }
    0..80_000
}

/// The folder as a crash would leave it now.
fn crash_copy(folder: &Path) -> tempfile::TempDir {
    let copy = tempfile::tempdir().unwrap();
    fs::copy(log(folder), log(copy.path())).unwrap();
    copy
}

fn log(folder: &Path) -> PathBuf {
    folder.join("log")
}

fn offset_of(folder: &Path, bytes: &[u8]) -> u64 {
    let file = fs::read(log(folder)).unwrap();
    file.windows(bytes.len()).position(|window| window == bytes).unwrap() as u64
}

fn damage(folder: &Path, offset: u64) {
    fs::OpenOptions::new()
        .write(true)
        .open(log(folder))
        .unwrap()
        .write_all_at(b"\xA5\x5A", offset)
        .unwrap();
}

#[test]
fn records_versions_expiry_times_and_tenants_come_back() {
    let (folder, clock) = (tempfile::tempdir().unwrap(), Arc::new(ManualClock::default()));
    let options = Options::default().folder(folder.path()).clock(clock.clone());
    let store = Store::open(options.clone()).unwrap();
    let [kept, removed] = [(); 2].map(|()| store.create_tenant().unwrap());
    let version = kept.put_expiring(Table::new(9), "key", "value", Expiry::AtMs(500)).unwrap();
    store.put_expiring(T, "lapsed", "value", Expiry::AtMs(100)).unwrap();
    store.put(T, "deleted", "value").and(store.delete(T, "deleted")).unwrap();
    store.remove_tenant(removed.id()).unwrap();
    clock.set_ms(100);
    assert_eq!(store.get(T, "lapsed"), Ok(None));
    assert!(matches!(Store::open(options.clone()), Err(Error::InUse(_))));

    let crashed = crash_copy(folder.path());
    store.close().unwrap();
    assert_eq!(kept.put(T, "key", "late"), Err(Error::Closed));
    clock.set_ms(0);
    for options in [options.clone(), options.folder(crashed.path())] {
        let store = Store::open(options).unwrap();
        assert_eq!((store.tenant_ids(), store.iter(T).count()), (vec![kept.id()], 0));
        assert!(store.create_tenant().unwrap().id() > removed.id());
        let tenant = store.tenant(kept.id()).unwrap();
        let record = tenant.get(Table::new(9), "key").unwrap().unwrap();
        assert_eq!(
            (&record[..], record.version(), record.expires_at()),
            (&b"value"[..], version, Some(500))
        );
        assert!(tenant.put(Table::new(9), "key", "next").unwrap() > version);
    }
}

#[test]
fn every_operation_works_on_cold_records_within_the_budget() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    store.put(T, "count", "41").unwrap();
    let version = store.put(T, "versioned", "old").unwrap();
    let keys: Vec<_> = fill(&store).map(u32::to_le_bytes).collect();

    assert_eq!(store.increment(T, "count", 1), Ok(42));
    assert_eq!(
        store.put_if_version(T, "versioned", "new", Version::ABSENT),
        Err(Error::VersionMismatch(version))
    );
    store.put_if_version(T, "versioned", "new", version).unwrap();
    assert_eq!(store.delete(T, keys[0]), Ok(true));
    store.put(T, keys[0], value(0)).unwrap();
    assert_eq!(store.expire(T, keys[1], Expiry::After(Duration::from_secs(999))), Ok(true));
    drop(store);

    let store = open(folder.path()).unwrap();
    let mut expected = (0..).map(value);
    store
        .get_each(T, &keys[..5000], |found| assert_eq!(found, expected.next().as_deref()))
        .unwrap();
    assert_eq!(store.iter(T).map(Result::unwrap).count(), keys.len() + 2);
    assert!(store.used_bytes() <= 19 * MIB);
}

#[test]
fn a_record_that_turns_hot_comes_back_into_memory() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    fill(&store);
    let is_in_memory = || {
        let key = store.key(T, &[7, 0, 0, 0]).unwrap();
        tenon_store::engine::with_turn(|turn| store.read(&key, turn).is_ok())
    };
    assert!(!is_in_memory());
    assert!(
        (0..1_000_000)
            .any(|_| store.get(T, [7, 0, 0, 0]).unwrap().unwrap() == value(7) && is_in_memory())
    );
}

#[test]
fn an_index_that_fills_the_budget_refuses_inserts_and_the_store_opens_again() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    let insert = |round: u32| {
        let mut batch = Batch::new();
        (0..5000).for_each(|key| _ = batch.put(T, (round * 5000 + key).to_le_bytes(), ""));
        store.apply(&batch)
    };
    let (rounds, refusal) = (0..200).find_map(|round| Some((round, insert(round).err()?))).unwrap();
    assert_eq!(refusal, Error::Full);
    assert_eq!(store.delete(T, [0; 4]), Ok(true));
    drop(store);
    assert_eq!(open(folder.path()).unwrap().usage().records, u64::from(rounds) * 5000 - 1);
}

#[test]
fn damage_to_the_last_epoch_is_a_torn_tail_and_to_an_earlier_one_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    (1..=3).for_each(|key: u32| _ = store.put(T, key.to_le_bytes(), value(key)).unwrap());

    let torn = crash_copy(folder.path());
    damage(torn.path(), offset_of(torn.path(), &value(3)));
    assert_eq!(open(torn.path()).unwrap().usage().records, 2);

    let in_record = offset_of(folder.path(), &value(2));
    for (offset, what) in [(in_record, "a segment"), (8192 + 10, "a marker")] {
        let damaged = crash_copy(folder.path());
        damage(damaged.path(), offset);
        let message = open(damaged.path()).unwrap_err().to_string();
        assert!(message.starts_with(what) && message.contains("/log\" at offset "), "{message}");
    }
}

#[test]
fn a_damaged_record_fails_its_own_read_and_is_left_out_of_a_salvage() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    store.put(T, 2u32.to_le_bytes(), "an older value").unwrap();
    (1..=3).for_each(|key: u32| _ = store.put(T, key.to_le_bytes(), value(key)).unwrap());
    store.close().unwrap();
    let offset = offset_of(folder.path(), &value(2));
    damage(folder.path(), offset);
    damage(folder.path(), 20);

    let store = open(folder.path()).unwrap();
    let error = store.get(T, 2u32.to_le_bytes()).unwrap_err().to_string();
    assert!(error.contains(&format!("at offset {}", offset - 24)), "{error}");
    assert!(store.iter(T).any(|record| record.is_err()));
    assert_eq!(store.get(T, 3u32.to_le_bytes()).unwrap().unwrap(), value(3));
    drop(store);

    let salvage = folder.path().join("salvage");
    let checked = tenon_store::check(folder.path(), None, Some(&salvage), &mut |_, _| ()).unwrap();
    assert_eq!((checked.records, checked.lost_records, checked.damage.len()), (2, 1, 1));
    let keys = [1u32, 2, 3].map(u32::to_le_bytes);
    let found = open(&salvage).unwrap().get_many(T, &keys).unwrap();
    assert_eq!(Vec::from_iter(found.iter().map(Option::is_some)), [true, false, true]);
}

#[test]
fn salvage_leaves_out_a_record_that_has_expired_since_the_store_was_closed() {
    let folder = tempfile::tempdir().unwrap();
    let long_ago = Arc::new(ManualClock::default());
    let store = Store::open(Options::default().folder(folder.path()).clock(long_ago)).unwrap();
    store.put(T, "kept", "").unwrap();
    store.put_expiring(T, "expired", "", Expiry::AtMs(1000)).unwrap();
    store.close().unwrap();

    let (sender, checked) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let salvage = folder.path().join("salvage");
        sender.send(tenon_store::check(folder.path(), None, Some(&salvage), &mut |_, _| ()))
    });
    let checked = checked.recv_timeout(Duration::from_secs(30)).expect("the check hangs");
    assert_eq!(checked.unwrap().records, 1);
}

#[test]
fn a_later_format_is_named_and_not_read() {
    let folder = tempfile::tempdir().unwrap();
    drop(open(folder.path()).unwrap());
    [8, 4096 + 8].into_iter().for_each(|offset| damage(folder.path(), offset));
    assert!(matches!(open(folder.path()), Err(Error::Format(_))));
}

#[test]
fn a_periodic_store_syncs_by_itself() {
    let folder = tempfile::tempdir().unwrap();
    let store =
        Store::open(Options::default().folder(folder.path()).durability(Durability::Periodic))
            .unwrap();
    store.put(T, "key", "value").unwrap();
    let is_kept =
        |_| open(crash_copy(folder.path()).path()).is_ok_and(|copy| copy.usage().records == 1);
    assert!((0..2000).any(is_kept));
}

#[tokio::test]
async fn futures_await_commits_and_cold_reads_and_a_dropped_one_is_whole_or_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path()).unwrap();
    fill(&store);
    let tasks = [0, 1, 2, 3u32].map(|key| {
        let store = store.clone();
        tokio::spawn(async move {
            assert_eq!(store.asynchronous().get(T, key.to_le_bytes()).await?.unwrap(), value(key));
            store.asynchronous().increment(T, "count", 1).await
        })
    });
    for task in tasks {
        task.await.unwrap().unwrap();
    }
    assert_eq!(store.asynchronous().increment(T, "count", 0).await, Ok(4));

    // The first ends its first poll waiting for its sync; the second, for a cold record.
    for (needed, expected) in [(u32::MAX, "1"), (99, "1")] {
        let future = store.asynchronous().transaction(|tx| {
            tx.increment(T, "a", 1)?;
            tx.get(T, needed.to_le_bytes())?;
            tx.increment(T, "b", 1)
        });
        _ = std::pin::pin!(future)
            .poll(&mut std::task::Context::from_waker(std::task::Waker::noop()));
        assert!(
            store
                .get_many(T, &["a", "b"])
                .unwrap()
                .into_iter()
                .all(|count| count.unwrap() == expected)
        );
    }
}

#[test]
fn a_transaction_larger_than_the_ready_space_commits() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(Options::default().folder(folder.path())).unwrap();
    let value = vec![7; 40 << 20];
    store.apply(Batch::new().put(T, "a", &value).put(T, "b", &value)).unwrap();
    assert!(store.used_bytes() < 200 * MIB);
}
