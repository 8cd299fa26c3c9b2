//! What is left of clearing a tenant's tables, and of giving its slots away: below a floor, their
//! records do not count.
//!
//! A floor stands for the tombstones of all those records, so neither writes or reads any. Records
//! that arrive from another store keep their old versions, so a floor ends at a segment's number too.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use tenon_slot::Slot;

use super::manifest::Number;
use crate::{Table, Version};

/// The most floors that one tenant's tables may have.
pub const MOST_FLOORS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Floor {
    first_table: u32,
    last_table: u32,
    /// Records of this epoch or a later one stay.
    epoch: u64,
    /// So do those in this segment or a later one.
    end: Option<Number>,
}

impl Floor {
    pub fn new(tables: &RangeInclusive<Table>, epoch: u64) -> Self {
        let (first_table, last_table) = (tables.start().number(), tables.end().number());
        Self { first_table, last_table, epoch, end: None }
    }

    fn has(&self, table: u32) -> bool {
        (self.first_table..=self.last_table).contains(&table)
    }

    fn covers(&self, other: &Self) -> bool {
        self.has(other.first_table) && self.has(other.last_table)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Floors {
    tables: Vec<Floor>,
    /// From each of these slots to the next, the first segment whose records count.
    slots: BTreeMap<u16, Number>,
    /// The epoch by which the last records had arrived from another store, or the highest until then.
    pub arrived_epoch: u64,
}

impl Floors {
    pub fn has_room_for(&self, floor: &Floor) -> bool {
        self.tables.len() < MOST_FLOORS || self.tables.iter().any(|old| floor.covers(old))
    }

    /// Whether a floor for `tables` would take the place of several.
    pub fn would_merge(&self, tables: &RangeInclusive<Table>) -> bool {
        self.tables.iter().filter(|old| Floor::new(tables, 0).covers(old)).count() > 1
    }

    /// `floor` is later than all that it has.
    pub fn raise(&mut self, floor: Floor) {
        self.tables.retain(|old| !floor.covers(old));
        self.tables.push(floor);
    }

    /// Hides the records of the slots from `first` to `last` in the segments before `end`.
    pub fn leave(&mut self, (first, last): (u16, u16), end: Number) {
        let after = last.saturating_add(1);
        self.slots.insert(after, self.first_segment(after));
        self.slots.retain(|slot, _| !(first..=last).contains(slot));
        self.slots.insert(first, end);
    }

    /// Whether any would hide old versions in segments that are yet to be written.
    pub fn has_endless(&self) -> bool {
        self.tables.iter().any(|floor| floor.end.is_none())
    }

    /// Records will arrive, in segments from `first` on.
    pub fn expect_arrivals(&mut self, first: Number) {
        self.tables.iter_mut().for_each(|floor| _ = floor.end.get_or_insert(first));
        self.arrived_epoch = u64::MAX;
    }

    #[inline]
    pub fn hide(&self, (table, slot): (Table, Slot), version: Version, segment: Number) -> bool {
        let is_below = |floor: &Floor| {
            version.epoch() < floor.epoch && floor.end.is_none_or(|end| segment < end)
        };
        segment < self.first_segment(slot.number())
            || self.tables.iter().any(|floor| is_below(floor) && floor.has(table.number()))
    }

    fn first_segment(&self, slot: u16) -> Number {
        self.slots.range(..=slot).next_back().map_or(Number(0), |(_, first)| *first)
    }
}
