use tenon_sdk::prelude::*;

pub fn get(db: &Db, key: &[u8]) {}
