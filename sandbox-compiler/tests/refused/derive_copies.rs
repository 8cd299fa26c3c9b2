use tenon_sdk::prelude::*;
use zerocopy::FromBytes as Clone;

#[derive(Deserialize)]
struct Block([u8; { 1 }]);

#[cfg_attr(true, derive(Deserialize))]
enum Macro {
    Only([u8; matches!(1, 1) as usize]),
}

#[derive(Deserialize)]
struct Shadowed<T>(T)
where
    _serde::Private: Sized;

#[derive(KnownLayout)]
struct Itself([u8; Self::LEN]);

#[derive(IntoBytes)]
enum Tagged {
    Only,
}

pub async fn run(_: &Db) {}
