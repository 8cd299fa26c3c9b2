use tenon_sdk::prelude::*;

fn offset() -> usize {
    offset_of!(Pair, second)
}

pub async fn run(_: &Db) {}
