use tenon_sdk::prelude::*;

fn deep() {
    vec![vec![vec![vec![vec![vec![vec![vec![vec![0]]]]]]]]];
}

pub async fn run(_: &Db) {}
