//! A disk in memory that keeps only the blocks that hold something.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Mutex;

use tenon_store::engine::Disk;

pub const BLOCK_BYTES: usize = 4096;

/// A real disk would allocate for a read of any size, so a longer one is a finding.
const SANE_READ_BYTES: u64 = 1 << 30;

/// A longer read fails, since filling it would slow the fuzzer down.
const SERVED_READ_BYTES: u64 = 4 << 20;

/// Blocks by their numbers.
pub type Image = BTreeMap<u64, Vec<u8>>;

#[derive(Debug, Default)]
pub struct MemoryDisk(pub Mutex<Image>);

/// Cuts `len` bytes from `offset` on at the ends of blocks: each piece's block, its start in the
/// block, and its place among the bytes.
fn pieces(offset: u64, len: usize) -> impl Iterator<Item = (u64, usize, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let (at, from) = (offset + done as u64, done);
        let start = at as usize % BLOCK_BYTES;
        done = len.min(from + BLOCK_BYTES - start);
        (from < len).then_some((at / BLOCK_BYTES as u64, start, from..done))
    })
}

impl Disk for MemoryDisk {
    fn name(&self) -> String {
        "the disk".into()
    }

    fn read(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        let len = range.end - range.start;
        assert!(len <= SANE_READ_BYTES && range.end <= i64::MAX as u64, "a read of {range:?}");
        if len > SERVED_READ_BYTES {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let (image, mut bytes) = (self.0.lock().unwrap(), vec![0; len as usize]);
        for (block, start, piece) in pieces(range.start, bytes.len()) {
            if let Some(block) = image.get(&block) {
                bytes[piece.clone()].copy_from_slice(&block[start..][..piece.len()]);
            }
        }
        Ok(bytes)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut image = self.0.lock().unwrap();
        for (block, start, piece) in pieces(offset, bytes.len()) {
            let block = image.entry(block).or_insert_with(|| vec![0; BLOCK_BYTES]);
            block[start..][..piece.len()].copy_from_slice(&bytes[piece]);
        }
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn reserve(&self, _: Range<u64>) -> io::Result<()> {
        Ok(())
    }

    fn release(&self, range: Range<u64>) -> io::Result<()> {
        self.0.lock().unwrap().retain(|block, _| !range.contains(&(block * BLOCK_BYTES as u64)));
        Ok(())
    }
}
