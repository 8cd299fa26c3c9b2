use tenon_sdk::prelude::*;

trait Count: Iterator {
    fn none(&self) -> usize;
}

impl<I: Iterator> Count for I {
    fn none(&self) -> usize {
        Vec::<&Self::Item>::new().len()
    }
}

trait DoubleEndedIterator {}

pub async fn run(_: &Db) {}
