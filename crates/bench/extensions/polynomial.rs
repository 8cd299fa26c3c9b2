//! The aggregation with as much compute as its caller asks for.

use tenon_sdk::prelude::*;

/// Sums the records listed under `list` to `x`, and returns `x + x^2 + ... + x^order` modulo 2^64.
pub async fn of_sum(db: &Db, list: &[u8], key_bytes: usize, order: u32) -> Result<u64> {
    let keys = db.get(Table::DEFAULT, list).await.ok_or("no such list")?;
    let mut x = 0;
    for record in db.get_many(Table::DEFAULT, keys.chunks_exact(key_bytes)).await {
        let record = record.ok_or("no such record")?;
        x += u64::from_le_bytes(*record.first_chunk().ok_or("the value is too short")?);
    }
    Ok((0..order).fold(0u64, |result, _| result.wrapping_add(1).wrapping_mul(x)))
}
