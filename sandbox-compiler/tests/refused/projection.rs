use tenon_sdk::prelude::*;

type Sum = <u8 as core::ops::Add>::Output;

fn first<I: Iterator>(mut items: I) -> Option<I::Item> {
    let _ = I::Item::default();
    items.next()
}

fn largest(items: impl Iterator<Item: Ord>) {}

trait Source: Iterator {
    fn peek(&self) -> Self::Item;
}

pub async fn run(_: &Db) {}
