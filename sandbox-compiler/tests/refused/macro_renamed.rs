use tenon_sdk::prelude::*;

use core::format_args as stringify;

pub async fn run(_: &Db) {}
