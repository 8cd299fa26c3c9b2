//! What the targets in `fuzz/` need beyond the public interface.

use std::sync::Arc;

use crate::disk::Disk;
use crate::{Checked, Options, Result};

/// [`check`](crate::check()) for a store on `disk`.
pub fn check(disk: Arc<dyn Disk>, options: Options) -> Result<Checked> {
    crate::check::check_with(disk, options, None, &mut |_, _| {})
}
