//! Reads mapped regions. A post prefetches and a poll copies, so a batch's cache misses overlap.

use std::os::fd::AsFd;
use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

use super::Owner;
use crate::host::wait;
use crate::memory::{Landing, Mapping};
use crate::read::WORD;
use crate::{Completion, Error, Failure, Queue, Read};

pub(crate) struct Reader {
    owner: Owner,
    /// The fields of each `Read`. As a whole it would be built on the stack and copied in wide
    /// loads, which stall on the narrow stores before them.
    posted: Vec<(u8, u64, u32, u32, u32)>,
    landing: Landing,
}

impl Reader {
    pub fn new(owner: &Owner, landing_bytes: usize) -> Result<Self, Error> {
        let (posted, landing) = (Vec::with_capacity(Queue::DEPTH), Landing::new(landing_bytes)?);
        Ok(Self { owner: owner.clone(), posted, landing })
    }

    #[inline]
    pub fn post(&mut self, read: Read) {
        if let Some(region) = self.owner.regions.get(usize::from(read.region)) {
            region.prefetch(read.offset, read.len);
        }
        self.posted.push((read.region, read.offset, read.len, read.into, read.tag));
    }

    #[inline]
    pub fn poll(&mut self, mut each: impl FnMut(Completion)) {
        let (regions, landing) = (&*self.owner.regions, self.landing.words_mut());
        for (region, offset, len, into, tag) in self.posted.drain(..) {
            let read = Read { region, offset, len, into, tag };
            let outcome = copy(&read, regions, landing).ok_or(Failure::OutOfRange);
            each(Completion { tag, outcome });
        }
        // Orders these loads before those of any read that is posted from now on.
        fence(Ordering::Acquire);
    }

    #[inline]
    pub fn in_flight(&self) -> usize {
        self.posted.len()
    }

    #[inline]
    pub fn landed(&self) -> &[u8] {
        self.landing.bytes()
    }

    pub fn is_lost(&self) -> bool {
        wait([self.owner.socket.as_fd()], Duration::ZERO)[0]
    }
}

#[inline]
fn copy(read: &Read, regions: &[Mapping], landing: &mut [[u8; WORD]]) -> Option<()> {
    let (from, into) = read.words()?;
    let from = regions.get(usize::from(read.region))?.words().get(from)?;
    for (into, from) in landing.get_mut(into)?.iter_mut().zip(from) {
        *into = from.load(Ordering::Relaxed).to_ne_bytes();
    }
    Some(())
}
