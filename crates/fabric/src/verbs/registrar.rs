//! Registers the chunks of the regions that have been written, and lists them in the directory.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::{SeekFrom, seek};

use super::directory::{self, CHUNK_WORDS, Layout};
use super::domain::{Domain, Registration};
use crate::Error;
use crate::memory::Mapping;
use crate::read::WORD;

const CHUNK_BYTES: u64 = (CHUNK_WORDS * WORD) as u64;

pub(super) struct Registrar {
    /// The directory's, and then the chunks'.
    registrations: Vec<Registration>,
    domain: Arc<Domain>,
    regions: Vec<(File, Mapping)>,
    layout: Layout,
    directory: Mapping,
    /// Where the next search starts, so that a region that fills fast holds up no other.
    next_region: usize,
}

impl Registrar {
    /// Registers what has been written so far, and each region's first chunk in any case: a
    /// locked-memory limit that is far too low then shows at once.
    pub fn new(domain: &Arc<Domain>, regions: Vec<File>) -> Result<Self, Error> {
        let map = |file| Mapping::writable(&file).map(|mapping| (file, mapping));
        let regions = regions.into_iter().map(map).collect::<Result<Vec<_>, _>>()?;
        let layout = Layout::new(regions.iter().map(|(_, mapping)| mapping.words().len()));
        let directory = Mapping::zeros(layout.entries)?;
        let (registrations, domain) = (vec![domain.offer(directory.words())?], Arc::clone(domain));
        let mut this = Self { registrations, domain, regions, layout, directory, next_region: 0 };
        (0..this.regions.len()).try_for_each(|region| this.register(region, 0))?;
        while this.register_one()? {}
        Ok(this)
    }

    /// What a peer needs in order to find the keys.
    pub fn describe(&self) -> Vec<u8> {
        self.layout.describe(self.registrations[0].remote_key())
    }

    /// Registers a chunk that has been written, and says whether there was one.
    pub fn register_one(&mut self) -> Result<bool, Error> {
        for _ in 0..self.regions.len() {
            let region = self.next_region;
            self.next_region = (region + 1) % self.regions.len();
            if let Some(chunk) = self.find_written(region) {
                return self.register(region, chunk).map(|()| true);
            }
        }
        Ok(false)
    }

    /// The first chunk that has data and no key. It takes a system call for each gap in the keys.
    fn find_written(&self, region: usize) -> Option<usize> {
        let entries = self.entries(region);
        let has_no_key = |chunk: &usize| entries[*chunk].load(Ordering::Relaxed) == 0;
        let mut chunk = 0;
        loop {
            let gap = (chunk..entries.len()).find(has_no_key)? as u64 * CHUNK_BYTES;
            chunk =
                (seek(&self.regions[region].0, SeekFrom::Data(gap)).ok()? / CHUNK_BYTES) as usize;
            if has_no_key(&chunk) {
                return Some(chunk);
            }
        }
    }

    fn register(&mut self, region: usize, chunk: usize) -> Result<(), Error> {
        let words = self.regions[region].1.words().chunks(CHUNK_WORDS).nth(chunk);
        let registration = self.domain.offer(words.expect("the chunk is in the region"))?;
        let entry = directory::entry(registration.remote_key());
        self.entries(region)[chunk].store(entry, Ordering::Release);
        self.registrations.push(registration);
        Ok(())
    }

    fn entries(&self, region: usize) -> &[AtomicU64] {
        let extent = self.layout.regions[region];
        &self.directory.words()[extent.first_entry..][..extent.words.div_ceil(CHUNK_WORDS)]
    }
}
