//! The real file, in a folder that one store has at a time.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rustix::fs::{Advice, FallocateFlags, OFlags};

use super::ring::Ring;
use super::{BLOCK_BYTES, Completion, Disk, Pool};
use crate::{Error, Result};

const NAME: &str = "log";

/// Whether `folder` holds a store.
pub fn exists(folder: impl AsRef<Path>) -> bool {
    folder.as_ref().join(NAME).symlink_metadata().is_ok()
}

/// The file in `folder`, whatever it holds. Both are made if need be.
pub fn open_disk(folder: &Path) -> Result<Arc<dyn Disk>> {
    Ok(Arc::new(DataFile::open_or_create(folder, |_| Ok(()))?))
}

#[derive(Debug)]
pub struct DataFile {
    path: PathBuf,
    /// The folder, locked.
    lock: File,
    /// Writes go through the page cache, so that one sync sends them all at once.
    writer: File,
    /// Reads go around it where the file system can, and so see what is really on the disk.
    reader: Arc<File>,
    background: OnceLock<Result<Ring, Pool>>,
}

impl DataFile {
    /// Opens the file in `folder`. If there is none, `fill` writes one, which appears whole or not at all.
    pub fn open_or_create(
        folder: &Path,
        fill: impl FnOnce(&dyn Disk) -> Result<()>,
    ) -> Result<Self> {
        let failed = |cause| Error::io(format_args!("cannot use the folder {folder:?}"), cause);
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(failed)?;
        let (lock, path) = (lock(folder)?, folder.join(NAME));
        if !exists(folder) {
            let draft = folder.join("log.new");
            OpenOptions::new()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o600)
                .open(&draft)
                .map_err(failed)?;
            fill(&Self::at(draft.clone(), lock.try_clone().map_err(failed)?, true)?)
                .inspect_err(|_| _ = fs::remove_file(&draft))?;
            fs::rename(draft, &path).map_err(failed)?;
        }
        // The names too must outlast a power loss, also if an earlier start ended before this.
        lock.sync_all().map_err(failed)?;
        for parent in fs::canonicalize(folder).map_err(failed)?.ancestors().skip(1) {
            _ = File::open(parent).and_then(|parent| parent.sync_all());
        }
        Self::at(path, lock, true)
    }

    pub fn open_to_read(folder: &Path) -> Result<Self> {
        Self::at(folder.join(NAME), lock(folder)?, false)
    }

    fn at(path: PathBuf, lock: File, is_writable: bool) -> Result<Self> {
        let failed = |cause| Error::io(format_args!("cannot open {path:?}"), cause);
        let writer =
            OpenOptions::new().read(true).write(is_writable).open(&path).map_err(failed)?;
        let direct =
            OpenOptions::new().read(true).custom_flags(OFlags::DIRECT.bits() as i32).open(&path);
        let reader = direct.or_else(|_| File::open(&path)).map_err(failed)?;
        Ok(Self { path, lock, writer, reader: Arc::new(reader), background: OnceLock::new() })
    }

    fn allocate(&self, flags: FallocateFlags, range: Range<u64>) -> io::Result<()> {
        Ok(rustix::io::retry_on_intr(|| {
            rustix::fs::fallocate(&self.writer, flags, range.start, range.end - range.start)
        })?)
    }
}

fn lock(folder: &Path) -> Result<File> {
    let failed = |cause| Error::io(format_args!("cannot open the folder {folder:?}"), cause);
    let lock = File::open(folder).map_err(failed)?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => Err(Error::InUse(format!("{folder:?}").into())),
        Err(TryLockError::Error(cause)) => Err(failed(cause)),
    }
}

impl Disk for DataFile {
    fn name(&self) -> String {
        format!("{:?}", self.path)
    }

    fn read(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        Blocks::around(range).finish(&self.reader, 0)
    }

    fn read_soon(&self, range: Range<u64>, done: Completion) {
        let start = || {
            Ring::start(self.reader.clone()).map_err(|cause| {
                tracing::info!(%cause, "io_uring is not allowed, so threads read the disk");
                Pool::new("disk-reader")
            })
        };
        match self.background.get_or_init(start) {
            Ok(ring) => ring.read(Blocks::around(range), done),
            Err(pool) => {
                let reader = self.reader.clone();
                pool.run(move || done(Blocks::around(range).finish(&reader, 0)));
            }
        }
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.writer.write_all_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.writer.sync_data()
    }

    fn reserve(&self, range: Range<u64>) -> io::Result<()> {
        self.allocate(FallocateFlags::empty(), range)
    }

    fn release(&self, range: Range<u64>) -> io::Result<()> {
        self.allocate(FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, range)
    }

    fn capacity_bytes(&self) -> Option<u64> {
        let (system, file) =
            (rustix::fs::fstatvfs(&self.writer).ok()?, self.writer.metadata().ok()?);
        Some(system.f_bavail * system.f_frsize + file.blocks() * 512)
            .filter(|_| system.f_blocks != 0)
    }

    fn forget(&self, range: Range<u64>) {
        let len = NonZeroU64::new(range.end - range.start);
        _ = len
            .map(|len| rustix::fs::fadvise(&self.writer, range.start, Some(len), Advice::DontNeed));
    }

    fn unlock(&self) {
        _ = self.lock.unlock();
    }
}

/// The whole blocks around a range, in aligned memory, as a direct read needs them.
pub struct Blocks {
    pub offset: u64,
    memory: Vec<u8>,
    /// Where in `memory` the blocks lie, and the range itself.
    blocks: Range<usize>,
    wanted: Range<usize>,
}

impl Blocks {
    fn around(range: Range<u64>) -> Self {
        let offset = range.start / BLOCK_BYTES * BLOCK_BYTES;
        let len = (range.end.next_multiple_of(BLOCK_BYTES) - offset) as usize;
        let memory = vec![0; len + BLOCK_BYTES as usize];
        let start = memory.as_ptr().align_offset(BLOCK_BYTES as usize);
        let wanted = start + (range.start - offset) as usize..start + (range.end - offset) as usize;
        Self { offset, memory, blocks: start..start + len, wanted }
    }

    pub fn memory(&mut self) -> &mut [u8] {
        &mut self.memory[self.blocks.clone()]
    }

    /// Reads what is missing after the first `read` bytes, and returns the range.
    pub fn finish(mut self, file: &File, mut read: usize) -> io::Result<Vec<u8>> {
        // A read that ends inside a block has met the end of the file.
        while read < self.blocks.len() && read.is_multiple_of(BLOCK_BYTES as usize) {
            let offset = self.offset + read as u64;
            match file.read_at(&mut self.memory()[read..], offset) {
                Ok(0) => break,
                Ok(count) => read += count,
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) => return Err(cause),
            }
        }
        self.memory.truncate(self.wanted.end);
        self.memory.drain(..self.wanted.start);
        Ok(self.memory)
    }
}
