//! Takes little-endian fields off the front of a byte slice. Each gives `None` if it is cut short.

use tenon_sdk::wire::{List, split_item};

use crate::Table;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (field, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*field)
    }

    #[inline]
    pub fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_le_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    #[inline]
    pub fn table(&mut self) -> Option<Table> {
        self.u32().map(Table::new)
    }

    #[inline]
    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let (item, rest) = split_item(self.0)?;
        self.0 = rest;
        Some(item)
    }

    #[inline]
    pub fn list(&mut self) -> Option<List<'a>> {
        List::new(self.bytes()?)
    }
}
