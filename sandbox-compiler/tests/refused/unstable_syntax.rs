use tenon_sdk::prelude::*;

trait Both = Clone + Default;

fn attempt() -> Option<u8> {
    try { 1 }
}

pub async fn run(_: &Db) {}
