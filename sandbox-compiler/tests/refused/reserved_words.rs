use tenon_sdk::prelude::*;

fn again() {
    become again()
}

pub async fn run(_: &Db) {}
