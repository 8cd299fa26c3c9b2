//! The keys of `WATCH`, which `EXEC` checks inside its own transaction.

use std::sync::Arc;

use tenon_dispatch::Buffer;
use tenon_protocol::{Error, ErrorKind, List, limits};
use tenon_store::engine::{Seen, Turn, Txn, Watch};
use tenon_store::{Table, Tenant, Version};

use super::records::{Outcome, Records, refusal};
use crate::account::Account;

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
    payer: Arc<Account>,
}

impl Watched {
    /// Reads `keys`. They count once the transaction has committed, and they are [added](Self::append).
    pub fn read(records: &mut Records, keys: List, payer: &Arc<Account>) -> Outcome<Self> {
        let (mut watched, mut all_bytes) = (Self::default(), keys);
        records.each_key(keys, |Records { tenant, txn, turn, table, .. }, key| {
            let (watch, mut version) = (tenant.watch(key), Version::ABSENT);
            let look = |seen: Option<Seen>| version = seen.map_or(version, |seen| seen.parts().2);
            txn.get(tenant, key, turn, look).map_err(refusal)?;
            let key: Box<[u8]> = all_bytes.next().unwrap_or_default().into();
            if !payer.buffers[Buffer::Requests as usize].try_take((KEY_BYTES + key.len()) as u64) {
                return Err(too_many(
                    "the tenant's connections have no memory for more watched keys",
                ));
            }
            let watch = (version == Version::ABSENT).then_some(watch);
            watched.keys.push(WatchedKey {
                table: *table,
                key,
                version,
                watch,
                payer: payer.clone(),
            });
            Ok(())
        })?;
        Ok(watched)
    }

    pub fn check_room_for(&self, more: &Self) -> Outcome {
        match self.keys.len() + more.keys.len() <= limits::KEYS {
            true => Ok(()),
            false => Err(too_many(&format!("a connection may watch {} keys", limits::KEYS))),
        }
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

impl Drop for WatchedKey {
    fn drop(&mut self) {
        self.payer.buffers[Buffer::Requests as usize].add(-((KEY_BYTES + self.key.len()) as i64));
    }
}

fn too_many(cause: &str) -> tenon_resp::Refusal {
    Error::new(ErrorKind::Limit, format!("{cause}; use a function, which needs no WATCH")).into()
}
