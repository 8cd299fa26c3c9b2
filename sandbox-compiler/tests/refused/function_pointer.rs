use tenon_sdk::prelude::*;

struct Rule {
    applies: fn(&str) -> bool,
}

pub async fn run(_: &Db) {}
