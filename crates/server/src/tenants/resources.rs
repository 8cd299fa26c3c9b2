//! How much there is of all that tenants share, and what part of it one may have.

use std::sync::Arc;
use std::time::Duration;

use tenon_protocol::limits::REQUEST_BYTES;
use tenon_store::engine::Commons;

use crate::calls::SlowLog;

/// The descriptors that connections leave to the store, builds and the rest.
const OTHER_DESCRIPTORS: u64 = 256;

/// There is this much memory for each connection, but room for this many in any case.
const CONNECTION_BYTES: u64 = 128 << 10;
const LEAST_CONNECTIONS: u64 = 8192;

/// Frames, replies and suspended requests may each have an eighth of the memory, within these. The
/// least lets one tenant's largest request pass while another tenant holds all that it may. The most
/// bounds the stacks that are set aside, and so their mappings.
const LEAST_BUFFER_BYTES: u64 = 576 << 20;
const MOST_BUFFER_BYTES: u64 = 4 << 30;

/// The part of the memory that suspended calls may keep the store from freeing.
const STRANDED_SHARE: u64 = 16;

const MOST_CALLS: u64 = 1 << 18;

/// Of what the others leave, a tenant may have this part of the connections, and of all else.
const CONNECTION_PERCENT: u64 = 90;
pub const PERCENT: u64 = 50;

/// What the tenants share, besides the store and the workers.
pub struct Resources {
    all_connections: u64,
    pub(super) connections: Arc<Commons>,
    pub(super) calls: Arc<Commons>,
    pub(super) memory: Arc<Commons>,
    pub(super) stranded: Arc<Commons>,
    pub(super) buffers: [Arc<Commons>; 2],
    pub slow: Arc<SlowLog>,
}

impl Resources {
    pub fn new(memory_bytes: u64, descriptors: u64, workers: usize, slow_call: Duration) -> Self {
        let by_descriptors = descriptors - OTHER_DESCRIPTORS.min(descriptors / 2);
        let all_connections =
            by_descriptors.min((memory_bytes / CONNECTION_BYTES).max(LEAST_CONNECTIONS));
        let buffer_bytes = (memory_bytes / 8).clamp(LEAST_BUFFER_BYTES, MOST_BUFFER_BYTES);
        let bytes = || Commons::new(buffer_bytes, PERCENT);
        Self {
            all_connections,
            // The rest is for signing in, which the operator can then always do.
            connections: Commons::new(all_connections - all_connections / 16, CONNECTION_PERCENT),
            calls: Commons::new(MOST_CALLS, PERCENT),
            memory: bytes(),
            stranded: Commons::new(memory_bytes / STRANDED_SHARE, PERCENT),
            // Each worker may make one more reply for a tenant that is at its limit.
            buffers: [
                bytes(),
                Commons::new(buffer_bytes.max(workers as u64 * REQUEST_BYTES as u64), PERCENT),
            ],
            slow: Arc::new(SlowLog::new(slow_call)),
        }
    }

    pub fn room_for_strangers(&self) -> usize {
        self.all_connections.saturating_sub(self.connections.held()).max(self.all_connections / 32)
            as usize
    }
}
