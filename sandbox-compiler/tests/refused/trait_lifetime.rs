use tenon_sdk::prelude::*;

trait Decode<'a> {}

pub async fn run(_: &Db) {}
