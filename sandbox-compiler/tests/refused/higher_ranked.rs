use tenon_sdk::prelude::*;

fn inline(_: impl for<'a> Fn(&'a str)) {}

fn clause<T>() where for<'a> &'a T: IntoIterator {}

pub async fn run(_: &Db) {}
