use tenon_sdk::prelude::*;

use core::any::TypeId;
use core::fmt::Pointer;
use core::pin::pin;

pub async fn run(_: &Db) {}
