//! What `serde_json` needs of `memchr`, which itself keeps its choice of instructions in writable data.
#![no_std]

pub fn memchr2(first: u8, second: u8, bytes: &[u8]) -> Option<usize> {
    bytes.iter().position(|byte| *byte == first || *byte == second)
}

pub fn memrchr(wanted: u8, bytes: &[u8]) -> Option<usize> {
    bytes.iter().rposition(|byte| *byte == wanted)
}

pub fn memchr_iter(wanted: u8, bytes: &[u8]) -> impl Iterator<Item = usize> + '_ {
    (0..bytes.len()).filter(move |at| bytes[*at] == wanted)
}
