//! The part of `crc32fast` that the store uses, with a switch that gives all bytes the same sum.
//! A fuzzer then gets past every checksum, and the store needs no code for it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crc::{CRC_32_ISO_HDLC, Crc, Table};

static CRC: Crc<u32, Table<16>> = Crc::<u32, Table<16>>::new(&CRC_32_ISO_HDLC);
static IS_BLIND: AtomicBool = AtomicBool::new(false);

pub fn set_blind(is_blind: bool) {
    IS_BLIND.store(is_blind, Relaxed);
}

pub fn hash(bytes: &[u8]) -> u32 {
    let mut hasher = Hasher::new_with_initial(0);
    hasher.update(bytes);
    hasher.finalize()
}

pub struct Hasher(u32);

impl Hasher {
    pub fn new_with_initial(sum: u32) -> Self {
        Self(sum)
    }

    pub fn update(&mut self, bytes: &[u8]) {
        if !IS_BLIND.load(Relaxed) {
            let mut digest = CRC.digest_with_initial((!self.0).reverse_bits());
            digest.update(bytes);
            self.0 = digest.finalize();
        }
    }

    pub fn finalize(self) -> u32 {
        self.0
    }
}
