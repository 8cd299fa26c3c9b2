use tenon_sdk::prelude::*;

fn keep<T: 'static>(_: T) {}

fn last<'a: 'static, 'b>() where 'b: 'static {}

fn make() -> impl Sized + 'static {}

pub async fn run(_: &Db) {}
