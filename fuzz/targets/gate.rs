//! Any source gets a verdict from the gate: no panic, no overflow of the stack and no long wait.
#![no_main]

libfuzzer_sys::fuzz_target!(|source: &str| drop(tenon_sandbox_compiler::gate_only(source)));
