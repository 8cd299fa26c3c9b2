use serde as other;
use serde::de::value::Error;
use tenon_sdk::prelude::*;
use zerocopy::*;

pub async fn run(_: &Db) {
    let _: u8 = zerocopy::transmute!(1i8);
}
