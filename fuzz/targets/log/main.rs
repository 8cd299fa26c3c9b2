//! A store's file is checked, opened and used after any change to it, with no panic and no hang.
//! While checksums work, no read gives what was never written.
//!
//! ```text
//! input:  mode u8 | edits ...
//! edit:   block u8 | place u16 | bytes removed u8 | bytes inserted u8 | those bytes
//! ```
#![no_main]

mod disk;
mod sample;

use std::sync::{Arc, LazyLock, Mutex};

use tenon_store::engine::Step;
use tenon_store::{Cursor, Store, Tenant, fuzzing};

use crate::disk::{BLOCK_BYTES, Image, MemoryDisk};
use crate::sample::{KEYS, LATER_MS, TABLES, finish};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    /// Checksums work, as after damage by a disk.
    Damaged,
    /// Every checksum passes, and segments have no directories, as after restoring a backup.
    ForgedSegments,
    /// Every checksum passes. Segments stay cold, since one that is brought back into memory is
    /// trusted to be as its directory says.
    ForgedDirectories,
}

const MODES: [Mode; 3] = [Mode::Damaged, Mode::ForgedSegments, Mode::ForgedDirectories];

static SAMPLES: LazyLock<[Image; 3]> = LazyLock::new(|| {
    MODES.map(|mode| {
        crc32fast::set_blind(mode != Mode::Damaged);
        sample::image(mode != Mode::ForgedSegments)
    })
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((choice, edits)) = input.split_first() else { return };
    let choice = usize::from(*choice) % MODES.len();
    let (mode, mut image) = (MODES[choice], SAMPLES[choice].clone());
    crc32fast::set_blind(mode != Mode::Damaged);
    let is_edited = edit(&mut image, edits);
    let disk = Arc::new(MemoryDisk(Mutex::new(image)));
    let options = sample::options(disk.clone(), LATER_MS);

    let checked = fuzzing::check(disk, options.clone());
    let is_whole = checked.is_ok_and(|checked| checked.damage.is_empty());
    assert!(is_whole || is_edited, "a sample is whole");
    match Store::open(options.clone()) {
        Ok(store) => exercise(&store, mode),
        Err(error) => return assert!(!is_whole, "a store that checks out fails to open: {error}"),
    }
    if let Err(error) = Store::open(options) {
        assert!(mode != Mode::Damaged, "a store that has opened fails to again: {error}");
    }
});

/// Splices bytes into the used part of blocks, and says whether it did any.
fn edit(image: &mut Image, mut edits: &[u8]) -> bool {
    let mut is_edited = false;
    while let Some((&[block, low, high, removed, inserted], rest)) = edits.split_first_chunk() {
        let inserted = rest.len().min(usize::from(inserted % 64));
        let nth = usize::from(block) % image.len();
        let block = image.values_mut().nth(nth).expect("it is in range");
        let used = block.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 16);
        let start = usize::from(u16::from_le_bytes([low, high])) % used.clamp(1, BLOCK_BYTES);
        // Half of the edits overwrite, which leaves all else in its place.
        let removed = if removed < 128 { inserted } else { usize::from(removed % 16) };
        block.splice(start..BLOCK_BYTES.min(start + removed), rest[..inserted].iter().copied());
        block.resize(BLOCK_BYTES, 0);
        (edits, is_edited) = (&rest[inserted..], true);
    }
    is_edited
}

fn exercise(store: &Store, mode: Mode) {
    read(store, store, mode);
    for tenant in store.tenant_ids().into_iter().filter_map(|id| store.tenant(id)).take(2) {
        read(store, &tenant, mode);
    }
    _ = finish(store, store.asynchronous().put(TABLES[0], [0], sample::value(0)));
    _ = finish(store, store.asynchronous().delete(TABLES[1], [7]));
    if mode != Mode::ForgedDirectories {
        for _ in 0..8 {
            _ = [Step::Keep, Step::Flush].map(|step| store.step(step));
        }
        read(store, store, mode);
    }
    _ = store.create_tenant().and_then(|tenant| store.remove_tenant(tenant.id()));
    _ = store.close();
}

fn read(store: &Store, tenant: &Tenant, mode: Mode) {
    let verify = |key: &[u8], found: &[u8]| {
        let is_written = matches!(key, [key @ ..KEYS] if found == sample::value(*key));
        assert!(is_written || mode != Mode::Damaged, "a read gives what was never written");
    };
    for key in 0..KEYS {
        let get = tenant.asynchronous().get(TABLES[usize::from(key % 2)], [key]);
        finish(store, get).into_iter().flatten().for_each(|found| verify(&[key], &found));
    }
    let scan = tenant.asynchronous().scan(TABLES[0], Cursor::START, usize::MAX);
    let records = finish(store, scan).into_iter().flat_map(|page| page.records);
    records.for_each(|(key, found)| verify(&key, &found));
}
