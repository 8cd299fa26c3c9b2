//! Records as they travel: the bytes that they have in a segment, each behind what its index entry
//! had, so that neither side hashes a key.
//!
//! ```text
//! 0      4      8
//! | hash | slot | the record, with its version ...
//! ```

use tenon_slot::Slot;

use crate::heap::{Record, Records};
use crate::{Error, Result};

const HEAD_BYTES: usize = 8;

#[inline(always)]
pub fn pack(out: &mut Vec<u8>, (hash, slot): (u32, Slot), record: Record) {
    out.extend_from_slice(&(u64::from(hash) | u64::from(slot.number()) << 32).to_le_bytes());
    out.extend_from_slice(record.whole());
}

/// Takes the first record off `cargo`.
#[inline(always)]
pub fn unpack<'a>(cargo: &mut &'a [u8]) -> Result<(u32, Slot, Record<'a>)> {
    let malformed = || Error::Io("another node has sent records that are malformed".into());
    let (head, rest) = cargo.split_first_chunk::<HEAD_BYTES>().ok_or_else(malformed)?;
    let (_, record, bytes) =
        Records::of(rest).and_then(|mut it| it.next()).ok_or_else(malformed)?;
    *cargo = &rest[bytes.len()..];
    let head = u64::from_le_bytes(*head);
    Ok((head as u32, Slot::from_low_bits(head >> 32), record))
}
