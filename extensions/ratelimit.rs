//! A rate limiter by the generic cell rate algorithm: one small record a key, and no timer.
//!
//! The record holds the time by which all that has been let through is paid for. It expires then, so
//! a key that is idle costs nothing.

use tenon_sdk::prelude::*;

const PAID_UNTIL: Table = Table::new(10);

/// Takes `cost` from a key that gets `rate` in each `period_ms`, and may save up `burst`.
///
/// Returns whether that was allowed, how much is left, and in how many milliseconds to try again.
pub async fn take(
    db: &Db,
    key: &[u8],
    rate: u64,
    period_ms: u64,
    burst: u64,
    cost: u64,
) -> Result<(bool, u64, u64)> {
    if rate == 0 || period_ms == 0 || cost > burst {
        return Err(
            "the rate and the period must be above 0, and the cost at most the burst".into()
        );
    }
    let each_ns = (period_ms * MS).div_ceil(rate);
    let (now_ns, allowed_ns) = (db.now_ms() * MS, burst * each_ns);
    let owed_ns = match db.get(PAID_UNTIL, key).await {
        Some(record) => u64::from_le_bytes(record[..].try_into()?).saturating_sub(now_ns),
        None => 0,
    };
    let wanted_ns = owed_ns + cost * each_ns;
    if wanted_ns > allowed_ns {
        let left = allowed_ns.saturating_sub(owed_ns) / each_ns;
        return Ok((false, left, (wanted_ns - allowed_ns).div_ceil(MS)));
    }
    let paid_ns = now_ns + wanted_ns;
    db.set_until(PAID_UNTIL, key, paid_ns.to_le_bytes(), paid_ns.div_ceil(MS));
    Ok((true, (allowed_ns - wanted_ns) / each_ns, 0))
}

/// In nanoseconds.
const MS: u64 = 1_000_000;
