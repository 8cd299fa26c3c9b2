//! A cluster's backup has one part for each node. That of the node with the catalog lies where a
//! single server's would, and each other under a prefix of its own.

use std::io;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tenon_store::Tier;

/// The object that says how many there are. It is written before the last manifest.
const NAME: &str = "parts";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Listing {
    version: u32,
    parts: usize,
}

pub fn write_count(place: &dyn Tier, parts: usize) -> Result<()> {
    let listing = serde_json::to_vec(&Listing { version: VERSION, parts })?;
    place.put(NAME, listing).with_context(|| format!("cannot write {}", place.describe(NAME)))
}

pub fn read_count(place: &dyn Tier) -> Result<usize> {
    let failed = || format!("cannot read {}", place.describe(NAME));
    let listing = place.get(NAME, None).with_context(failed)?;
    let Listing { version, parts } = serde_json::from_slice(&listing).with_context(failed)?;
    ensure!(
        version == VERSION,
        "{} has format version {version}, and this release reads version {VERSION}",
        place.describe(NAME)
    );
    Ok(parts)
}

/// One part, as a place of its own. The first is number 0.
#[derive(Clone, Copy, Debug)]
pub struct Part<'a>(pub &'a (dyn Tier + 'a), pub usize);

impl Part<'_> {
    fn name(&self, name: &str) -> String {
        if self.1 == 0 { name.to_owned() } else { format!("part-{}-{name}", self.1) }
    }
}

impl Tier for Part<'_> {
    fn put(&self, name: &str, bytes: Vec<u8>) -> io::Result<()> {
        self.0.put(&self.name(name), bytes)
    }

    fn get(&self, name: &str, range: Option<Range<u64>>) -> io::Result<Vec<u8>> {
        self.0.get(&self.name(name), range)
    }

    fn delete(&self, name: &str) -> io::Result<()> {
        self.0.delete(&self.name(name))
    }

    fn describe(&self, name: &str) -> String {
        self.0.describe(&self.name(name))
    }
}
