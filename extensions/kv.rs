//! Plain reads and writes as functions: the smallest extension, and the measure of a call's cost.

use tenon_sdk::prelude::*;

/// Returns the value stored under `key`.
pub async fn get(db: &Db, key: &[u8]) -> Option<ReadBuf> {
    db.get(Table::DEFAULT, key).await
}

/// Stores `value` under `key`.
pub async fn put(db: &Db, key: &[u8], value: &[u8]) {
    db.set(Table::DEFAULT, key, value);
}
