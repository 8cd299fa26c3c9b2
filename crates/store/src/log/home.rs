//! Where one segment lies outside memory, and how its bytes are read from there and checked.

use std::ops::Range;
use std::sync::Arc;

use super::manifest::{Extent, Kept, Number, Object, Sum};
use super::{Log, journal};
use crate::disk::Disk;
use crate::sync::{AtomicU32, Mutex};
use crate::{Error, Result, Tier};

pub struct Home {
    pub number: Number,
    pub born_epoch: u64,
    /// If it is borrowed from another store.
    pub origin: Option<Object>,
    /// Its id in the heap, from when it is first cold.
    pub id: AtomicU32,
    pub copies: Mutex<Copies>,
}

/// As it is now, which may be ahead of the manifest.
#[derive(Clone, Default)]
pub struct Copies {
    /// Its blocks in the file, with the room that it had to grow in.
    pub local: Option<Range<u64>>,
    /// Known once it is sealed and durable.
    pub sum: Option<Sum>,
    pub directory: Option<Extent>,
    pub is_uploaded: bool,
}

impl Home {
    pub fn new(number: Number, born_epoch: u64, origin: Option<Object>, copies: Copies) -> Self {
        Self { number, born_epoch, origin, id: AtomicU32::new(0), copies: Mutex::new(copies) }
    }

    pub fn is_sealed(&self) -> bool {
        self.copies.lock().sum.is_some()
    }

    pub fn recovered(number: Number, kept: &Kept) -> Self {
        let Kept { born_epoch, sum, directory, is_uploaded, .. } = *kept;
        let copies = Copies {
            local: kept.local().map(Extent::blocks),
            sum: Some(sum),
            directory,
            is_uploaded,
        };
        Self::new(number, born_epoch, kept.origin, copies)
    }

    /// The sealed segment as the manifest has it, or will.
    pub fn kept(&self) -> Kept {
        let Copies { local, sum, directory, is_uploaded } = self.copies.lock().clone();
        let (offset, sum) = (local.map(|blocks| blocks.start), sum.expect("it is sealed"));
        Kept {
            born_epoch: self.born_epoch,
            sum,
            offset,
            directory,
            is_uploaded,
            origin: self.origin,
        }
    }
}

/// The places that segments are read from.
#[derive(Clone)]
pub struct Sources {
    pub disk: Arc<dyn Disk>,
    pub tier: Option<Arc<dyn Tier>>,
    pub store_id: u64,
}

impl Sources {
    /// Reads a whole segment from the file or, failing that, from the shared tier.
    pub fn read_segment(&self, number: Number, kept: &Kept) -> Result<Vec<u8>> {
        match kept.local().map(|extent| journal::read_checked(&*self.disk, extent, "a segment")) {
            Some(outcome) if outcome.is_ok() || !kept.is_uploaded || self.tier.is_none() => outcome,
            _ => self.read_uploaded(self.object(number, kept.origin), 0, kept.sum),
        }
    }

    /// What a segment is, or will be, in the shared tier.
    pub fn object(&self, number: Number, origin: Option<Object>) -> Object {
        origin.unwrap_or(Object { store_id: self.store_id, number })
    }

    pub fn read_uploaded(&self, object: Object, offset: u64, sum: Sum) -> Result<Vec<u8>> {
        read_object(self.tier.as_deref().ok_or(Error::NoTier)?, &object.name(), offset, sum)
    }

    pub fn delete(&self, object: Object) -> Result<()> {
        let (tier, name) = (self.tier.as_deref().ok_or(Error::NoTier)?, object.name());
        tier.delete(&name).map_err(|cause| {
            Error::io(format_args!("cannot delete {}", tier.describe(&name)), cause)
        })
    }
}

pub fn read_object(tier: &dyn Tier, name: &str, offset: u64, sum: Sum) -> Result<Vec<u8>> {
    let bytes =
        tier.get(name, Some(offset..offset + sum.len)).map_err(|cause| match cause.kind() {
            std::io::ErrorKind::NotFound => {
                Error::Damaged(format!("the segment {} is missing", tier.describe(name)).into())
            }
            _ => Error::io(format_args!("cannot read {}", tier.describe(name)), cause),
        })?;
    (Sum::of(&bytes) == sum)
        .then_some(bytes)
        .ok_or_else(|| Error::damaged(tier.describe(name), offset, "a segment"))
}

impl Log {
    /// Starts reading one record. `done` gets its checked bytes, on any thread.
    pub fn read_record(
        self: &Arc<Self>,
        home: Arc<Home>,
        (offset, sum): (u64, Sum),
        done: impl FnOnce(Result<Vec<u8>>) + Send + 'static,
    ) {
        let local = home.copies.lock().local.as_ref().map(|blocks| blocks.start + offset);
        let Some(start) = local else {
            return self.read_uploaded_record(&home, (offset, sum), done);
        };
        let log = self.clone();
        let check = move |outcome: std::io::Result<Vec<u8>>| {
            let name = || log.sources.disk.name();
            let failure = match outcome {
                Ok(bytes) if Sum::of(&bytes) == sum => return done(Ok(bytes)),
                Ok(_) => Error::damaged(name(), start, "a record"),
                Err(cause) => {
                    Error::io(format_args!("cannot read {} at offset {start}", name()), cause)
                }
            };
            // The local copy may have been given up, and its blocks used again, during the read.
            let is_uploaded = home.copies.lock().is_uploaded;
            match is_uploaded && log.sources.tier.is_some() {
                true => log.read_uploaded_record(&home, (offset, sum), done),
                false => done(Err(failure)),
            }
        };
        self.sources.disk.read_soon(start..start + sum.len, Box::new(check));
    }

    fn read_uploaded_record(
        &self,
        home: &Home,
        (offset, sum): (u64, Sum),
        done: impl FnOnce(Result<Vec<u8>>) + Send + 'static,
    ) {
        let (sources, object) =
            (self.sources.clone(), self.sources.object(home.number, home.origin));
        let read = move || done(sources.read_uploaded(object, offset, sum));
        match &self.tier_readers {
            Some(pool) => pool.run(read),
            None => read(),
        }
    }
}
