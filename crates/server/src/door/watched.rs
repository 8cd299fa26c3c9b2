//! The keys of `WATCH`, which `EXEC` checks inside its own transaction.

use std::sync::Arc;

use tenon_dispatch::Buffer;
use tenon_protocol::{Error, ErrorKind, List};
use tenon_store::engine::{Seen, Turn, Txn, Watch};
use tenon_store::{Table, Tenant, Version};

use super::records::{Outcome, Records, refusal};
use crate::tenants::{Account, Buffered};
use crate::transact::check_size;

const MOST_KEYS: usize = 10_000;

/// About what a key takes besides its bytes, with its watch.
const KEY_BYTES: usize = 256;

#[derive(Default)]
pub struct Watched {
    keys: Vec<WatchedKey>,
}

struct WatchedKey {
    table: Table,
    key: Box<[u8]>,
    version: Version,
    /// For one that was absent, since it may come and go and leave no version behind.
    watch: Option<Watch>,
    _memory: Buffered,
}

impl Watched {
    /// Reads more `keys`. They count once the transaction has committed, and they are [added](Self::append).
    pub fn read(&self, records: &mut Records, keys: List, payer: &Arc<Account>) -> Outcome<Self> {
        if self.keys.len() + keys.take(MOST_KEYS + 1).count() > MOST_KEYS {
            return Err(too_many(&format!("a connection may watch {MOST_KEYS} keys")));
        }
        let mut watched = Self::default();
        for bytes in keys {
            let (key, mut version) = (records.key(bytes)?, Version::ABSENT);
            let Records { tenant, txn, turn, table, .. } = records;
            let watch = tenant.watch(&key);
            let look = |seen: Option<Seen>| version = seen.map_or(version, |seen| seen.parts().2);
            txn.get(tenant, &key, turn, look).map_err(refusal)?;
            check_size(txn.memory_bytes())?;
            let _memory = Buffered::take(payer, Buffer::Requests, KEY_BYTES + bytes.len())
                .ok_or_else(|| {
                    too_many("the tenant's connections have no memory for more watched keys")
                })?;
            let watch = (version == Version::ABSENT).then_some(watch);
            watched.keys.push(WatchedKey {
                table: *table,
                key: bytes.into(),
                version,
                watch,
                _memory,
            });
        }
        Ok(watched)
    }

    pub fn append(&mut self, mut more: Self) {
        self.keys.append(&mut more.keys);
    }

    /// Whether none has been written or has expired since. That holds if the attempt commits.
    pub fn is_untouched(
        &self,
        txn: &mut Txn,
        tenant: &Tenant,
        turn: &Turn,
    ) -> tenon_store::Result<bool> {
        for WatchedKey { table, key, version, watch, .. } in &self.keys {
            match txn.check(tenant, &tenant.key(*table, key)?, *version, turn) {
                Err(tenon_store::Error::VersionMismatch(_)) => return Ok(false),
                Ok(()) if watch.as_ref().is_some_and(Watch::has_seen_write) => return Ok(false),
                outcome => outcome?,
            }
        }
        Ok(true)
    }
}

fn too_many(cause: &str) -> tenon_resp::Refusal {
    Error::new(ErrorKind::Limit, format!("{cause}; use a function, which needs no WATCH")).into()
}
