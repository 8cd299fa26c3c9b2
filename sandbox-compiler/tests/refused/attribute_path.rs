use tenon_sdk::prelude::*;

#[::tools::export]
const HEAP: u8 = 0;

pub async fn run(_: &Db) {}
