//! The names under which the owner has lately changed something. It is kept in memory only: a node
//! that it cannot help compares every entry.

use std::collections::{BTreeSet, VecDeque};

use super::Edition;

const KEPT_CHANGES: usize = 16 << 10;

pub struct Journal {
    pub edition: Edition,
    /// The last is that of the change which made the edition.
    names: VecDeque<String>,
}

impl Journal {
    pub fn new(since: u64, began_ms: u64) -> Self {
        Self { edition: Edition { since, began_ms, serial: 0 }, names: VecDeque::new() }
    }

    pub fn note(&mut self, name: &str) -> Edition {
        if self.names.len() == KEPT_CHANGES {
            self.names.pop_front();
        }
        self.names.push_back(name.to_owned());
        self.edition.serial += 1;
        self.edition
    }

    /// What has changed since `edition`, if it can tell.
    pub fn names_after(&self, edition: Edition) -> Option<BTreeSet<String>> {
        let missed = usize::try_from(self.edition.lead_over(edition)?).ok()?;
        Some(self.names.range(self.names.len().checked_sub(missed)?..).cloned().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_names_what_was_missed_or_says_that_it_cannot() {
        let mut journal = Journal::new(3, 1000);
        let (first, second) = (journal.note("a"), journal.note("b"));
        assert_eq!(journal.names_after(first), Some(["b".to_owned()].into()));
        assert_eq!(journal.names_after(second), Some([].into()));
        assert_eq!(journal.names_after(Edition { began_ms: 999, ..first }), None);
        assert_eq!(journal.names_after(Edition { since: 2, ..first }), None);
        (0..KEPT_CHANGES).for_each(|_| _ = journal.note("c"));
        assert_eq!(journal.names_after(first), None);
        assert_eq!(journal.names_after(second), Some(["c".to_owned()].into()));
    }
}
