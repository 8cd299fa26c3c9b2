//! What is left of clearing a tenant's tables: below a floor, their records do not count.
//!
//! A floor stands for the tombstones of all those records, so clearing writes and reads none.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::{Table, Version};

/// The most floors that one tenant may have.
pub const MOST_FLOORS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Floor {
    first_table: u32,
    last_table: u32,
    /// Records of this epoch or a later one stay.
    epoch: u64,
}

impl Floor {
    pub fn new(tables: &RangeInclusive<Table>, epoch: u64) -> Self {
        Self { first_table: tables.start().number(), last_table: tables.end().number(), epoch }
    }

    fn has(&self, table: u32) -> bool {
        (self.first_table..=self.last_table).contains(&table)
    }

    fn covers(&self, other: &Self) -> bool {
        self.has(other.first_table) && self.has(other.last_table)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Floors(Vec<Floor>);

impl Floors {
    pub fn has_room_for(&self, floor: &Floor) -> bool {
        self.0.len() < MOST_FLOORS || self.0.iter().any(|old| floor.covers(old))
    }

    /// Whether a floor for `tables` would take the place of several.
    pub fn would_merge(&self, tables: &RangeInclusive<Table>) -> bool {
        self.0.iter().filter(|old| Floor::new(tables, 0).covers(old)).count() > 1
    }

    /// `floor` is later than all that it has.
    pub fn raise(&mut self, floor: Floor) {
        self.0.retain(|old| !floor.covers(old));
        self.0.push(floor);
    }

    #[inline]
    pub fn hide(&self, table: Table, version: Version) -> bool {
        self.0.iter().any(|floor| version.epoch() < floor.epoch && floor.has(table.number()))
    }
}
