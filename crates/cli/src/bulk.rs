//! What the commands that move all of a tenant's records have in common.

use std::time::Duration;

use tenon_client::{Expiry, Options};

/// How long a page, a batch or a build may take on a busy server.
pub const TIMEOUT: Duration = Duration::from_secs(300);

const BATCH_RECORDS: usize = 4096;
const BATCH_BYTES: usize = 1 << 20;

/// For a client that goes as fast as the server and its tenant's rate let it.
pub fn options() -> Options {
    Options { timeout: TIMEOUT, waits_for_rate: true, ..Options::default() }
}

/// What puts a record back with the expiry that it had.
pub fn expiry(at_ms: Option<u64>) -> Expiry {
    at_ms.map_or(Expiry::Never, Expiry::AtMs)
}

/// How much has gathered for the next batch.
#[derive(Default)]
pub struct BatchSize {
    records: usize,
    bytes: usize,
}

impl BatchSize {
    /// Counts a record, and returns whether the batch is now to be sent.
    pub fn add(&mut self, key: &[u8], value: &[u8]) -> bool {
        self.records += 1;
        self.bytes += key.len() + value.len();
        self.records >= BATCH_RECORDS || self.bytes >= BATCH_BYTES
    }
}
