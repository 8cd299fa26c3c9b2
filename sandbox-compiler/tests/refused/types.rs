use tenon_sdk::prelude::*;

pub struct Point;

pub async fn takes(_: &Db, _count: u64, _at: Point) {}

pub async fn byte(_: &Db) -> u8 {
    1
}

pub async fn nested(_: &Db) -> Result<Vec<Point>> {
    Ok(Vec::new())
}
