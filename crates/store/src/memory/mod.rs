//! Raw memory: large mappings, and the allocator that divides them.

mod mapping;
mod ranges;

pub use mapping::{HUGE_PAGE_BYTES, LINE_BYTES, Mapping, Shared, Words, machine_bytes, prefetch};
pub use ranges::Ranges;
