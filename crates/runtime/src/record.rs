//! The form of a record in the store's reserved space: one byte of format version, then postcard.

use serde::Serialize;
use serde::de::DeserializeOwned;
use tenon_protocol::{Error, ErrorKind};
use tenon_store::Table;

/// One kind of record in [`Store::reserved`](tenon_store::Store::reserved).
///
/// | Table | Key | Value |
/// | --- | --- | --- |
/// | 1 | a tenant's name, or the operator's | its id, its tokens' hashes, its quotas and its standing |
/// | 2 | a tenant's id, big-endian | the name of each of its extensions, with the number and digest of each kept version |
/// | 3 | a digest | the source, and what it was built into |
/// | 4 | a digest | how many extensions have that source |
/// | 5 | `ready` | nothing: the server writes it to see whether it can |
/// | 6 | `edition` | in a cluster, how recent this store's copy of tables 1 to 4 is |
pub trait Reserved: Serialize + DeserializeOwned {
    /// The table that holds this kind and no other.
    const TABLE: Table;
    /// It rises with each change to the fields.
    const FORMAT: u8;

    /// The record's value.
    fn encode(&self) -> Vec<u8> {
        postcard::to_extend(self, vec![Self::FORMAT]).expect("a vector takes any record")
    }

    /// Reads a record's value.
    fn decode(value: &[u8]) -> Result<Self, Error> {
        let problem = match value.split_first() {
            Some((format, _)) if *format != Self::FORMAT => format!(
                "has format {format}, and this version of Tenon reads {}; use the version that wrote it",
                Self::FORMAT
            ),
            _ => match postcard::from_bytes(value.get(1..).unwrap_or_default()) {
                Ok(record) => return Ok(record),
                Err(cause) => format!("is malformed ({cause}); restore a backup"),
            },
        };
        let message = format!("a record in reserved table {} {problem}", Self::TABLE.number());
        Err(Error::new(ErrorKind::Unavailable, message))
    }
}
