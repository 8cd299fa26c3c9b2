use tenon_sdk::prelude::*;

#[repr(align(65536))]
struct Wide(u8);

#[cfg_attr(true, repr(C, packed))]
struct Tight(u8, u64);

pub async fn run(_: &Db) {}
