//! The two encodings that extensions share with the network: a call's arguments and its result.
//!
//! They live here so that a function parses the caller's bytes and writes the reply's, with no
//! translation between. Integers are little-endian.

use alloc::vec::Vec;

/// The first byte of an encoded value, and what follows it.
pub mod tag {
    /// Nothing follows.
    pub const UNIT: u8 = 0;
    /// Nothing follows.
    pub const NONE: u8 = 1;
    /// One byte, 0 or 1.
    pub const BOOL: u8 = 2;
    /// An `i64`.
    pub const INT: u8 = 3;
    /// A `u64`.
    pub const UINT: u8 = 4;
    /// An `i128`.
    pub const WIDE_INT: u8 = 5;
    /// A `u128`.
    pub const WIDE_UINT: u8 = 6;
    /// An `f64`.
    pub const FLOAT: u8 = 7;
    /// A `u32` length and that many bytes.
    pub const BYTES: u8 = 8;
    /// A `u32` length and that many bytes of UTF-8.
    pub const TEXT: u8 = 9;
    /// A `u32` count and that many values.
    pub const LIST: u8 = 10;
    /// A `u32` length and that many bytes of JSON.
    pub const JSON: u8 = 11;
}

/// Where encoded values go. Sizes are bounded far below 4 GiB by whoever owns the sink.
pub trait Sink {
    fn write(&mut self, bytes: &[u8]);

    /// Writes a value of fixed size.
    #[inline]
    fn scalar<const N: usize>(&mut self, tag: u8, bytes: [u8; N]) {
        self.write(&[tag]);
        self.write(&bytes);
    }

    /// Writes the start of bytes, text or a list.
    #[inline]
    fn start(&mut self, tag: u8, len: usize) {
        let [a, b, c, d] = (len as u32).to_le_bytes();
        self.write(&[tag, a, b, c, d]);
    }

    /// Writes bytes or text.
    #[inline]
    fn string(&mut self, tag: u8, bytes: &[u8]) {
        self.start(tag, bytes.len());
        self.write(bytes);
    }

    /// Writes a length and its bytes, with no tag: an item of a [`List`].
    #[inline]
    fn item(&mut self, bytes: &[u8]) {
        self.write(&(bytes.len() as u32).to_le_bytes());
        self.write(bytes);
    }
}

impl Sink for Vec<u8> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

/// Splits a `u32` length and its bytes off the front of `input`.
#[inline]
pub fn split_item(input: &[u8]) -> Option<(&[u8], &[u8])> {
    let (len, rest) = input.split_first_chunk()?;
    rest.split_at_checked(u32::from_le_bytes(*len) as usize)
}

/// Byte strings one after another, each behind its `u32` length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct List<'a>(&'a [u8]);

impl<'a> List<'a> {
    /// Checks that `encoded` holds whole items only.
    #[inline]
    pub fn new(encoded: &'a [u8]) -> Option<Self> {
        let mut rest = Self(encoded);
        while rest.next().is_some() {}
        rest.0.is_empty().then_some(Self(encoded))
    }

    /// Takes bytes that were checked before. A broken item would end the list early.
    #[inline]
    pub fn checked(encoded: &'a [u8]) -> Self {
        Self(encoded)
    }

    /// The encoded items that are left.
    #[inline]
    pub fn as_bytes(&self) -> &'a [u8] {
        self.0
    }
}

impl<'a> Iterator for List<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        let (item, rest) = split_item(self.0)?;
        self.0 = rest;
        Some(item)
    }
}
