use tenon_sdk::prelude::*;

macro_rules! twice {
    ($value:expr) => { $value * 2 };
}

pub async fn run(_: &Db) {}
