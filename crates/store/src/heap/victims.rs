//! The sealed segments, and the choice of which to clean: those with the most garbage, once there
//! is too much.

use hashbrown::HashSet;

use super::{Segment, SegmentId};
use crate::log::Log;

/// Cleaning starts when garbage is over this share of the heap, in percent, and over this many
/// segments. Copying costs more on disk, where more is tolerated.
const GARBAGE_PERCENT: u64 = 25;
const DURABLE_GARBAGE_PERCENT: u64 = 30;
const LEAST_GARBAGE_SEGMENTS: u64 = 4;

/// With this much more garbage than that, writers get only the room that cleaning wins.
const BEHIND_PERCENT: u64 = 4;

/// A segment with less than one part in this many of garbage is never worth copying. It is more
/// than an extent's rounding and a segment's unused tail, so that cleaning always comes to an end.
const WORTHWHILE_SHARE: u64 = 7;

/// A survey looks at every segment, so writers start one only when this share of the heap is new.
const SURVEY_SHARE: u64 = 64;

/// When tombstones that must be kept pass this share of the heap, what they hide is cleaned away.
const TOMBSTONE_SHARE: u64 = 16;

/// How hard to look for a victim.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// A writer pays its share.
    Routine,
    /// There is time to spare, or no room: look at every segment now.
    Survey,
}

/// What a survey goes by.
pub struct Outlook<'a> {
    pub now_ms: u64,
    /// The room that is left where it is scarcest.
    pub spare_bytes: u64,
    pub segment_bytes: u64,
    pub log: Option<&'a Log>,
    pub live_bytes: &'a dyn Fn(SegmentId) -> u64,
}

#[derive(Default)]
pub struct Victims {
    sealed: Vec<Segment>,
    /// The choice of the last survey, the best last: those that a writer can clean, and those that
    /// the keeper must first read.
    chosen: Vec<Segment>,
    chosen_cold: Vec<Segment>,
    /// The size of `sealed` at the last survey, and what has been added since.
    surveyed_bytes: u64,
    new_bytes: u64,
    arrivals: u64,
    /// While the cleaner is behind, the bytes that writers may still take.
    credit_bytes: Option<i64>,
    /// Whether the heads should be sealed, because tombstones may be kept for their sake.
    pub are_heads_due: bool,
}

impl Victims {
    pub fn add(&mut self, segment: Segment) {
        self.new_bytes += segment.size as u64;
        self.put_back(segment);
    }

    /// Returns a segment that was taken out, as the last to have arrived.
    pub fn put_back(&mut self, mut segment: Segment) {
        self.arrivals += 1;
        segment.arrival = self.arrivals;
        self.sealed.push(segment);
    }

    /// Takes out the segment that `rank` puts lowest, of those that it gives a rank.
    pub fn take_by(&mut self, rank: impl Fn(&Segment) -> Option<u64>) -> Option<Segment> {
        let ranked = self.sealed.iter().enumerate().filter_map(|(at, it)| Some((rank(it)?, at)));
        Some(self.sealed.swap_remove(ranked.min()?.1))
    }

    pub fn next(&mut self, urgency: Urgency, outlook: &Outlook) -> Option<Segment> {
        let due = urgency == Urgency::Survey || self.new_bytes > self.surveyed_bytes / SURVEY_SHARE;
        if self.chosen.is_empty() && self.chosen_cold.is_empty() {
            self.credit_bytes = None;
            if due {
                self.survey(outlook);
            }
        }
        self.chosen.pop()
    }

    /// The next victim to read, once those in memory are done.
    pub fn next_cold(&mut self) -> Option<Segment> {
        self.chosen_cold.pop_if(|_| self.chosen.is_empty())
    }

    pub fn has_cold_chosen(&self) -> bool {
        !self.chosen_cold.is_empty()
    }

    /// Makes a segment from [`next_cold`](Self::next_cold), now in memory, the next victim.
    pub fn choose(&mut self, segment: Segment) {
        self.chosen.push(segment);
    }

    pub fn note_cleaned(&mut self, segment: &Segment) {
        self.credit_bytes
            .iter_mut()
            .for_each(|credit| *credit += segment.surveyed_garbage_bytes as i64);
    }

    /// Whether a writer may open a segment, which it is then charged for.
    pub fn admit(&mut self, bytes: usize) -> bool {
        let is_admitted = !self.is_behind();
        self.credit_bytes
            .iter_mut()
            .filter(|_| is_admitted)
            .for_each(|credit| *credit -= bytes as i64);
        is_admitted
    }

    pub fn is_behind(&self) -> bool {
        self.credit_bytes.is_some_and(|credit| credit <= 0)
    }

    /// Lets writers go on though the cleaner cannot.
    pub fn excuse_if_behind(&mut self) {
        self.credit_bytes = self.credit_bytes.filter(|credit| *credit > 0);
    }

    #[cfg(test)]
    pub fn take_all(&mut self) -> Vec<Segment> {
        std::mem::take(&mut self.sealed)
    }

    fn survey(&mut self, outlook: &Outlook) {
        let settled_epoch = outlook.log.map_or(0, |log| log.durable.get());
        let live: Vec<_> = self.sealed.iter().map(|it| (outlook.live_bytes)(it.id)).collect();
        let is_all_live = |at: usize| live[at] == self.sealed[at].appended_live_bytes;
        let all_live: Vec<_> = (0..live.len()).map(is_all_live).collect();
        let horizon = outlook.log.map_or(u64::MAX, |log| {
            let homes = self.sealed.iter().zip(&all_live).filter(|(_, is_all_live)| **is_all_live);
            let numbers: HashSet<_> =
                homes.filter_map(|(it, _)| Some(it.home.as_ref()?.number)).collect();
            log.advance_horizon(settled_epoch, |number| numbers.contains(&number))
        });

        let (mut total, mut garbage, mut tombstones) = (0, 0, 0);
        // Each as its kept share in 1024ths, and its position.
        let mut candidates = Vec::new();
        for (position, segment) in
            self.sealed.iter_mut().enumerate().filter(|(_, it)| !it.is_damaged)
        {
            let (size, own_tombstones) =
                (segment.size as u64, segment.needed_tombstone_bytes(horizon));
            let own_garbage = segment
                .garbage_bytes(live[position], outlook.now_ms)
                .saturating_sub(own_tombstones);
            (total, garbage, tombstones) =
                (total + size, garbage + own_garbage, tombstones + own_tombstones);
            segment.surveyed_garbage_bytes = own_garbage;
            if own_garbage >= size / WORTHWHILE_SHARE {
                candidates.push((((size - own_garbage) * 1024).div_ceil(size), position));
            }
        }
        (self.surveyed_bytes, self.new_bytes) = (total, 0);

        let percent = if outlook.log.is_some() { DURABLE_GARBAGE_PERCENT } else { GARBAGE_PERCENT };
        let least = LEAST_GARBAGE_SEGMENTS * outlook.segment_bytes;
        let tolerated = (total * percent / 100).max(least);
        let is_behind =
            outlook.log.is_some() && garbage > tolerated + total * BEHIND_PERCENT / 100 + least;
        candidates.sort_unstable();
        // Near a limit, less is tolerated.
        let is_needed = |(kept, position): &&(u64, usize)| {
            let is_needed = *kept == 0 || garbage > tolerated.min(outlook.spare_bytes);
            garbage -= self.sealed[*position].surveyed_garbage_bytes;
            is_needed
        };
        let mut positions: Vec<_> =
            candidates.iter().take_while(is_needed).map(|it| it.1).collect();
        if tombstones > (total / TOMBSTONE_SHARE).max(least / 2) {
            positions.extend(self.oldest_with_dead_records(&all_live, total / SURVEY_SHARE));
        }
        self.credit_bytes = (is_behind && !positions.is_empty()).then_some(0);
        self.take_chosen(positions, &live);
    }

    /// The segments that hold the horizon back the furthest, up to about `bytes`.
    fn oldest_with_dead_records(&mut self, all_live: &[bool], bytes: u64) -> Vec<usize> {
        let newest =
            self.sealed.iter().filter(|it| it.tombstone_bytes > 0).map(|it| it.sealed_epoch).max();
        let born = |at: usize| self.sealed[at].home.as_ref().map(|home| home.born_epoch);
        let is_in_the_way =
            |at: &usize| !all_live[*at] && !self.sealed[*at].is_damaged && born(*at) <= newest;
        let mut positions: Vec<_> = (0..all_live.len()).filter(is_in_the_way).collect();
        positions.sort_by_key(|at| born(*at));
        positions
            .truncate((bytes / self.sealed.first().map_or(1, |it| it.size as u64)).max(4) as usize);
        self.are_heads_due = true;
        positions
    }

    fn take_chosen(&mut self, mut positions: Vec<usize>, live: &[u64]) {
        positions.sort_unstable();
        positions.dedup();
        for position in positions.into_iter().rev() {
            let segment = self.sealed.swap_remove(position);
            let needs_reading = segment.frame.is_none() && !segment.is_dead(live[position]);
            if needs_reading { &mut self.chosen_cold } else { &mut self.chosen }.push(segment);
        }
        for chosen in [&mut self.chosen, &mut self.chosen_cold] {
            chosen
                .sort_by_key(|segment| segment.surveyed_garbage_bytes * 1024 / segment.size as u64);
        }
    }
}
