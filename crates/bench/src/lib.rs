//! Tenon's load generator.
