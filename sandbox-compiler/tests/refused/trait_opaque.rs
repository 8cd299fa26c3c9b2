use tenon_sdk::prelude::*;

trait Store {
    async fn load(&self);
    fn keys(&self) -> impl Iterator<Item = u64>;
}

pub async fn run(_: &Db) {}
