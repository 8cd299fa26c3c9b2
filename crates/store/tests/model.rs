//! Holds the store to a model, with the cleaner running and the index growing.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tenon_store::{
    Batch, Clock, Error, Expiry, ManualClock, Options, ReadBuf, Store, Table, Version,
};

/// Tables on both sides of the limit of the short header.
const TABLES: [Table; 2] = [Table::DEFAULT, Table::new(70_000)];

type Address = (Table, Vec<u8>);

#[derive(Clone, Debug)]
enum Step {
    Put(Address, usize, Option<u64>),
    PutIfVersion(Address, bool),
    Delete(Address),
    Increment(Address, i64),
    Expire(Address, Option<u64>),
    /// Writes, a length for a put and none for a delete, and whether they are to commit.
    Transaction(Vec<(Address, Option<usize>)>, bool),
    /// Writes that many keys from a start on: enough to fill segments and split pages.
    Flood(u32, u32, Option<u64>),
    Hold(Address),
    Wait(u64),
    Clean,
}

fn address() -> impl Strategy<Value = Address> {
    let key = prop_oneof![
        8 => (0..24u32).prop_map(|number| number.to_le_bytes().to_vec()),
        1 => prop::sample::select(vec![0, 255, 256, 65_536]).prop_map(|len| vec![b'k'; len]),
    ];
    (prop::sample::select(&TABLES[..]), key)
}

fn step() -> impl Strategy<Value = Step> {
    let len = || prop_oneof![6 => 0..200usize, 2 => 8180..8200usize, 1 => 262_000..600_000usize];
    let ttl = || prop::option::weighted(0.4, 0..50u64);
    let writes = prop::collection::vec((address(), prop::option::weighted(0.8, len())), 0..30);
    prop_oneof![
        6 => (address(), len(), ttl()).prop_map(|(at, len, ttl)| Step::Put(at, len, ttl)),
        2 => (address(), any::<bool>()).prop_map(|(at, is_right)| Step::PutIfVersion(at, is_right)),
        3 => address().prop_map(Step::Delete),
        3 => (address(), -9..9i64).prop_map(|(at, delta)| Step::Increment(at, delta)),
        2 => (address(), ttl()).prop_map(|(at, ttl)| Step::Expire(at, ttl)),
        3 => (writes, any::<bool>()).prop_map(|(writes, commits)| Step::Transaction(writes, commits)),
        3 => (0..4000u32, 0..3000u32, ttl()).prop_map(|(from, count, ttl)| Step::Flood(from, count, ttl)),
        1 => address().prop_map(Step::Hold),
        3 => (0..30u64).prop_map(Step::Wait),
        1 => Just(Step::Clean),
    ]
}

struct Pair {
    store: Store,
    clock: Arc<ManualClock>,
    model: BTreeMap<Address, (Vec<u8>, Option<u64>)>,
    highest: HashMap<Address, Version>,
    held: Vec<(ReadBuf, Vec<u8>)>,
    values: u8,
    written_bytes: u64,
}

fn expiry(ttl_ms: Option<u64>) -> Expiry {
    ttl_ms.map_or(Expiry::Never, |ms| Expiry::After(Duration::from_millis(ms)))
}

impl Pair {
    fn value(&mut self, len: usize) -> Vec<u8> {
        self.values = self.values.wrapping_add(1);
        self.written_bytes += len as u64;
        vec![b'a' + self.values % 26; len]
    }

    fn set(&mut self, at: &Address, value: Vec<u8>, ttl_ms: Option<u64>) {
        match ttl_ms {
            Some(0) => self.model.remove(at),
            _ => self.model.insert(at.clone(), (value, ttl_ms.map(|ms| self.clock.now_ms() + ms))),
        };
    }

    fn get(&self, at: &Address) -> Option<ReadBuf> {
        let found = self.store.get(at.0, &at.1).unwrap();
        assert_eq!(
            found.as_ref().map(|it| (it.to_vec(), it.expires_at())).as_ref(),
            self.model.get(at)
        );
        found
    }

    fn note_version(&mut self, at: &Address, version: Version) {
        assert!(self.highest.insert(at.clone(), version).is_none_or(|before| before < version));
    }

    fn take(&mut self, step: &Step) {
        match step {
            Step::Put(at, len, ttl) => {
                let value = self.value(*len);
                let version = self.store.put_expiring(at.0, &at.1, &value, expiry(*ttl)).unwrap();
                self.note_version(at, version);
                self.set(at, value, *ttl);
                assert!(self.get(at).is_none_or(|found| found.version() == version));
            }
            Step::PutIfVersion(at, is_right) => {
                let version = self.get(at).map_or(Version::ABSENT, |found| found.version());
                let expected = Version(version.0 + u64::from(!is_right));
                let outcome = self.store.put_if_version(at.0, &at.1, "7", expected);
                if *is_right {
                    self.note_version(at, outcome.unwrap());
                    self.set(at, b"7".into(), None);
                } else {
                    assert_eq!(outcome, Err(Error::VersionMismatch(version)));
                }
            }
            Step::Delete(at) => {
                assert_eq!(self.store.delete(at.0, &at.1), Ok(self.model.remove(at).is_some()));
            }
            Step::Increment(at, delta) => {
                let (value, expiry) = self.model.get(at).cloned().unwrap_or((b"0".into(), None));
                let sum = String::from_utf8(value).unwrap().parse().map(|it: i64| it + delta);
                assert_eq!(
                    self.store.increment(at.0, &at.1, *delta),
                    sum.clone().map_err(|_| Error::NotANumber)
                );
                self.model.extend(sum.map(|sum| (at.clone(), (sum.to_string().into(), expiry))));
            }
            Step::Expire(at, ttl) => {
                let value = self.model.get(at).map(|(value, _)| value.clone());
                assert_eq!(self.store.expire(at.0, &at.1, expiry(*ttl)), Ok(value.is_some()));
                value.into_iter().for_each(|value| self.set(at, value, *ttl));
            }
            Step::Transaction(writes, commits) => self.transact(writes, *commits),
            Step::Flood(from, count, ttl) => {
                let mut batch = Batch::new();
                for number in *from..from + count {
                    let (at, value) =
                        ((Table::DEFAULT, number.to_le_bytes().to_vec()), self.value(900));
                    batch.put_expiring(at.0, &at.1, &value, expiry(*ttl));
                    self.set(&at, value, *ttl);
                }
                self.store.apply(&batch).unwrap();
            }
            Step::Hold(at) => self.held.extend(self.get(at).map(|it| (it.clone(), it.to_vec()))),
            Step::Wait(ms) => {
                self.clock.advance(Duration::from_millis(*ms));
                self.model
                    .retain(|_, (_, expiry)| expiry.is_none_or(|at| self.clock.now_ms() < at));
            }
            Step::Clean => self.store.clean(),
        }
    }

    fn transact(&mut self, writes: &[(Address, Option<usize>)], commits: bool) {
        let writes: Vec<_> =
            writes.iter().map(|(at, len)| (at, len.map(|len| self.value(len)))).collect();
        let outcome = self.store.transaction(|tx| {
            for ((table, key), value) in &writes {
                match value {
                    Some(value) => tx.put(*table, key, value)?,
                    None => _ = tx.delete(*table, key)?,
                }
                assert_eq!(tx.get(*table, key)?.as_deref(), value.as_deref());
            }
            if commits { Ok(()) } else { Err(Error::Overflow) }
        });
        assert_eq!(outcome.is_ok(), commits);
        for (at, value) in writes.into_iter().filter(|_| commits) {
            match value {
                Some(value) => self.set(at, value, None),
                None => _ = self.model.remove(at),
            }
        }
    }

    fn compare_all(&self) {
        self.model.keys().for_each(|at| _ = self.get(at));
        let scan = |table| self.store.iter(table).map(move |found| (table, found.unwrap().0));
        let mut scanned: Vec<_> = TABLES.into_iter().flat_map(scan).collect();
        scanned.sort();
        assert!(scanned.iter().eq(self.model.keys()));
        assert!(self.held.iter().all(|(held, bytes)| held == bytes));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_time: 30_000,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_store_behaves_as_a_map(seed: u64, steps in prop::collection::vec(step(), 300..400)) {
        let clock = Arc::new(ManualClock::default());
        let store = Store::open(Options::default().seed(seed).clock(clock.clone())).unwrap();
        let (model, highest, held) = Default::default();
        let mut pair = Pair { store, clock, model, highest, held, values: 0, written_bytes: 0 };
        for steps in steps.chunks(100) {
            steps.iter().for_each(|step| pair.take(step));
            pair.compare_all();
        }
        pair.held.clear();
        pair.store.clean();
        prop_assert!(pair.store.used_bytes() < pair.written_bytes * 2 / 3, "the cleaner has not run");
    }
}
