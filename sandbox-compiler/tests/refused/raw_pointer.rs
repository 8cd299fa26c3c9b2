use tenon_sdk::prelude::*;

fn address(byte: &u8) -> usize {
    let _ = &raw const *byte;
    byte as *const u8 as usize
}

pub async fn run(_: &Db) {}
