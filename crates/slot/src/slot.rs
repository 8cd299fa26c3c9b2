//! A key's slot.

use std::fmt;
use std::sync::LazyLock;

use crc::{CRC_16_XMODEM, Crc, Table};
use memchr::memchr;

static CRC: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&CRC_16_XMODEM);

/// One of 16,384 parts of a tenant's keys. A slot's records are always on one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot(u16);

impl Slot {
    /// A slot's number has this many bits.
    pub const BITS: u32 = 14;
    /// How many there are.
    pub const COUNT: u16 = 1 << Self::BITS;

    /// The slot of a key: by what stands between its first `{` and the next `}` or, if nothing
    /// does, by all of it.
    #[inline]
    pub fn of(key: &[u8]) -> Self {
        let tag = memchr(b'{', key).and_then(|open| {
            let rest = &key[open + 1..];
            Some(&rest[..memchr(b'}', rest)?]).filter(|tag| !tag.is_empty())
        });
        Self::from_low_bits(CRC.checksum(tag.unwrap_or(key)).into())
    }

    /// The slot whose number is the low [`BITS`](Self::BITS) of `word`.
    #[inline]
    pub const fn from_low_bits(word: u64) -> Self {
        Self(word as u16 % Self::COUNT)
    }

    /// Its number.
    #[inline]
    pub const fn number(self) -> u16 {
        self.0
    }

    /// A prefix that puts any key into this slot: the lowest fitting number, in braces.
    pub fn tag(self) -> String {
        static NUMBERS: LazyLock<Vec<u32>> = LazyLock::new(|| {
            /// Every slot has a number below this.
            const END: u32 = 110_000;
            let mut numbers = vec![END; Slot::COUNT.into()];
            for number in (0..END).rev() {
                numbers[usize::from(Slot::of(number.to_string().as_bytes()).0)] = number;
            }
            numbers
        });
        format!("{{{}}}", NUMBERS[usize::from(self.0)])
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_is_the_checksum_of_the_first_tag_or_else_of_the_key() {
        assert_eq!(Slot::of(b"123456789").number(), 0x31C3);
        assert_eq!(Slot::of(b"a{123456789}b{c}").number(), 0x31C3);
        assert_eq!(Slot::of(b"a{{b}}"), Slot::of(b"{b"));
        assert_ne!(Slot::of(b"a{}{b}"), Slot::of(b"b"));
        assert_ne!(Slot::of(b"a{b"), Slot::of(b"b"));
    }

    #[test]
    fn every_slot_has_a_tag() {
        for slot in (0..Slot::COUNT).map(Slot) {
            assert_eq!(Slot::of(format!("{}{{other}}", slot.tag()).as_bytes()), slot);
        }
    }
}
