use tenon_sdk::prelude::*;

#[derive(Serialize, Deserialize)]
struct Order {
    #[serde(with = "core::ptr")]
    id: u64,
    #[serde(default = "crate::hidden::<fn()>")]
    count: u32,
    #[cfg_attr(true, serde(bound = "dyn Send: Sized"))]
    note: String,
}

pub async fn run(_: &Db) {}
