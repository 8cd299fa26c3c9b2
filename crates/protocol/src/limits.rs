//! The sizes that both ends hold a request to.

/// The longest key.
pub const KEY_BYTES: usize = 64 << 10;

/// The longest value.
pub const VALUE_BYTES: usize = 64 << 20;

/// The longest body of a frame from a client, and the longest result of one request.
pub const REQUEST_BYTES: usize = 128 << 20;

/// The longest body of a frame from a client that has not signed in.
pub const ANONYMOUS_REQUEST_BYTES: usize = 4 << 10;

/// The longest body of a frame from a server: the longest result, behind some short ones.
pub const REPLY_FRAME_BYTES: usize = REQUEST_BYTES + (8 << 20);

/// How deep lists may nest in a [`Value`](crate::Value).
pub const VALUE_DEPTH: usize = 128;

/// The most keys in one `GetMany`, and steps in one `Commit`. A worker runs these without a break.
pub const KEYS: usize = 100_000;

/// The longest idempotency key.
pub const IDEMPOTENCY_KEY_BYTES: usize = 256;
