//! Counts the traffic of a shared tier.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use tenon_protocol::monitor::TierUse;
use tenon_store::Tier;

#[derive(Debug)]
pub struct Counted {
    pub tier: Arc<dyn Tier>,
    pub counts: Arc<Mutex<TierUse>>,
}

impl Counted {
    fn count<T>(&self, outcome: io::Result<T>, add: impl Fn(&mut TierUse, &T)) -> io::Result<T> {
        let counts = &mut *self.counts.lock();
        outcome.inspect(|value| add(counts, value)).inspect_err(|_| counts.errors += 1)
    }
}

impl Tier for Counted {
    fn put(&self, name: &str, bytes: Vec<u8>) -> io::Result<()> {
        let len = bytes.len() as u64;
        self.count(self.tier.put(name, bytes), |counts, ()| counts.written_bytes += len)
    }

    fn get(&self, name: &str, range: Option<Range<u64>>) -> io::Result<Vec<u8>> {
        self.count(self.tier.get(name, range), |counts, got| counts.read_bytes += got.len() as u64)
    }

    fn delete(&self, name: &str) -> io::Result<()> {
        self.count(self.tier.delete(name), |_, ()| {})
    }

    fn describe(&self, name: &str) -> String {
        self.tier.describe(name)
    }
}
