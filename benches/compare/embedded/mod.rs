//! The store as a library, beside a `DashMap` of byte vectors. Every read is checked.

pub mod pauses;
mod records;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use dashmap::DashMap;
use tenon_store::{Batch, Options, Store};

use self::records::{Key, TABLE, apply, check, key, loaded, random_keys, value};
use crate::lab::{Lab, pin, resident_bytes};
use crate::memory::CHURNING_GOAL_BYTES;
use crate::speed::{Unit, medians};
use crate::table::{Goal, print_columns, print_row, print_title};

/// The goals are for this many.
const RECORDS: u32 = 10_000_000;
/// So few that they fit the processor's caches.
const FEW_RECORDS: u32 = 10_000;
const BATCH: usize = 256;

#[derive(Clone, Copy)]
enum Operation {
    MapGet,
    MapInsert,
    Get,
    GetMany,
    GetEach,
    Put,
    Apply,
    Transaction,
}

use Operation::{Apply, Get, GetEach, GetMany, MapGet, MapInsert, Put, Transaction};

impl Operation {
    fn name(self) -> &'static str {
        match self {
            MapGet => "`DashMap`'s `get`",
            MapInsert => "`DashMap`'s `insert`",
            Get => "`get`",
            GetMany => "`get_many` of 256",
            GetEach => "`get_each` of 256",
            Put => "`put`",
            Apply => "`apply` of 256 puts",
            Transaction => "a transaction that reads and writes 2",
        }
    }
}

pub fn one_thread(lab: &Lab) -> Result<()> {
    print_columns(&["Tenon", "`DashMap`"]);
    for (title, records) in [("10M records", RECORDS), ("10,000 records", FEW_RECORDS)] {
        let both = Both::load(lab, records)?;
        print_title(title);
        for (own, peer, least) in [
            (Get, MapGet, Some(1.0)),
            (GetMany, MapGet, Some(2.5)),
            (GetEach, MapGet, Some(2.5)),
            (Put, MapInsert, None),
            (Apply, MapInsert, None),
            (Transaction, MapInsert, None),
        ] {
            let rates = medians(|side| both.rate([own, peer][side], lab), |rate| *rate)?;
            print_rates(&format!("  {}", own.name()), rates, least.filter(|_| records == RECORDS));
        }
    }
    Ok(())
}

/// The map's rows show what the machine allows.
pub fn two_threads(lab: &Lab) -> Result<()> {
    let both = &Both::load(lab, RECORDS)?;
    print_columns(&["2 threads", "1 thread"]);
    for operation in [Get, GetEach, Put, Apply, MapGet, MapInsert] {
        let run = |core| pin(&[core]).and_then(|()| both.rate(operation, lab));
        let on = |cores: &[usize]| {
            thread::scope(|scope| {
                let runs = Vec::from_iter(cores.iter().map(|&core| scope.spawn(move || run(core))));
                runs.into_iter().map(|run| run.join().expect("all values are right")).sum()
            })
        };
        let cores = [lab.server_core, lab.generator_core];
        let rates = medians(|side| on(&cores[side..]), |rate| *rate)?;
        let is_own = !matches!(operation, MapGet | MapInsert);
        print_rates(operation.name(), rates, is_own.then_some(1.8));
    }
    Ok(())
}

/// What this process grows by, while each record is overwritten many times and one is held.
pub fn held(lab: &Lab) -> Result<()> {
    const OVERWRITES: u32 = 20;
    const SAMPLE_EVERY: u32 = 10_000;
    let (records, own) = (lab.shrunk(1_000_000), procfs::process::Process::myself()?);
    let before = resident_bytes(&own)?;
    let store = loaded(Options::default(), records)?;
    let (held, mut peak) = (store.get(TABLE, key(0))?, before);
    for (count, key) in (0..OVERWRITES * records).zip(random_keys(records, 1)) {
        store.put(TABLE, key, value(&key))?;
        if count.is_multiple_of(SAMPLE_EVERY) {
            peak = resident_bytes(&own)?.max(peak);
        }
    }
    check(&key(0), held.as_deref());
    let bytes = (peak - before) / f64::from(records);
    let goal = Goal::Under(bytes, CHURNING_GOAL_BYTES, "B");
    print_row(
        "embedded: peak under overwrites, a `ReadBuf` held",
        &[format!("{bytes:.1} B")],
        goal,
    );
    Ok(())
}

fn print_rates(name: &str, rates: [f64; 2], least: Option<f64>) {
    let ratio = rates[0] / rates[1];
    let goal = least.map_or(Goal::Ratio(ratio), |least| Goal::RatioAtLeast(ratio, least));
    print_row(name, &rates.map(|rate| Unit::Throughput.show(rate / 1e6)), goal);
}

/// A store and a map with the same records.
struct Both {
    records: u32,
    store: Store,
    map: DashMap<Vec<u8>, Vec<u8>>,
}

impl Both {
    fn load(lab: &Lab, records: u32) -> Result<Self> {
        let records = lab.shrunk(records);
        let map = (0..records).map(key).map(|key| (key.to_vec(), value(&key).to_vec())).collect();
        Ok(Self { records, store: loaded(Options::default(), records)?, map })
    }

    /// Records a second in one run on this thread, without the time that drawing their keys takes.
    fn rate(&self, operation: Operation, lab: &Lab) -> Result<f64> {
        lab.interrupt.check()?;
        let (mut drawn, mut keys) = (random_keys(self.records, fastrand::u64(..)), Vec::new());
        let (mut batch, mut done, mut took) = (Batch::new(), 0, Duration::ZERO);
        let end = Instant::now() + lab.time(1) / 2;
        while Instant::now() < end {
            keys.clear();
            keys.extend(drawn.by_ref().take(BATCH));
            let start = Instant::now();
            self.run(operation, &keys, &mut batch)?;
            (done, took) = (done + BATCH, took + start.elapsed());
        }
        Ok(done as f64 / took.as_secs_f64())
    }

    fn run(&self, operation: Operation, keys: &[Key], batch: &mut Batch) -> Result<()> {
        let (Self { store, map, .. }, mut each) = (self, keys.iter());
        match operation {
            MapGet => {
                each.for_each(|key| check(key, map.get(&key[..]).as_deref().map(Vec::as_slice)))
            }
            MapInsert => each.for_each(|key| _ = map.insert(key.to_vec(), value(key).to_vec())),
            Get => {
                each.try_for_each(|key| store.get(TABLE, key).map(|it| check(key, it.as_deref())))?
            }
            GetMany => {
                let found = store.get_many(TABLE, keys)?;
                each.zip(found).for_each(|(key, found)| check(key, found.as_deref()));
            }
            GetEach => store.get_each(TABLE, keys, |found| {
                check(each.next().expect("each value has its key"), found);
            })?,
            Put => each.try_for_each(|key| store.put(TABLE, key, value(key)).map(drop))?,
            Apply => apply(store, batch, each.copied())?,
            Transaction => keys.chunks(2).try_for_each(|pair| {
                store.transaction(|tx| {
                    pair.iter().try_for_each(|key| {
                        check(key, tx.get(TABLE, key)?.as_deref());
                        tx.put(TABLE, key, value(key)).map(drop)
                    })
                })
            })?,
        }
        Ok(())
    }
}
