//! Moves a tenant's records to and from JSON Lines.

mod export;
mod format;
mod import;
mod reader;

use std::time::Duration;

pub use export::export;
pub use import::Import;

/// How long a page or a batch may take on a busy server.
const TIMEOUT: Duration = Duration::from_secs(300);

/// A count of records, in words.
fn records(count: u64) -> String {
    format!("{count} record{}", if count == 1 { "" } else { "s" })
}
