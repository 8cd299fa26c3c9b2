use tenon_sdk::prelude::*;

#[cfg_attr(true, repr(C, r#packed(2)))]
struct Tight<T: ?Sized>(u8, T);

pub async fn run(_: &Db) {}
