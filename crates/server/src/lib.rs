//! The Tenon server.
