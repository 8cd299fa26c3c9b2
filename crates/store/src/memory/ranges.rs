//! Divides a range of offsets: best fit, lowest first, with freed neighbours joined.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

#[derive(Debug, Default)]
pub struct Ranges {
    /// Each free range, from its start to its length.
    by_start: BTreeMap<usize, usize>,
    /// The same, as (length, start).
    by_len: BTreeSet<(usize, usize)>,
    total: usize,
}

impl Ranges {
    pub fn new(all: Range<usize>) -> Self {
        let mut ranges = Self::default();
        ranges.insert(all);
        ranges
    }

    pub fn total(&self) -> usize {
        self.total
    }

    pub fn smallest(&self) -> usize {
        self.by_len.first().map_or(0, |(len, _)| *len)
    }

    pub fn largest(&self) -> usize {
        self.by_len.last().map_or(0, |(len, _)| *len)
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<usize>> {
        self.by_start.iter().map(|(start, len)| *start..start + len)
    }

    pub fn allocate(&mut self, len: usize) -> Option<Range<usize>> {
        let &(found_len, start) = self.by_len.range((len, 0)..).next()?;
        self.remove(start, found_len);
        self.insert(start + len..start + found_len);
        Some(start..start + len)
    }

    pub fn free(&mut self, mut range: Range<usize>) {
        if range.is_empty() {
            return;
        }
        if let Some((&start, &len)) = self.by_start.range(..range.end).next_back() {
            assert!(start + len <= range.start, "a range is freed twice");
            if start + len == range.start {
                self.remove(start, len);
                range.start = start;
            }
        }
        if let Some(&len) = self.by_start.get(&range.end) {
            self.remove(range.end, len);
            range.end += len;
        }
        self.insert(range);
    }

    fn insert(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.by_start.insert(range.start, range.len());
            self.by_len.insert((range.len(), range.start));
            self.total += range.len();
        }
    }

    fn remove(&mut self, start: usize, len: usize) {
        self.by_start.remove(&start);
        self.by_len.remove(&(len, start));
        self.total -= len;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_neighbours_join_in_any_order() {
        for order in [[0, 1, 2], [2, 1, 0], [0, 2, 1], [1, 0, 2]] {
            let mut ranges = Ranges::new(10..40);
            let taken = [(); 3].map(|()| ranges.allocate(10).unwrap());
            assert_eq!(ranges.allocate(1), None);
            order.into_iter().for_each(|at| ranges.free(taken[at].clone()));
            assert_eq!(ranges.allocate(30), Some(10..40));
        }
    }
}
