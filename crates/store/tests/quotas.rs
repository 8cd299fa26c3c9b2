//! What a tenant may store.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use tenon_store::{Error, Expiry, ManualClock, Options, Quota, Reaper, Store, Table, Tenant};

const T: Table = Table::DEFAULT;

fn limited(store: &Store, quota: Quota) -> Tenant {
    let tenant = store.create_tenant().unwrap();
    tenant.set_quota(quota);
    tenant
}

/// Writes records of this size, a hundred at a time, until that is refused.
fn fill(tenant: &Tenant, value_bytes: usize) -> Error {
    let write = |first: u32| {
        tenant.transaction(|tx| {
            (first..first + 100).try_for_each(|n| tx.put(T, n.to_be_bytes(), vec![0; value_bytes]))
        })
    };
    (0..u32::MAX).step_by(100).find_map(|first| write(first).err()).unwrap()
}

#[test]
fn a_transaction_that_would_pass_the_quota_is_refused_whole() {
    let store = Store::open(Options::default()).unwrap();
    let tenant = limited(&store, Quota::Bytes(1000));
    tenant.put(T, "old", [1; 400]).unwrap();
    let usage = tenant.usage();
    let outcome = tenant.transaction(|tx| {
        tx.put(T, "small", "x")?;
        tx.put(T, "large", [2; 600])
    });
    assert_eq!(outcome, Err(Error::OverQuota(Quota::Bytes(1000))));
    assert_eq!((tenant.get(T, "small").unwrap(), tenant.usage()), (None, usage));

    let swap = tenant.transaction(|tx| tx.delete(T, "old").and(tx.put(T, "large", [2; 900])));
    assert_eq!(swap, Ok(()));
}

#[test]
fn a_tenant_above_its_quota_can_still_overwrite_shrink_and_delete() {
    let store = Store::open(Options::default()).unwrap();
    let tenant = limited(&store, Quota::Unlimited);
    tenant.put(T, "key", [1; 400]).unwrap();
    tenant.set_quota(Quota::Bytes(0));
    assert!(matches!(tenant.put(T, "key", [1; 500]), Err(Error::OverQuota(_))));
    tenant.put(T, "key", [2; 400]).unwrap();
    tenant.put(T, "key", [3; 100]).unwrap();
    assert!(tenant.delete(T, "key").unwrap());
    assert_eq!(tenant.usage().stored_bytes, 0);
}

#[test]
fn writers_at_once_never_pass_the_quota_together() {
    let store = Store::open(Options::default()).unwrap();
    for _ in 0..200 {
        let tenant = &limited(&store, Quota::Bytes(10_000));
        thread::scope(|scope| {
            for writer in 0..4 {
                scope.spawn(move || (0..8).for_each(|n| _ = tenant.put(T, [writer, n], [0; 900])));
            }
        });
        assert!((6000..=10_000).contains(&tenant.usage().stored_bytes), "{tenant:?}");
    }
}

#[test]
fn a_greedy_tenant_gets_most_of_the_memory_and_leaves_the_others_room() {
    for value_bytes in [1, 1000] {
        let store = Store::open(Options::default().memory_bytes(32 << 20)).unwrap();
        let [greedy, second, third] = [(); 3].map(|()| limited(&store, Quota::Fair));
        assert_eq!(fill(&greedy, value_bytes), Error::OverQuota(Quota::Fair));
        assert!(store.used_bytes() > 12 << 20, "{}", store.used_bytes());
        assert_eq!(fill(&second, value_bytes), Error::OverQuota(Quota::Fair));
        assert!(second.usage().stored_bytes > 500_000, "{second:?}");
        third.put(T, "key", [0; 10_000]).unwrap();
    }
}

#[test]
fn the_index_of_a_durable_store_is_shared_too() {
    let folder = tempfile::tempdir().unwrap();
    let options = Options::default().folder(folder.path()).memory_bytes(16 << 20);
    let store = Store::open(options.durability(tenon_store::Durability::Periodic)).unwrap();
    let [greedy, other] = [(); 2].map(|()| limited(&store, Quota::Fair));
    assert_eq!(fill(&greedy, 1), Error::OverQuota(Quota::Fair));
    assert!(greedy.usage().records > 100_000, "{greedy:?}");
    assert_eq!(fill(&other, 1), Error::OverQuota(Quota::Fair));
    assert!(other.usage().records > 10_000, "{other:?}");
}

#[test]
fn expired_records_stop_counting_though_the_cleaner_has_no_use_for_them() {
    let clock = Arc::new(ManualClock::default());
    let store = Store::open(Options::default().clock(clock.clone())).unwrap();
    let (tenant, mut reaper) = (limited(&store, Quota::Bytes(100_000)), Reaper::new(&store));
    tenant.put(T, "lasting", "x").unwrap();
    for _ in 0..3 {
        let expiry = Expiry::After(Duration::from_secs(1));
        let put = |n: &u32| tenant.put_expiring(T, n.to_be_bytes(), [0; 100], expiry).is_ok();
        assert!((0..).take_while(put).count() > 500);
        clock.advance(Duration::from_secs(1));
        reaper.look_around();
        while reaper.step() {}
        assert_eq!(tenant.usage().records, 1);
    }
}
