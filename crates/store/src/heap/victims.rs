//! Chooses which sealed segments to clean: those with the most garbage, once there is too much.

use super::{SEGMENT_BYTES, Segment, SegmentId};

/// Cleaning starts when garbage is over one part in this many of the heap, and over this size.
const GARBAGE_SHARE: u64 = 4;
const LEAST_GARBAGE_BYTES: u64 = 4 * SEGMENT_BYTES as u64;

/// A segment with less than one part in this many of garbage is never worth copying. It is more
/// than an extent's rounding and a segment's unused tail, so that cleaning always comes to an end.
const WORTHWHILE_SHARE: u64 = 7;

/// A survey looks at every segment, so writers start one only when this share of the heap is new.
const SURVEY_SHARE: u64 = 64;

/// How hard to look for a victim.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// A writer pays its share.
    Routine,
    /// There is time to spare, or no memory: look at every segment now.
    Survey,
}

#[derive(Default)]
pub struct Victims {
    sealed: Vec<Segment>,
    /// The choice of the last survey, the best last.
    chosen: Vec<Segment>,
    /// The size of `sealed` at the last survey, and what has been added since.
    surveyed_bytes: u64,
    new_bytes: u64,
}

impl Victims {
    pub fn add(&mut self, segment: Segment) {
        self.new_bytes += segment.frame.len() as u64;
        self.sealed.push(segment);
    }

    pub fn next(
        &mut self,
        urgency: Urgency,
        now_ms: u64,
        spare_bytes: u64,
        live_bytes: impl Fn(SegmentId) -> u64,
    ) -> Option<Segment> {
        let due = urgency == Urgency::Survey || self.new_bytes > self.surveyed_bytes / SURVEY_SHARE;
        if self.chosen.is_empty() && due {
            self.survey(spare_bytes, |segment| {
                segment.garbage_bytes(live_bytes(segment.id), now_ms)
            });
        }
        self.chosen.pop()
    }

    #[cfg(test)]
    pub fn take_all(&mut self) -> Vec<Segment> {
        std::mem::take(&mut self.sealed)
    }

    fn survey(&mut self, spare_bytes: u64, garbage_bytes: impl Fn(&Segment) -> u64) {
        let (mut total, mut garbage) = (0, 0);
        // Each as its kept share in 1024ths, its garbage and its position.
        let mut candidates = Vec::new();
        for (position, segment) in self.sealed.iter().enumerate() {
            let (size, own_garbage) = (segment.frame.len() as u64, garbage_bytes(segment));
            total += size;
            garbage += own_garbage;
            if own_garbage >= size / WORTHWHILE_SHARE {
                candidates.push((
                    ((size - own_garbage) * 1024).div_ceil(size),
                    own_garbage,
                    position,
                ));
            }
        }
        (self.surveyed_bytes, self.new_bytes) = (total, 0);

        // Near the memory limit, less is tolerated.
        let tolerated = (total / GARBAGE_SHARE).max(LEAST_GARBAGE_BYTES).min(spare_bytes);
        candidates.sort_unstable();
        let mut positions = Vec::new();
        for (kept, own_garbage, position) in candidates {
            if kept > 0 && garbage <= tolerated {
                break;
            }
            garbage -= own_garbage;
            positions.push((position, kept));
        }
        positions.sort_unstable();
        let taken = positions.iter().rev().map(|&(at, kept)| (kept, self.sealed.swap_remove(at)));
        let mut taken: Vec<_> = taken.collect();
        taken.sort_unstable_by_key(|(kept, _)| std::cmp::Reverse(*kept));
        self.chosen.extend(taken.into_iter().map(|(_, segment)| segment));
    }
}
