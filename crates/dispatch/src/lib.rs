//! Tenon's per-core workers: connections, steering, fair queues and stealing.
