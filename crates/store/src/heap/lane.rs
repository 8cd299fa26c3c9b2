//! A lane: one tail of the log. There is one for each core, so writers share none.
//!
//! A writer holds its lane from its first append until its commit has ended. So the flusher, by
//! taking each lane in turn, finds whole commits only.

use std::sync::Arc;

use super::{Draft, Entry, Heap, Segment};
use crate::Result;
use crate::cleaner::Cleaning;
use crate::log::Home;
use crate::turn::Turn;

/// Which of a lane's heads a record goes to. Records that outlived one segment tend to outlive the
/// next, so they are kept apart from new ones, which tend to die young.
#[derive(Clone, Copy)]
pub enum Stream {
    New,
    Survivors,
}

/// How far a segment had grown by the end of an epoch. The segment stays in memory until the
/// flusher has dealt with the tail that seals it.
pub struct Tail {
    epoch: u64,
    pub home: Arc<Home>,
    pub(super) frame_start: usize,
    pub len: usize,
    pub sealed: Option<Segment>,
}

#[derive(Default)]
pub struct Lane {
    heads: [Option<Segment>; 2],
    /// Full segments with records that the commit under way has yet to stamp.
    filled: Vec<Segment>,
    /// What the flusher has yet to write, in the order of its epochs.
    tails: Vec<Tail>,
    pub cleaning: Cleaning,
}

impl Lane {
    /// Appends a void record. A new segment may take no more than `spare_bytes()`; with no such
    /// limit, it may use the disk's reserve too.
    #[inline]
    pub fn append<'t>(
        &mut self,
        heap: &'t Heap,
        stream: Stream,
        draft: &Draft,
        spare_bytes: impl FnOnce() -> Option<u64>,
        turn: &'t Turn,
    ) -> Result<Entry<'t>> {
        let size = draft.size();
        let segment = match &mut self.heads[stream as usize] {
            Some(head) if !heap.needs_extent(size) && head.has_room(size) => head,
            _ => self.open(heap, stream, size, spare_bytes())?,
        };
        Ok(heap.append(segment, draft, turn))
    }

    /// Passes on what has been appended, which is all stamped or known to stay void, as a part of
    /// `epoch`: to the flusher or, in a store without one, to the cleaner.
    #[inline]
    pub fn settle(&mut self, heap: &Heap, epoch: u64) {
        while let Some(mut segment) = self.filled.pop() {
            segment.sealed_epoch = epoch;
            match note(&mut self.tails, &mut segment, epoch) {
                Some(tail) => tail.sealed = Some(segment),
                None => heap.seal(segment),
            }
        }
        if heap.log.is_some() {
            for head in
                self.heads.iter_mut().flatten().filter(|head| head.noted_bytes < head.used_bytes)
            {
                note(&mut self.tails, head, epoch);
            }
        }
    }

    /// Seals the heads too, however little they hold.
    pub fn seal_heads(&mut self, heap: &Heap) {
        self.close_heads();
        self.settle(heap, heap.epoch());
    }

    pub fn close_heads(&mut self) {
        self.filled.extend(self.heads.iter_mut().filter_map(Option::take));
    }

    pub fn has_filled(&self) -> bool {
        !self.filled.is_empty()
    }

    /// For a lane that is not the heap's: settles one full segment through one that is, if it has any.
    pub fn pass_filled(&mut self, heap: &Heap, turn: &Turn) -> bool {
        let Some(segment) = self.filled.pop() else { return false };
        let mut lane = heap.lane(turn);
        lane.filled.push(segment);
        lane.settle(heap, heap.epoch());
        true
    }

    pub fn take_tails(&mut self, up_to_epoch: u64) -> impl Iterator<Item = Tail> {
        self.tails.drain(..self.tails.partition_point(|tail| tail.epoch <= up_to_epoch))
    }

    #[cold]
    fn open(
        &mut self,
        heap: &Heap,
        stream: Stream,
        size: usize,
        spare_bytes: Option<u64>,
    ) -> Result<&mut Segment> {
        let segment = heap.open(size, stream, spare_bytes)?;
        if heap.needs_extent(size) {
            self.filled.push(segment);
            return Ok(self.filled.last_mut().expect("just pushed"));
        }
        let head = &mut self.heads[stream as usize];
        self.filled.extend(head.take());
        Ok(head.insert(segment))
    }
}

/// Notes how far a durable store's segment has grown.
#[inline]
fn note<'a>(tails: &'a mut Vec<Tail>, segment: &mut Segment, epoch: u64) -> Option<&'a mut Tail> {
    let (home, frame_start) = (segment.home.as_ref()?, segment.frame.as_ref()?.start);
    let is_it = |tail: &Tail| tail.epoch == epoch && Arc::ptr_eq(&tail.home, home);
    // The two heads take turns at the end.
    let at = (tails.len().saturating_sub(2)..tails.len())
        .rfind(|at| is_it(&tails[*at]))
        .unwrap_or_else(|| {
            tails.push(Tail { epoch, home: home.clone(), frame_start, len: 0, sealed: None });
            tails.len() - 1
        });
    (tails[at].len, segment.noted_bytes) = (segment.used_bytes, segment.used_bytes);
    Some(&mut tails[at])
}
