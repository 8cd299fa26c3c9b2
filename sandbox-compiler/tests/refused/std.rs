use std::cmp::Ordering;
use std::collections::{BinaryHeap, HashMap};
use ::std::fs::File;

pub async fn now(_: &tenon_sdk::Db) {
    println!("{:?}", std::time::Instant::now());
}
