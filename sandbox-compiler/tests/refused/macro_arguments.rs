use tenon_sdk::prelude::*;

fn hidden(n: u8) {
    vec![None::<fn()>; 1];
    assert!(true, "{}", size_of::<*const u8>());
    matches!(n, 0 if size_of::<fn()>() == 8);
    vec![n n];
}

pub async fn run(_: &Db) {}
