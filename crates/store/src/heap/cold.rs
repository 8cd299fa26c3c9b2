//! What stays in memory of a segment that has left it.

use std::sync::Arc;

use super::{Entry, Record};
use crate::Version;
use crate::log::Home;
use crate::log::manifest::Sum;

/// Enough to overwrite, validate and fetch a record without reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ColdRecord {
    pub offset: u32,
    pub crc: u32,
    /// A second, secret hash of its table and key. With the index's 32 bits it stands for them.
    pub fingerprint: u64,
    pub version: Version,
}

pub struct ColdSegment {
    pub home: Arc<Home>,
    pub len: u32,
    /// All its records, in order.
    pub records: Box<[ColdRecord]>,
}

impl ColdSegment {
    pub fn memory_bytes(&self) -> u64 {
        (size_of::<Self>() + size_of_val(&*self.records)) as u64
    }

    /// The record of `entry`, and the sum of its bytes.
    pub fn find(&self, entry: Entry) -> (ColdRecord, Sum) {
        let at =
            self.records.binary_search_by_key(&entry.offset(), |record| record.offset as usize);
        let at = at.expect("an entry refers to the start of a record");
        let (record, end) =
            (self.records[at], self.records.get(at + 1).map_or(self.len, |next| next.offset));
        (record, Sum { len: (end - record.offset).into(), crc: record.crc })
    }
}

/// What an entry refers to.
#[derive(Clone, Copy)]
pub enum Stored<'t> {
    Warm(Record<'t>),
    Cold(ColdRecord),
}

impl Stored<'_> {
    #[inline]
    pub fn version(&self) -> Version {
        match self {
            Self::Warm(record) => record.version(),
            Self::Cold(record) => record.version,
        }
    }
}
