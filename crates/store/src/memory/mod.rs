//! Raw memory: large mappings, and the allocator that divides them.

mod burst;
mod machine;
mod mapping;
mod ranges;

pub use burst::Burst;
pub use machine::machine_memory_bytes;
use mapping::prefetch;
pub use mapping::{HUGE_PAGE_BYTES, LINE_BYTES, Mapping, Shared, Sharing, Words};
pub use ranges::Ranges;
