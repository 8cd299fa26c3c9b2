use tenon_sdk::prelude::*;

fn each<'a>(items: &'a [impl Clone]) -> impl Iterator + 'a {
    items.iter()
}

pub async fn run(_: &Db) {}
