//! Raw memory: large mappings, and the allocator that divides them.

mod burst;
mod mapping;
mod ranges;

pub use burst::Burst;
use mapping::prefetch;
pub use mapping::{HUGE_PAGE_BYTES, LINE_BYTES, Mapping, Shared, Sharing, Words};
pub use ranges::Ranges;
