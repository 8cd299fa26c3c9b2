//! The bytes of keys and values. Both follow from a record's number, so any reply can be checked
//! with no copy of the data. No two tenants share a number.
//!
//! ```text
//! key    | padding | the run's name | number, as 8 letters |     (short keys lose the left end)
//!
//!        0        4         6       8
//! value  | number | changes | stamp | words that follow from the number and the stamp ...
//! ```
//!
//! Each put draws a new stamp, so a value pieced together from two writes is caught. A
//! read-modify-write adds one to `changes`.

use anyhow::{Result, anyhow};
use rand::distr::{Alphanumeric, SampleString};

/// The end of a key, which holds the record's number.
pub const NUMBER_BYTES: usize = 8;

/// The part of a key that no other run shares.
pub const RUN_NAME_BYTES: usize = 8;

const CHANGES: std::ops::Range<usize> = 4..6;
const CHANGES_MASK: u64 = 0xFFFF << 32;

/// A random name, for one run's tenants and keys.
pub fn run_name() -> String {
    Alphanumeric.sample_string(&mut rand::rng(), RUN_NAME_BYTES).to_lowercase()
}

/// A key of this run, for [`write_number`] to complete.
pub fn blank_key(run_name: &str, key_bytes: usize) -> Vec<u8> {
    let padded = format!("{}tenon-bench:{run_name}{:NUMBER_BYTES$}", "-".repeat(key_bytes), "");
    padded.as_bytes()[padded.len() - key_bytes..].to_vec()
}

/// Makes `key` the key of record `number`.
#[inline(always)]
pub fn write_number(key: &mut [u8], number: u32) {
    // Each four bits get a byte of their own, and become a letter from `a` to `p`.
    let spread = u64::from(number);
    let spread = (spread | spread << 16) & 0x0000_FFFF_0000_FFFF;
    let spread = (spread | spread << 8) & 0x00FF_00FF_00FF_00FF;
    let spread = (spread | spread << 4) & 0x0F0F_0F0F_0F0F_0F0F;
    let end = key.last_chunk_mut::<NUMBER_BYTES>().expect("a key holds a number");
    *end = (spread + u64::from_le_bytes([b'a'; 8])).to_be_bytes();
}

/// The letters that end the key of record `number`.
#[inline(always)]
pub fn letters(number: u32) -> [u8; NUMBER_BYTES] {
    let mut letters = [0; NUMBER_BYTES];
    write_number(&mut letters, number);
    letters
}

/// Fills `value` for record `number`. With a stamp of 0, its first 8 bytes equal the number.
#[inline(always)]
pub fn write_value(value: &mut [u8], number: u32, stamp: u16) {
    let head = u64::from(number) | u64::from(stamp) << 48;
    let (first, body) = value.split_first_chunk_mut().expect("a value holds a head");
    *first = head.to_le_bytes();
    let mut expected = Words::after(head);
    let (words, tail) = body.as_chunks_mut();
    words.iter_mut().for_each(|word| *word = expected.take().to_le_bytes());
    tail.copy_from_slice(&expected.take().to_le_bytes()[..tail.len()]);
}

/// The change that a read-modify-write makes.
pub fn count_change(value: &mut [u8]) {
    let changes = u16::from_le_bytes([value[CHANGES.start], value[CHANGES.start + 1]]);
    value[CHANGES].copy_from_slice(&changes.wrapping_add(1).to_le_bytes());
}

/// Checks that `value` is one whole value of record `number`, and returns its first 8 bytes.
#[inline(always)]
pub fn check_value(value: &[u8], number: u32, value_bytes: usize) -> Result<u64> {
    let (Some((first, body)), true) = (value.split_first_chunk(), value.len() == value_bytes)
    else {
        return Err(wrong_value(number, &format!("has {} bytes, not {value_bytes}", value.len())));
    };
    let head = u64::from_le_bytes(*first);
    if head as u32 != number {
        return Err(wrong_value(number, &format!("is that of record {}", head as u32)));
    }
    let mut expected = Words::after(head);
    let (words, tail) = body.as_chunks();
    let mut wrong_bits =
        words.iter().fold(0, |bits, word| bits | (u64::from_le_bytes(*word) ^ expected.take()));
    if let (Some(last), 1..) = (value.last_chunk(), tail.len()) {
        let spare_bits = 8 * (8 - tail.len());
        wrong_bits |= (u64::from_le_bytes(*last) ^ expected.take() << spare_bits) >> spare_bits;
    }
    if wrong_bits != 0 {
        return Err(wrong_value(number, "is damaged, or mixes two writes"));
    }
    Ok(head)
}

#[cold]
fn wrong_value(number: u32, fault: &str) -> anyhow::Error {
    anyhow!("wrong reply: the value of record {number} {fault}")
}

/// The words of a value's body. Each differs from the rest, so a shifted copy is caught too.
struct Words(u64);

impl Words {
    const ODD: u64 = 0x9E37_79B9_7F4A_7C15;

    #[inline(always)]
    fn after(head: u64) -> Self {
        let head = head & !CHANGES_MASK;
        Self((head ^ head >> 48).wrapping_mul(Self::ODD))
    }

    #[inline(always)]
    fn take(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(Self::ODD);
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(len: usize, number: u32, stamp: u16) -> Vec<u8> {
        let mut value = vec![0; len];
        write_value(&mut value, number, stamp);
        value
    }

    #[test]
    fn a_key_keeps_its_number_and_then_the_runs_name_at_any_size() {
        for (len, expected) in
            [(8, "abcdefop"), (16, "run4name abcdefop"), (30, "--tenon-bench:run4name abcdefop")]
        {
            let mut key = blank_key("run4name", len);
            write_number(&mut key, 0x0123_45EF);
            assert_eq!(key, expected.replace(' ', "").as_bytes());
        }
    }

    #[test]
    fn a_whole_value_passes_at_any_size_and_after_a_change() {
        for len in 8..=41 {
            let mut value = value(len, 77, 0);
            assert_eq!(check_value(&value, 77, len).unwrap(), 77);
            count_change(&mut value);
            assert_eq!(check_value(&value, 77, len).unwrap(), 77 + (1 << 32));
        }
    }

    #[test]
    fn any_damaged_byte_is_caught() {
        for len in [16, 17, 23, 100] {
            for at in (0..len).filter(|at| !CHANGES.contains(at)) {
                let mut value = value(len, 77, 5);
                value[at] ^= 1;
                assert!(check_value(&value, 77, len).is_err(), "byte {at} of {len}");
            }
        }
    }

    #[test]
    fn anothers_value_a_short_one_and_a_torn_one_are_caught() {
        let torn = [&value(100, 77, 1)[..64], &value(100, 77, 2)[64..]].concat();
        for (value, fault) in [
            (value(100, 78, 1), "that of record 78"),
            (value(99, 77, 1), "99 bytes"),
            (Vec::new(), "0 bytes"),
            (torn, "two writes"),
        ] {
            assert!(check_value(&value, 77, 100).unwrap_err().to_string().contains(fault));
        }
    }
}
