//! The records of the embedded measures: keys of 30 B, and values of 100 B that follow from them.

use std::num::NonZeroUsize;

use anyhow::Result;
use tenon_store::{Batch, Options, Store, Table};

pub const TABLE: Table = Table::DEFAULT;

const LOAD_BATCH: usize = 4096;

pub type Key = [u8; 30];

pub fn key(number: u32) -> Key {
    let mut key = [b'k'; 30];
    key[..4].copy_from_slice(&number.to_le_bytes());
    key
}

pub fn value(key: &Key) -> [u8; 100] {
    let mut value = [b'v'; 100];
    value[..8].copy_from_slice(&key[..8]);
    value[92..].copy_from_slice(&key[..8]);
    value
}

pub fn check(key: &Key, found: Option<&[u8]>) {
    let is_right = |it: &[u8]| it.len() == 100 && it[..8] == key[..8] && it[92..] == key[..8];
    assert!(found.is_some_and(is_right), "wrong value: {key:?} gave {found:?}");
}

/// Endless keys among the first `records`, uniform, and the same for the same `seed`.
pub fn random_keys(records: u32, seed: u64) -> impl Iterator<Item = Key> {
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(move || key(random.u32(..records)))
}

/// Opens a store with so many records, which are laid out the same each time.
pub fn loaded(options: Options, records: u32) -> Result<Store> {
    // The default goes by the cores of this thread, which is pinned to one.
    let lanes = NonZeroUsize::new(2).expect("it is not zero");
    let (store, mut batch) = (Store::open(options.lanes(lanes).seed(1))?, Batch::new());
    for first in (0..records).step_by(LOAD_BATCH) {
        apply(&store, &mut batch, (first..records).take(LOAD_BATCH).map(key))?;
    }
    Ok(store)
}

/// Puts the records of `keys` as one batch.
pub fn apply(store: &Store, batch: &mut Batch, keys: impl Iterator<Item = Key>) -> Result<()> {
    batch.clear();
    keys.for_each(|key| _ = batch.put(TABLE, key, value(&key)));
    Ok(store.apply(batch)?)
}
