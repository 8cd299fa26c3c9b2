use tenon_sdk::prelude::*;

trait Source {
    type Item;
}

pub async fn run(_: &Db) {}
