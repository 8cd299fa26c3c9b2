//! Locks that are leases: one that is not renewed lapses, so a holder that dies blocks nobody.
//!
//! A holder that has stalled may not know that its lease is over. So each lease has a fencing token,
//! higher than all before it. What the lock guards should refuse a token lower than one it has seen.

use tenon_sdk::prelude::*;

/// The token of the lease that holds. The record expires with the lease.
const LEASES: Table = Table::new(20);
/// The latest token, which outlasts its lease.
const TOKENS: Table = Table::new(21);

/// Takes a lock for `lease_ms`, waiting up to `wait_ms` for it, and returns its fencing token.
pub async fn acquire(db: &Db, lock: &str, lease_ms: u64, wait_ms: u64) -> Result<Option<u64>> {
    if db.get(LEASES, lock).await.is_some() {
        let deadline_ms = db.started_ms().saturating_add(wait_ms);
        if db.now_ms() >= deadline_ms {
            return Ok(None);
        }
        // A release wakes this, and so does the record's expiry.
        db.wait_until(deadline_ms);
    }
    let token = db.load(TOKENS, lock).await?.unwrap_or(0) + 1;
    db.save(TOKENS, lock, &token)?;
    db.save_until(LEASES, lock, &token, db.now_ms() + lease_ms)?;
    Ok(Some(token))
}

/// Makes a lease end `lease_ms` from now. Returns false if it is over already.
pub async fn renew(db: &Db, lock: &str, token: u64, lease_ms: u64) -> Result<bool> {
    let is_held = db.load(LEASES, lock).await? == Some(token);
    if is_held {
        db.save_until(LEASES, lock, &token, db.now_ms() + lease_ms)?;
    }
    Ok(is_held)
}

/// Ends a lease. Returns false if it is over already.
pub async fn release(db: &Db, lock: &str, token: u64) -> Result<bool> {
    let is_held = db.load(LEASES, lock).await? == Some(token);
    if is_held {
        db.delete(LEASES, lock);
    }
    Ok(is_held)
}
