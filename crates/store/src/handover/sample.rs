//! Notes which of a tenant's keys are used, for a short while.

use tenon_slot::Slot;

use crate::Tenant;
use crate::marks::Marks;
use crate::space::Space;

/// A sample ends by itself after this many uses.
const USES: usize = 16 << 10;

/// The hash and the slot of each use.
pub type Sample = Vec<(u32, Slot)>;

impl Space {
    pub(super) fn note_use(&self, hash: u32, slot: Slot) {
        let Some(mut sample) = self.keeping.sample.try_lock() else { return };
        if sample.len() < USES {
            sample.push((hash, slot));
        } else {
            self.change_marks(|marks| Marks(marks.0 & !Marks::SAMPLING));
        }
    }

    pub(super) fn take_sample(&self) -> Sample {
        self.change_marks(|marks| Marks(marks.0 & !Marks::SAMPLING));
        std::mem::take(&mut self.keeping.sample.lock())
    }
}

impl Tenant {
    /// Begins to note the keys that are used.
    #[doc(hidden)]
    pub fn begin_sample(&self) {
        self.space.take_sample();
        self.space.change_marks(|marks| Marks(marks.0 | Marks::SAMPLING));
    }

    /// Ends that, and gives the slot of each use.
    #[doc(hidden)]
    pub fn end_sample(&self) -> Vec<Slot> {
        self.space.take_sample().into_iter().map(|(_, slot)| slot).collect()
    }
}
