use tenon_sdk::prelude::*;

fn assembled(a: &u8) -> String {
    format!(concat!("{:", "p}"), a)
}

pub async fn run(_: &Db) {}
