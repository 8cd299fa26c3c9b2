//! Stores one batch of an import. Of two entries for one key, the later wins.

use std::collections::HashMap;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use tenon_bench::Interrupt;
use tenon_client::Entry;
use tenon_client::blocking::Client;

use crate::bulk;

/// The pause before the puts that were refused for the tenant's rate are sent again.
const RATE_PAUSE: Duration = Duration::from_millis(100);

/// As one transaction.
pub fn together<'a>(
    client: &Client,
    entries: impl Iterator<Item = &'a Entry> + Clone,
) -> tenon_client::Result<()> {
    client.transaction(|tx| {
        for Entry { table, key, value, expires_at_ms } in entries.clone() {
            tx.table(*table).put_expiring(key, value, bulk::expiry(*expires_at_ms));
        }
        Ok(())
    })
}

/// As a put each, in one round trip a node. After an error, any of them may have been stored.
pub fn one_by_one<'a>(
    client: &Client,
    entries: impl Iterator<Item = &'a Entry>,
    interrupt: &Interrupt,
) -> Result<()> {
    // With one put a key, sending some again cannot undo a later one.
    let latest: HashMap<_, _> = entries.map(|entry| ((entry.table, &entry.key), entry)).collect();
    let (mut left, mut progressed) = (Vec::from_iter(latest.into_values()), Instant::now());
    loop {
        let mut pipeline = client.pipeline();
        let puts = Vec::from_iter(left.iter().map(|Entry { table, key, value, expires_at_ms }| {
            pipeline.select(*table);
            pipeline.put_expiring(key, value, bulk::expiry(*expires_at_ms))
        }));
        let replies = pipeline.run_by_node()?;
        for (entry, put) in std::mem::take(&mut left).into_iter().zip(puts) {
            match replies.get(put) {
                Ok(_) => progressed = Instant::now(),
                Err(refusal) if refusal.is_over_rate() && progressed.elapsed() < bulk::TIMEOUT => {
                    left.push(entry);
                }
                Err(error) => return Err(error.into()),
            }
        }
        if left.is_empty() {
            return Ok(());
        }
        interrupt.check()?;
        thread::sleep(RATE_PAUSE);
    }
}
