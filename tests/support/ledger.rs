//! The extension whose transfers a test checks after a kill, and how to read its records.

use tenon_client::{Client, Result, Table};

pub const LEDGER: &str = include_str!("../fixtures/ledger.rs");

pub const BALANCES: Table = Table::new(1);
pub const RECEIPTS: Table = Table::new(2);

/// The decimal values under decimal keys, with 0 for an absent one.
pub async fn numbers(
    client: &Client,
    table: Table,
    keys: impl Iterator<Item = usize>,
) -> Result<Vec<i64>> {
    let values = client.table(table).get_many(keys.map(|key| key.to_string())).await?;
    let parse = |value| String::from_utf8(value).unwrap().parse().unwrap();
    Ok(values.into_iter().map(|value| value.map_or(0, parse)).collect())
}
