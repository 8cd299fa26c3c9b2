//! Calls that take effect once, however often they are sent.
//!
//! The reply is a record of the tenant's, which the call's own transaction writes:
//!
//! ```text
//! key:   | {tag}? | extension.function | 0 | the caller's key |
//! value: | format | SHA-256 of the caller's typed flag and the arguments | the encoded result |
//! ```
//!
//! A spread tenant's has the tag of the call's slot, so that it moves with the records.

use sha2::{Digest, Sha256};
use tenon_protocol::{Error, ErrorKind, limits};
use tenon_store::Table;
use tenon_store::engine::{Change, Miss, Txn};

use crate::running::{Scope, routing_slot};
use crate::{quoted, store_error};

/// The table of a tenant that holds those replies.
pub const REPLIES: Table = Table::new(u32::MAX);

const FORMAT: u8 = 1;
const KEPT_MS: u64 = 24 * 60 * 60 * 1000;

pub struct Once {
    key: Vec<u8>,
    /// Where the caller's key starts in that.
    given_at: usize,
    /// What the value starts with.
    head: [u8; 33],
}

/// What an attempt finds before it runs the function.
pub enum Earlier {
    Nothing,
    /// The reply, which has been appended to the caller's buffer.
    Reply,
    /// The record is on its way from the disk.
    Cold,
}

impl Once {
    pub fn new(
        Scope { function, tenant, .. }: &Scope,
        key: &[u8],
        args: &[u8],
        is_typed: bool,
    ) -> Result<Self, Error> {
        if !(1..=limits::IDEMPOTENCY_KEY_BYTES).contains(&key.len()) {
            let message =
                format!("an idempotency key has 1 to {} bytes", limits::IDEMPOTENCY_KEY_BYTES);
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let mut head = [FORMAT; 33];
        head[1..].copy_from_slice(
            &Sha256::new_with_prefix([u8::from(is_typed)]).chain_update(args).finalize(),
        );
        let tag = if tenant.is_spread() { routing_slot(args).tag() } else { String::new() };
        let whole = [tag.as_bytes(), function.full_name.as_bytes(), &[0], key].concat();
        Ok(Self { given_at: whole.len() - key.len(), key: whole, head })
    }

    pub fn recall(
        &self,
        txn: &mut Txn,
        scope: &Scope,
        out: &mut Vec<u8>,
    ) -> Result<Earlier, Error> {
        let key = scope.tenant.key(REPLIES, &self.key).map_err(store_error)?;
        let record = match txn.try_get(scope.tenant, &key, scope.turn) {
            Ok(Some(record)) => record,
            Ok(None) => return Ok(Earlier::Nothing),
            Err(Miss::Cold) => return Ok(Earlier::Cold),
            Err(Miss::Failed(error)) => return Err(store_error(error)),
        };
        let reply = record.value().strip_prefix(&self.head).ok_or_else(|| {
            let key = quoted(&self.key[self.given_at..]);
            let message = format!("the idempotency key {key} has been used with other arguments, or for another form of result; give each request a key of its own");
            Error::new(ErrorKind::Invalid, message)
        })?;
        out.extend_from_slice(reply);
        Ok(Earlier::Reply)
    }

    pub fn remember(&self, txn: &mut Txn, scope: &Scope, reply: &[u8]) -> Result<(), Error> {
        // The store's own time: asking for the attempt's would make it conflict more.
        let (value, expires_at_ms) =
            ([&self.head, reply].concat(), scope.tenant.now_ms() + KEPT_MS);
        let change = scope
            .tenant
            .key(REPLIES, &self.key)
            .and_then(|key| Change::put(key, &value, expires_at_ms));
        change.map(|change| txn.write(&change)).map_err(store_error)
    }
}
