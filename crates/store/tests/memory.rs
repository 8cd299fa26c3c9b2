//! What the store does with its memory: limits, cleaning, pins and tenants.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use tenon_store::{
    Cursor, Error, Expiry, MAX_KEY_BYTES, MAX_VALUE_BYTES, ManualClock, Options, Store, Table,
};

const T: Table = Table::DEFAULT;
const MIB: u64 = 1 << 20;

/// Other tests' turns may hold back freeing for a moment, so this waits for it.
fn clean_to(store: &Store, bytes: u64) {
    let is_small = (0..10_000).any(|_| {
        store.clean();
        std::thread::yield_now();
        store.used_bytes() <= bytes
    });
    assert!(is_small, "{} bytes are in use", store.used_bytes());
}

#[test]
fn memory_levels_off_under_overwrites_and_expiry_though_a_record_is_held() {
    const RECORDS: u32 = 100_000;
    let clock = Arc::new(ManualClock::default());
    let store =
        Store::open(Options::default().lanes(NonZeroUsize::MIN).clock(clock.clone())).unwrap();
    let (value, mut random) = ([1; 400], fastrand::Rng::with_seed(1));
    (0..RECORDS).for_each(|key| _ = store.put(T, key.to_le_bytes(), value).unwrap());
    let held = store.get(T, 0u32.to_le_bytes()).unwrap().unwrap();
    let (loaded, mut peak) = (store.used_bytes(), 0);
    for round in 0..8 * RECORDS {
        store.put(T, random.u32(..RECORDS).to_le_bytes(), [2; 400]).unwrap();
        let soon = Expiry::After(Duration::from_millis(1000));
        store.put_expiring(Table::new(1), round.to_le_bytes(), value, soon).unwrap();
        clock.advance(Duration::from_millis(1));
        peak = peak.max(store.used_bytes());
    }
    assert!(peak < loaded * 4 / 3 + 12 * MIB, "{peak} bytes against {loaded}");
    assert_eq!(held, value);
}

#[test]
fn a_full_store_refuses_puts_serves_reads_and_recovers_after_deletes() {
    for value in [vec![1; 100], vec![1; 100_000], vec![1; 1_000_000]] {
        let store = Store::open(Options::default().memory_bytes(32 * MIB)).unwrap();
        let put = |key: u32| store.put(T, key.to_le_bytes(), &value);
        let stored = (0..).take_while(|key| put(*key).is_ok()).count() as u32;
        assert_eq!(put(stored), Err(Error::Full));
        assert!(store.usage().stored_bytes > 20 * MIB && store.used_bytes() <= 33 * MIB);
        assert_eq!(store.get(T, 0u32.to_le_bytes()).unwrap().unwrap(), value);

        (0..stored)
            .step_by(2)
            .for_each(|key| assert_eq!(store.delete(T, key.to_le_bytes()), Ok(true)));
        clean_to(&store, 28 * MIB);
        (0..stored / 4).step_by(2).for_each(|key| _ = put(key).unwrap());
    }
}

#[test]
fn the_longest_key_and_value_are_stored_and_longer_ones_refused() {
    let store = Store::open(Options::default()).unwrap();
    let bytes = vec![7; MAX_VALUE_BYTES + 1];
    let (key, value) = (&bytes[..MAX_KEY_BYTES], &bytes[1..]);
    store.put(T, key, value).unwrap();
    assert!(store.get(T, key).unwrap().unwrap() == value);
    assert_eq!(store.put(T, key, &bytes), Err(Error::ValueTooLong(bytes.len())));
    assert_eq!(store.get(T, &bytes[..=MAX_KEY_BYTES]), Err(Error::KeyTooLong(MAX_KEY_BYTES + 1)));
}

#[test]
fn a_held_record_outlives_its_store() {
    let store = Store::open(Options::default()).unwrap();
    store.put(T, "key", "value").unwrap();
    let held = store.get(T, "key").unwrap().unwrap();
    drop(store);
    assert_eq!(std::thread::spawn(move || held.to_vec()).join().unwrap(), b"value");
}

#[test]
fn a_removed_tenant_fails_its_handles_frees_its_memory_and_leaves_the_others() {
    let store = Store::open(Options::default()).unwrap();
    let tenant = store.create_tenant().unwrap();
    store.put(T, 0u32.to_le_bytes(), "default's").unwrap();
    assert_eq!(tenant.get(T, 0u32.to_le_bytes()), Ok(None));
    (0..100_000u32).for_each(|key| _ = tenant.put(T, key.to_le_bytes(), [1; 400]).unwrap());

    store.remove_tenant(tenant.id()).unwrap();
    assert_eq!(tenant.get(T, 0u32.to_le_bytes()), Err(Error::TenantRemoved));
    assert_eq!(tenant.put(T, "key", "value"), Err(Error::TenantRemoved));
    assert_eq!(tenant.increment(T, "key", 1), Err(Error::TenantRemoved));
    assert!(store.tenant(tenant.id()).is_none());
    assert_ne!(store.create_tenant().unwrap().id(), tenant.id());
    clean_to(&store, 5 * MIB);
    assert_eq!(store.get(T, 0u32.to_le_bytes()).unwrap().unwrap(), "default's");
}

#[test]
fn a_scan_meets_each_lasting_key_once_while_the_index_grows() {
    let store = Store::open(Options::default()).unwrap();
    (0..500u32).for_each(|key| _ = store.put(T, key.to_le_bytes(), "lasting").unwrap());
    let (mut seen, mut next, mut added) = (HashSet::new(), Some(Cursor::START), 500..20_000u32);
    while let Some(cursor) = next {
        let page = store.scan(T, cursor, 20).unwrap();
        assert!(page.records.len() <= 22);
        page.records.into_iter().for_each(|(key, _)| assert!(seen.insert(key)));
        added
            .by_ref()
            .take(100)
            .for_each(|key| _ = store.put(T, key.to_le_bytes(), "new").unwrap());
        next = page.next;
    }
    assert!((0..500u32).all(|key| seen.contains(&key.to_le_bytes()[..])));
}
