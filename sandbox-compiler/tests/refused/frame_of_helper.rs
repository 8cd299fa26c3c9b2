use tenon_sdk::prelude::*;

#[inline(never)]
fn scratch(byte: u8) {
    core::hint::black_box(&mut [byte; 1 << 32]);
}

pub async fn huge(_: &Db, byte: u8) {
    scratch(byte)
}
