use tenon_sdk::prelude::*;

fn same<É>(value: É) {}

pub async fn run(_: &Db) {}
