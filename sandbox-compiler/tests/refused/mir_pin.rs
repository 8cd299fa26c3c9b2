use tenon_sdk::prelude::*;

async fn halfway() {
    let mut future = Box::pin(async {});
    future.as_mut().await
}

pub async fn run(_: &Db) {}
