//! Tenon's embeddable transactional key-value store.
