use tenon_sdk::prelude::*;

union Bits {
    whole: u32,
    float: f32,
}

pub async fn run(_: &Db) {}
