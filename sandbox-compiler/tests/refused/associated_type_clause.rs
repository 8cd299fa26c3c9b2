use tenon_sdk::prelude::*;

impl Iterator for Counter {
    type Item = u64 where Self: Sized;
}

pub async fn run(_: &Db) {}
