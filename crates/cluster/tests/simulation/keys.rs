//! What each tenant has: groups of keys that share a slot and are always in use, and ballast that is
//! written once.

use tenon_slot::Slot;
use tenon_store::Table;

pub const GROUP_KEYS: usize = 3;
pub const BALLAST: Table = Table::new(1);
/// The table that is cleared now and then.
pub const SCRATCH: Table = Table::new(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group(pub u8);

impl Group {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..8).map(Self)
    }

    pub fn table(self) -> Table {
        if self.0 < 6 { Table::DEFAULT } else { SCRATCH }
    }

    pub fn key(self, at: usize) -> [u8; 4] {
        [b'{', b'a' + self.0, b'}', at as u8]
    }

    pub fn of(key: &[u8]) -> (Self, usize) {
        (Self(key[1] - b'a'), key[3].into())
    }

    pub fn slot(self) -> Slot {
        Slot::of(&self.key(0))
    }
}

/// A decimal number with leading zeros, so that any that is not too long can be incremented.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value {
    pub number: i64,
    pub expires_at_ms: u64,
}

impl Value {
    pub fn read(bytes: &[u8], expires_at_ms: u64) -> Self {
        let digits = str::from_utf8(&bytes[bytes.len().saturating_sub(18)..]).unwrap();
        Self { number: digits.parse().unwrap(), expires_at_ms }
    }
}

pub fn padded(number: i64, zeros: usize) -> Vec<u8> {
    [vec![b'0'; zeros], number.to_string().into_bytes()].concat()
}

/// The value of such a key is its number.
pub fn ballast_key(number: u16) -> [u8; 2] {
    number.to_le_bytes()
}
