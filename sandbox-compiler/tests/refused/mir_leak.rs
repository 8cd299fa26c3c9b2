use tenon_sdk::prelude::*;

fn forever(bytes: Vec<u8>) -> &'static [u8] {
    bytes.leak()
}

pub async fn run(_: &Db) {}
