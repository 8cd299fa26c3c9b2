use tenon_sdk::prelude::*;

fn later() {
    let _ = async |n: u64| n;
}

pub async fn run(_: &Db) {}
