//! Moves a tenant's records to and from JSON Lines.

mod export;
mod format;
mod import;
mod reader;
mod store;

pub use export::export;
pub use import::Import;

/// A count of records, in words.
fn records(count: u64) -> String {
    format!("{count} record{}", if count == 1 { "" } else { "s" })
}
