//! What stays in memory of a segment that has left it.

use std::sync::Arc;

use super::{Entry, Record};
use crate::log::Home;
use crate::log::manifest::Sum;
use crate::{Table, Version};

/// Enough to overwrite, validate and fetch a record without reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]

pub struct ColdRecord {
    pub offset: u32,
    pub table: Table,
    pub crc: u32,
    /// In seconds, rounded up. The highest stands for any later time, or none.
    pub expires_at_s: u32,
    /// A second, secret hash of its table and key. With the index's 32 bits it stands for them.
    pub fingerprint: u64,
    pub version: Version,
}

impl ColdRecord {
    /// It expires after this time, if at all.
    pub fn lasts_until_ms(&self) -> u64 {
        u64::from(self.expires_at_s).saturating_sub(1) * 1000
    }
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
        // Records tend to be alike in size, so the search starts near its end and widens.
        let (offset, count) = (entry.offset() as u32, self.records.len());
        let (guess, mut reach) = (entry.offset() * count / self.len as usize, 1);
        let at = loop {
            let near = guess.saturating_sub(reach)..(guess + reach + 1).min(count);
            match self.records[near.clone()].binary_search_by_key(&offset, |record| record.offset) {
                Ok(at) => break near.start + at,
                Err(_) => assert!(near.len() < count, "an entry refers to the start of a record"),
            }
            reach *= 8;
        };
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

    #[inline]
    pub fn table(&self) -> Table {
        match self {
            Self::Warm(record) => record.table(),
            Self::Cold(record) => record.table,
        }
    }
}
