use tenon_sdk::prelude::*;

type Step = Box<dyn Fn(u64) -> u64>;

pub async fn run(_: &Db) {}
