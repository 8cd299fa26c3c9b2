use tenon_sdk::prelude::*;

#[repr(align(65536))]
struct Wide(u8);

pub async fn run(_: &Db) {}
