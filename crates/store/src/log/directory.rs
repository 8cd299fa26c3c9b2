//! A segment's directory: what recovery needs of each record, so that it need not read them.
//!
//! ```text
//! 0        4      8               12       16    20      24            32        40
//! | tenant | hash | offset, flag  | expiry | CRC | table | fingerprint | version |   for each record
//! ```
//!
//! The offset's low bit marks a tombstone. The expiry is in seconds, rounded up.
//! A record that is void, or whose tenant is gone, has version 0.

use std::sync::Arc;

use crate::heap::{ColdRecord, Records};
use crate::names::NEVER;
use crate::space::Space;
use crate::{Table, TenantId, Version};

const LISTING_BYTES: usize = 40;

#[derive(Clone, Copy)]
pub struct Listing {
    pub tenant: TenantId,
    pub hash: u32,
    pub is_tombstone: bool,
    pub record: ColdRecord,
}

impl Listing {
    /// One that stands for no record, from `offset` to the next.
    pub fn void(offset: u32) -> Self {
        let (table, version) = (Table::DEFAULT, Version::ABSENT);
        let record =
            ColdRecord { offset, table, crc: 0, expires_at_s: u32::MAX, fingerprint: 0, version };
        Self { tenant: TenantId::RESERVED, hash: 0, is_tombstone: false, record }
    }

    pub fn expires_at_ms(&self) -> u64 {
        let at_s = self.record.expires_at_s;
        if at_s == u32::MAX { NEVER } else { u64::from(at_s) * 1000 }
    }
}

/// Lists every record of a segment. `space_of` finds a tenant that has not been removed.
pub fn list(records: Records, space_of: impl Fn(TenantId) -> Option<Arc<Space>>) -> Vec<Listing> {
    let mut space: Option<Arc<Space>> = None;
    let listings = records.map(|(offset, record, bytes)| {
        let draft = record.draft();
        if space.as_ref().is_none_or(|space| space.id != draft.tenant) {
            space = space_of(draft.tenant);
        }
        let (hash, fingerprint, version) =
            space.as_ref().map_or((0, 0, Version::ABSENT), |space| {
                let key = space.key(draft.table, draft.key);
                (key.hash, space.fingerprint(&key), record.version())
            });
        Listing {
            tenant: draft.tenant,
            hash,
            is_tombstone: draft.value.is_none(),
            record: ColdRecord {
                expires_at_s: draft.expires_at_ms.div_ceil(1000).try_into().unwrap_or(u32::MAX),
                offset: offset as u32,
                table: draft.table,
                crc: crc32fast::hash(bytes),
                fingerprint,
                version,
            },
        }
    });
    listings.collect()
}

pub fn encode(listings: &[Listing]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(listings.len() * LISTING_BYTES);
    for &Listing { tenant, hash, is_tombstone, record } in listings {
        let offset = record.offset | u32::from(is_tombstone);
        let words =
            [tenant.0, hash, offset, record.expires_at_s, record.crc, record.table.number()];
        bytes.extend_from_slice(words.map(u32::to_le_bytes).as_flattened());
        bytes.extend_from_slice(
            [record.fingerprint, record.version.0].map(u64::to_le_bytes).as_flattened(),
        );
    }
    bytes
}

pub fn decode(bytes: &[u8]) -> Vec<Listing> {
    let listings = bytes.as_chunks::<LISTING_BYTES>().0.iter().map(|bytes| {
        let word = |at: usize| u32::from_le_bytes(bytes.as_chunks().0[at]);
        let wide = |at: usize| u64::from_le_bytes(bytes[24..].as_chunks().0[at]);
        let record = ColdRecord {
            offset: word(2) & !1,
            expires_at_s: word(3),
            crc: word(4),
            table: Table::new(word(5)),
            fingerprint: wide(0),
            version: Version(wide(1)),
        };
        Listing { tenant: TenantId(word(0)), hash: word(1), is_tombstone: word(2) & 1 == 1, record }
    });
    listings.collect()
}
