use tenon_sdk::prelude::*;

use core::fmt::{DebugList, Error};

fn cause(error: &Error) -> bool {
    core::error::Error::source(error).is_some_and(|it| it.is::<Error>())
}

fn argument_of<L, A, R>(_: impl Fn(L, A) -> R) -> Option<A> {
    None
}

fn inferred() {
    argument_of(DebugList::entry).unwrap_or(&1);
}

pub async fn run(_: &Db) {}
