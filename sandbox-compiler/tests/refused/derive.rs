use tenon_sdk::prelude::*;

#[derive(Clone, CoercePointee)]
struct Handle(u8);

pub async fn run(_: &Db) {}
