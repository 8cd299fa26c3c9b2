use tenon_sdk::prelude::*;

pub async fn named<T: Default>(_: &Db, value: T) {}

pub async fn unnamed(_: &Db, key: &impl AsRef<[u8]>) {}

pub async fn rest_first(_: &Db, rest: Args, last: u64) {}

pub async fn sometimes(_: &Db, #[cfg(test)] probe: u64) {}

#[cfg(target_feature = "avx2")]
pub async fn on_some_machines(_: &Db) {}
