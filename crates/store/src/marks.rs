//! One word that tells each operation whether its tenant needs more than the usual path.

use crate::error::Abort;
use crate::{Error, Result};

/// ```text
/// 31                         8 7     0
/// | changes of its custody    | flags |
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks(pub u32);

impl Marks {
    pub const REMOVED: u32 = 1;
    pub const CLEARING: u32 = 2;
    /// A transaction may touch one slot only.
    pub const SPREAD: u32 = 4;
    /// Some slots are not owned. Unless it is moving too, the index has no record of those.
    pub const PARTIAL: u32 = 8;
    /// The index may lack records that are owned, or have some that are not.
    pub const MOVING: u32 = 16;
    /// The keys that are used are being noted.
    pub const SAMPLING: u32 = 32;
    const ONE_CHANGE: u32 = 1 << 8;

    #[inline(always)]
    pub fn has_any(self, flags: u32) -> bool {
        self.0 & flags != 0
    }

    /// After a change of custody, which has these of its two flags.
    pub fn with_custody(self, flags: u32) -> Self {
        Self((self.0 & !(Self::PARTIAL | Self::MOVING) | flags).wrapping_add(Self::ONE_CHANGE))
    }

    #[inline(always)]
    pub fn has_custody_of(self, other: Self) -> bool {
        self.0 ^ other.0 < Self::ONE_CHANGE
    }

    /// Ask after looking at the index: a mark is set before any entry goes. While tables are being
    /// cleared, what was not found may not be shown yet.
    #[inline]
    pub fn check_whole(self) -> Result<(), Abort> {
        match self.0 & (Self::REMOVED | Self::CLEARING) {
            0 => Ok(()),
            Self::CLEARING => Err(Abort::Retry),
            _ => Err(Error::TenantRemoved.into()),
        }
    }
}
