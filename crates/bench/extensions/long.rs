//! A long call: many gets, one after another, and no care for who else waits.

use tenon_sdk::prelude::*;

/// Sums the first 8 bytes of each record whose key, of `key_bytes`, is in the list under `list`.
pub async fn sum(db: &Db, list: &[u8], key_bytes: usize) -> Result<u64> {
    let keys = db.get(Table::DEFAULT, list).await.ok_or("no such list")?;
    let mut sum = 0;
    for key in keys.chunks(key_bytes) {
        let record = db.get(Table::DEFAULT, key).await.ok_or("no such record")?;
        sum += u64::from_le_bytes(record.get(..8).ok_or("the value is too short")?.try_into()?);
    }
    Ok(sum)
}
