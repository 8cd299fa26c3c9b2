use tenon_sdk::prelude::*;

fn show(value: impl core::fmt::Debug) -> String {
    format!("{value:?}")
}

pub async fn address(_: &Db, mut bytes: Vec<u8>) -> String {
    show(bytes.rchunks_exact_mut(2))
}
