//! YCSB-F's read-modify-write as one call.

use tenon_sdk::prelude::*;

/// Adds one to the counter in bytes 4 and 5 of a value, and returns the value as it was.
pub async fn modify(db: &Db, key: &[u8]) -> Result<ReadBuf> {
    let old = db.get(Table::DEFAULT, key).await.ok_or("no such record")?;
    let changes = u16::from_le_bytes(old.get(4..6).ok_or("the value is too short")?.try_into()?);
    let mut new = db.alloc(Table::DEFAULT, key, old.len());
    new.copy_from_slice(&old);
    new[4..6].copy_from_slice(&changes.wrapping_add(1).to_le_bytes());
    db.put(new);
    Ok(old)
}
