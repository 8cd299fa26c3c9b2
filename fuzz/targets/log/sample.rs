//! The real, small stores that the fuzzer damages, and how one is opened with no threads.

use std::num::NonZeroUsize;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use tenon_store::engine::{self, Step};
use tenon_store::{Expiry, ManualClock, Options, Result, Store, Table};

use crate::disk::{Image, MemoryDisk};

const SEGMENT_BYTES: usize = 16 << 10;
const JOURNAL_BYTES: u64 = 4096;

/// A sample is written at time 0 and read at this time, when some of its records have expired.
pub const LATER_MS: u64 = 5000;

pub const KEYS: u8 = 12;

/// The last one does not fit a record's short header.
pub const TABLES: [Table; 2] = [Table::DEFAULT, Table::new(1000)];

/// All that the record of `key` ever holds. One value is large enough for a segment of its own.
pub fn value(key: u8) -> Vec<u8> {
    vec![key + 1; if key == 7 { 2100 } else { usize::from(key) }]
}

pub fn options(disk: Arc<MemoryDisk>, now_ms: u64) -> Options {
    let clock = Arc::new(ManualClock::default());
    clock.set_ms(now_ms);
    let options = Options::default().simulated(disk, SEGMENT_BYTES).clock(clock);
    options.lanes(NonZeroUsize::MIN).memory_bytes(64 * SEGMENT_BYTES as u64)
}

/// Awaits an operation, and does the work of the store's threads meanwhile.
pub fn finish<T>(store: &Store, operation: impl Future<Output = Result<T>>) -> Result<T> {
    let mut operation = pin!(operation);
    for round in 0..100 {
        if let Poll::Ready(outcome) =
            operation.as_mut().poll(&mut Context::from_waker(Waker::noop()))
        {
            return outcome;
        }
        _ = store.step(Step::Flush);
        if round > 10 {
            _ = store.step(Step::Keep);
        }
    }
    panic!("an operation waits for what never comes")
}

/// A store as a crash leaves it: with a checkpoint, markers after it, and an unsealed segment.
pub fn image(has_directories: bool) -> Image {
    let disk = Arc::<MemoryDisk>::default();
    engine::format(&*disk, Some(1), JOURNAL_BYTES).unwrap();
    let open = || Store::open(options(disk.clone(), 0)).unwrap();
    let crash = |store: Store| {
        let mut image = disk.0.lock().unwrap().clone();
        drop(store);
        image.retain(|_, block| block.iter().any(|byte| *byte != 0));
        disk.0.lock().unwrap().clone_from(&image);
        image
    };

    let store = open();
    write(&store, 0..KEYS - 3);
    match has_directories {
        true => store.close().unwrap(),
        false => _ = crash(store),
    }
    let store = open();
    let [_kept, removed] = [(); 2].map(|()| store.create_tenant().unwrap());
    finish(&store, removed.asynchronous().put(TABLES[0], [0], value(0))).unwrap();
    store.remove_tenant(removed.id()).unwrap();
    write(&store, 6..KEYS);
    finish(&store, store.asynchronous().delete(TABLES[0], [2])).unwrap();
    if has_directories {
        while store.step(Step::Keep).unwrap() {}
        store.step(Step::Flush).unwrap();
    }
    crash(store)
}

fn write(store: &Store, keys: std::ops::Range<u8>) {
    for key in keys {
        let expiry = [Expiry::Never, Expiry::AtMs(LATER_MS / 2), Expiry::AtMs(LATER_MS * 2)];
        let (table, expiry) = (TABLES[usize::from(key % 2)], expiry[usize::from(key % 3)]);
        let put = store.asynchronous().put_with(table, [key], value(key), expiry, None);
        finish(store, put).unwrap();
    }
}
