//! A lane: one tail of the log. There is one for each core, so writers share none.
//!
//! A writer holds its lane from its first append until its commit has ended.

use super::segment::LARGEST_SHARED_BYTES;
use super::{Draft, Entry, Heap, Segment};
use crate::Result;
use crate::cleaner::Cleaning;
use crate::turn::Turn;

/// Which of a lane's heads a record goes to. Records that outlived one segment tend to outlive the
/// next, so they are kept apart from new ones, which tend to die young.
#[derive(Clone, Copy)]
pub enum Stream {
    New,
    Survivors,
}

#[derive(Default)]
pub struct Lane {
    heads: [Option<Segment>; 2],
    /// Full segments with records that the commit under way has yet to stamp.
    filled: Vec<Segment>,
    pub cleaning: Cleaning,
}

impl Lane {
    /// Appends a void record. A new segment may take no more than `spare_bytes()`.
    #[inline]
    pub fn append<'t>(
        &mut self,
        heap: &'t Heap,
        stream: Stream,
        draft: &Draft,
        spare_bytes: impl FnOnce() -> u64,
        turn: &'t Turn,
    ) -> Result<Entry<'t>> {
        let size = draft.size();
        let segment = match &mut self.heads[stream as usize] {
            Some(head) if size <= LARGEST_SHARED_BYTES && head.has_room(size) => head,
            _ => self.open(heap, stream, size, spare_bytes())?,
        };
        Ok(heap.append(segment, draft, turn))
    }

    /// Hands the segments that have filled to the cleaner. Call it when all appended records are
    /// stamped or known to stay void.
    #[inline]
    pub fn seal_filled(&mut self, heap: &Heap) {
        while let Some(segment) = self.filled.pop() {
            heap.seal(segment);
        }
    }

    /// Seals the heads too, however little they hold.
    #[cfg(test)]
    pub fn seal_all(&mut self, heap: &Heap) {
        self.filled.extend(self.heads.iter_mut().filter_map(Option::take));
        self.seal_filled(heap);
    }

    #[cold]
    fn open(
        &mut self,
        heap: &Heap,
        stream: Stream,
        size: usize,
        spare_bytes: u64,
    ) -> Result<&mut Segment> {
        let segment = heap.open(size, spare_bytes)?;
        if size > LARGEST_SHARED_BYTES {
            self.filled.push(segment);
            return Ok(self.filled.last_mut().expect("just pushed"));
        }
        let head = &mut self.heads[stream as usize];
        self.filled.extend(head.take());
        Ok(head.insert(segment))
    }
}
