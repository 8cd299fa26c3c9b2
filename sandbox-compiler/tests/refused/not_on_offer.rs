use core::mem::{swap, transmute};
use tenon_sdk::{prelude::*, abi::Context};

pub async fn f(_: &Db) {
    let _ = vec![core::ptr::null::<u8>()];
    let _ = alloc::sync::Arc::new(r#tenon_sdk::r#wire::tag::UNIT);
}
