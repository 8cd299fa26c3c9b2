//! Sums records next to the data: one round trip, where a client needs two and every value.

use tenon_sdk::prelude::*;

/// Reads the keys listed under `list`, each `key_len` bytes long, and sums their values.
///
/// A value's number is its first 8 bytes, little-endian.
pub async fn sum(db: &Db, list: &[u8], key_len: usize) -> Result<u64> {
    let keys = db.get(Table::DEFAULT, list).await.ok_or("no such list")?;
    if key_len == 0 || keys.len() % key_len != 0 {
        return Err("the list does not hold whole keys of that length".into());
    }
    let mut sum = 0u64;
    for record in db.get_many(Table::DEFAULT, keys.chunks_exact(key_len)).await {
        let record = record.ok_or("a listed key is missing")?;
        let number = record.first_chunk().ok_or("a listed value is shorter than 8 bytes")?;
        sum = sum.checked_add(u64::from_le_bytes(*number)).ok_or("the sum is too large")?;
    }
    Ok(sum)
}
