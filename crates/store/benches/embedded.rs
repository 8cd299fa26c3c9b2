//! The embedded paths on one thread, beside a `DashMap` of byte vectors. Every read is checked.
#![allow(missing_docs)]

use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use dashmap::DashMap;
use tenon_store::{Batch, Error, Options, Store, Table};

const T: Table = Table::DEFAULT;
const BATCH: usize = 256;

type Key = [u8; 30];

fn key(number: u64) -> Key {
    let mut key = [b'k'; 30];
    key[..8].copy_from_slice(&number.to_le_bytes());
    key
}

fn value(key: &Key) -> [u8; 100] {
    let mut value = [b'v'; 100];
    value[..8].copy_from_slice(&key[..8]);
    value[92..].copy_from_slice(&key[..8]);
    value
}

fn check(key: &Key, found: Option<&[u8]>) {
    assert!(found.is_some_and(|it| it.len() == 100 && it[..8] == key[..8] && it[92..] == key[..8]));
}

fn paths(criterion: &mut Criterion) {
    for records in [10_000, 10_000_000] {
        let (store, map) = (Store::open(Options::default()).unwrap(), DashMap::new());
        for key in (0..records).map(key) {
            store.put(T, key, value(&key)).unwrap();
            map.insert(key.to_vec(), value(&key).to_vec());
        }
        let mut group = criterion.benchmark_group(format!("{records} records"));
        group.throughput(Throughput::Elements(BATCH as u64));
        let mut random = fastrand::Rng::with_seed(1);
        let mut measure = |name: &str, run: &mut dyn FnMut(&[Key])| {
            let mut keys = || [(); BATCH].map(|()| key(random.u64(..records)));
            group.bench_function(name, |timer| {
                timer.iter_batched_ref(&mut keys, |keys| run(keys), BatchSize::NumIterations(8));
            });
        };

        measure("get/dashmap", &mut |keys| {
            keys.iter().for_each(|key| check(key, map.get(&key[..]).as_deref().map(Vec::as_slice)));
        });
        measure("get/single", &mut |keys| {
            keys.iter().for_each(|key| check(key, store.get(T, key).unwrap().as_deref()));
        });
        measure("get/get_each", &mut |keys| {
            let mut asked = keys.iter();
            store.get_each(T, keys, |found| check(asked.next().unwrap(), found)).unwrap();
        });
        measure("get/get_many", &mut |keys| {
            let found = store.get_many(T, keys).unwrap();
            keys.iter().zip(found).for_each(|(key, found)| check(key, found.as_deref()));
        });
        measure("put/dashmap", &mut |keys| {
            keys.iter().for_each(|key| _ = map.insert(key.to_vec(), value(key).to_vec()));
        });
        measure("put/single", &mut |keys| {
            keys.iter().for_each(|key| _ = store.put(T, key, value(key)).unwrap());
        });
        let mut batch = Batch::new();
        measure("put/batch", &mut |keys| {
            batch.clear();
            keys.iter().for_each(|key| _ = batch.put(T, key, value(key)));
            store.apply(&batch).unwrap();
        });
        measure("transaction/read 2 and write 2", &mut |keys| {
            for pair in keys.chunks(2) {
                let outcome = store.transaction(|tx| {
                    for key in pair {
                        check(key, tx.get(T, key)?.as_deref());
                        tx.put(T, key, value(key))?;
                    }
                    Ok::<_, Error>(())
                });
                outcome.unwrap();
            }
        });
    }
}

criterion_group!(benches, paths);
criterion_main!(benches);
