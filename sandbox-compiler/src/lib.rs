//! Tenon's trusted build tool: one Rust file in, an audited dylib out.
