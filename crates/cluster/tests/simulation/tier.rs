//! The shared tier as one machine reaches it, with a watch on what that deletes.

use std::io;
use std::ops::Range;

use tenon_store::Tier;

use crate::coverage::Event;
use crate::executor::trace;
use crate::machine::Machine;

impl Tier for Machine {
    fn put(&self, name: &str, bytes: Vec<u8>) -> io::Result<()> {
        let map = self.cluster.map();
        if !map.is_some_and(|map| map.nodes().any(|(it, _)| name.starts_with(&it.to_string()))) {
            self.cluster.late_uploads.lock().insert(name.to_owned());
        }
        self.cluster.tier.put(name, bytes)
    }

    fn get(&self, name: &str, range: Option<Range<u64>>) -> io::Result<Vec<u8>> {
        let is_own = self.node().is_none_or(|it| name.starts_with(&it.id().to_string()));
        self.cluster.note(Event::ReadOfBorrowedObject, u64::from(!is_own && range.is_some()));
        self.cluster.tier.get(name, range)
    }

    fn delete(&self, name: &str) -> io::Result<()> {
        trace!("{self:?} deletes {name}");
        assert!(
            !self.cluster.listed_objects().contains(name),
            "{name} is deleted, and still listed"
        );
        self.cluster.note(Event::ObjectDeleted, 1);
        self.cluster.tier.delete(name)
    }

    fn describe(&self, name: &str) -> String {
        self.cluster.tier.describe(name)
    }
}
