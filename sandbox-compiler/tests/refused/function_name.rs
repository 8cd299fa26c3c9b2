use tenon_sdk::prelude::*;

pub async fn fffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff(_: &Db) {}
