//! How many records each of a tenant's tables has.

use std::ops::RangeInclusive;

use hashbrown::HashMap;

use crate::turn::Turn;
use crate::{Table, Tenant, Version};

/// It counts expired records until the cleaner or the reaper removes them.
#[derive(Default)]
pub struct Census {
    /// Most tenants use no other, and so need no map.
    in_default: u64,
    in_others: HashMap<Table, u64>,
}

impl Census {
    #[inline]
    pub fn add(&mut self, table: Table, records: i64) {
        let count = match table {
            Table::DEFAULT => &mut self.in_default,
            _ => self.in_others.entry(table).or_default(),
        };
        *count = count.wrapping_add_signed(records);
        if *count == 0 {
            self.in_others.remove(&table);
        }
    }

    /// The table of all its records, if that is known.
    pub fn only_table(&self) -> Option<Table> {
        self.in_others.is_empty().then_some(Table::DEFAULT)
    }

    pub fn forget(&mut self, tables: &RangeInclusive<Table>) {
        self.in_others.retain(|table, _| !tables.contains(table));
        if tables.contains(&Table::DEFAULT) {
            self.in_default = 0;
        }
    }

    fn count(&self, tables: &RangeInclusive<Table>) -> u64 {
        let of = |table: &Table| match *table {
            Table::DEFAULT => self.in_default,
            _ => self.in_others.get(table).copied().unwrap_or(0),
        };
        if tables.start() == tables.end() {
            return of(tables.start());
        }
        self.in_others
            .keys()
            .chain([&Table::DEFAULT])
            .filter(|it| tables.contains(it))
            .map(of)
            .sum()
    }
}

impl Tenant {
    /// The [`engine`](crate::engine)'s count of the records in some tables, at one instant. Expired
    /// ones count until they are removed.
    pub fn count(&self, tables: &RangeInclusive<Table>, turn: &Turn) -> u64 {
        let count = self.space.census().count(tables);
        turn.see(Version::first_of(self.core.heap.epoch()));

        count
    }
}
