//! Keeps the manifest on disk: a checkpoint of it, and a marker for each sync since.
//!
//! ```text
//! 0            4 KiB        8 KiB      8 KiB + journal bytes
//! | superblock | superblock | journal  | segments, directories and the checkpoint ...
//!
//! superblock:  "TenonLog" | format version u32 | frame of a Superblock
//! journal:     frames of (generation, sequence, Marker), each at a multiple of 64
//! frame:       CRC-32 of the rest u32 | length u32 | postcard
//! ```

use std::ops::Range;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::manifest::{Event, Extent, Manifest, Marker, Sum};
use super::sanity::{self, MOST_COUNT};
use crate::disk::{BLOCK_BYTES, Disk};
use crate::heap::SEGMENT_BYTES;
use crate::{Error, Result};

/// The version of the file, and of all that is in it.
const FORMAT_VERSION: u32 = 3;
const MAGIC: &[u8] = b"TenonLog";

const START: u64 = 2 * BLOCK_BYTES;
const FRAME_ALIGN_BYTES: usize = 64;

/// Several times the manifest of a heap with all the segments that it can address.
const MOST_CHECKPOINT_BYTES: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Superblock {
    /// Counts the checkpoints. Markers of another generation are left from before.
    generation: u64,
    journal_bytes: u64,
    /// The start and the end of the blocks whose two halves hold checkpoints in turn. They are taken
    /// ahead of need, so that a full disk does not prevent one.
    area: (u64, u64),
    checkpoint: Extent,
}

impl Superblock {
    fn is_sane(&self) -> bool {
        let Self { generation, journal_bytes, area: (start, end), checkpoint } = *self;
        generation < MOST_COUNT
            && journal_bytes <= SEGMENT_BYTES as u64
            && journal_bytes.is_multiple_of(BLOCK_BYTES)
            && sanity::are_blocks(start..end)
            && [start, start.midpoint(end)].contains(&checkpoint.offset)
            && checkpoint.sum.len <= MOST_CHECKPOINT_BYTES.min((end - start) / 2)
    }
}

pub struct Journal {
    pub manifest: Manifest,
    superblock: Superblock,
    /// The copy of the superblock that may be out of date, and so is the one to overwrite first.
    stale_copy: u64,
    sequence: u64,
    position: u64,
}

/// What reading a journal found besides its manifest.
#[derive(Default)]
pub struct Findings {
    /// The last sync had not completed, or what it wrote has been damaged since.
    pub torn_tail: Option<String>,
    /// Markers that are lost though later ones follow.
    pub damage: Option<Error>,
}

impl Journal {
    /// Prepares an empty disk. The caller writes the segments of `manifest` after
    /// [`end`](Self::end), and then the first checkpoint.
    pub fn format(disk: &dyn Disk, manifest: Manifest, journal_bytes: u64) -> Result<Self> {
        let superblock = Superblock {
            generation: 0,
            journal_bytes,
            area: (0, 0),
            checkpoint: Extent::default(),
        };
        let journal = Self { manifest, superblock, stale_copy: 0, sequence: 0, position: 0 };
        // Syncing blocks that have been written before changes no metadata, which halves its time.
        place(disk, 0, &vec![0; journal.end() as usize])?;
        Ok(journal)
    }

    /// Makes `disk` a store with no segments.
    pub fn format_empty(disk: &dyn Disk, manifest: Manifest, journal_bytes: u64) -> Result<()> {
        let mut journal = Self::format(disk, manifest, journal_bytes)?;
        let end = journal.end();
        journal.checkpoint(disk, |len| reserve(disk, end, len)).map(drop)
    }

    /// The first offset for segments.
    pub fn end(&self) -> u64 {
        START + self.superblock.journal_bytes
    }

    pub fn checkpoint_blocks(&self) -> Range<u64> {
        self.superblock.area.0..self.superblock.area.1
    }

    /// Reads the newest state whose markers are all there. Nothing may be added before a checkpoint.
    pub fn read(disk: &dyn Disk) -> Result<(Self, Findings)> {
        let (superblock, stale_copy) = read_superblock(disk)?;
        let checkpoint = read_checked(disk, superblock.checkpoint, "the checkpoint")?;
        let manifest = postcard::from_bytes(&checkpoint).map_err(|_| {
            Error::damaged(disk.name(), superblock.checkpoint.offset, "the checkpoint")
        })?;
        let mut journal = Self {
            manifest,
            superblock,
            stale_copy,
            sequence: 0,
            position: superblock.journal_bytes,
        };

        let bytes = read(disk, START..journal.end())?;
        let marker_at = |position: usize| {
            let ((generation, sequence, marker), len): ((u64, u64, Marker), _) =
                unframe(bytes.get(position..)?)?;
            (generation == superblock.generation && sanity::is_sane_marker(&marker))
                .then_some((sequence, marker, len))
        };
        let (mut markers, mut end, mut findings) = (Vec::new(), 0, Findings::default());
        while let Some((_, marker, len)) = marker_at(end).filter(|it| it.0 == markers.len() as u64)
        {
            markers.push(marker);
            end += len.next_multiple_of(FRAME_ALIGN_BYTES);
        }
        // A marker is written only when the one before it is durable.
        if (end..bytes.len())
            .step_by(FRAME_ALIGN_BYTES)
            .any(|position| marker_at(position).is_some())
        {
            findings.damage =
                Some(Error::damaged(disk.name(), START + end as u64, "a marker of the journal"));
        } else if let Some(offset) =
            markers.last().map(|last| first_torn(disk, last)).transpose()?.flatten()
        {
            let epoch = markers.pop().expect("it is the last").epoch;
            findings.torn_tail =
                Some(format!("epoch {epoch} is not whole in {} at offset {offset}", disk.name()));
        } else if is_begun(
            &bytes[end.min(bytes.len())..],
            superblock.generation,
            markers.len() as u64,
        ) {
            findings.torn_tail = Some(format!(
                "the last marker is not whole in {} at offset {}",
                disk.name(),
                START + end as u64
            ));
        }
        markers.iter().for_each(|marker| journal.manifest.apply(marker));
        let used = journal.manifest.blocks().chain([0..journal.end(), journal.checkpoint_blocks()]);
        if !sanity::is_sane_manifest(&journal.manifest) || !sanity::are_apart(used) {
            return Err(Error::damaged(disk.name(), superblock.checkpoint.offset, "the manifest"));
        }
        Ok((journal, findings))
    }

    /// Makes `marker` durable with all that was written before it, unless the journal is full.
    /// Returns whether it was; if not, a checkpoint must follow.
    pub fn append(&mut self, disk: &dyn Disk, marker: &Marker) -> Result<bool> {
        self.manifest.apply(marker);
        let frame = frame(&(self.superblock.generation, self.sequence, marker));
        let end = self.position + frame.len().next_multiple_of(FRAME_ALIGN_BYTES) as u64;
        if end > self.superblock.journal_bytes {
            return Ok(false);
        }
        write(disk, START + self.position, &frame)?;
        (self.position, self.sequence) = (end, self.sequence + 1);
        sync(disk).map(|()| true)
    }

    /// Writes the manifest whole, and empties the journal. When it nears the size of its area, `room`
    /// is asked for the offset of a larger one. Returns the blocks that are then free.
    pub fn checkpoint(
        &mut self,
        disk: &dyn Disk,
        room: impl FnOnce(u64) -> Result<u64>,
    ) -> Result<Range<u64>> {
        let bytes = postcard::to_stdvec(&self.manifest).expect("a manifest has known lengths");
        let (old, len) = (self.checkpoint_blocks(), bytes.len() as u64);
        let (half, larger) =
            ((old.end - old.start) / 2, 2 * (2 * len).next_multiple_of(BLOCK_BYTES));
        let (area, offset, replaced) = match (len > half / 4 * 3).then(|| room(larger)) {
            Some(Ok(offset)) => ((offset, offset + larger), offset, old),
            Some(Err(error)) if len > half => return Err(error),
            _ if self.superblock.checkpoint.offset == old.start => {
                (self.superblock.area, old.start + half, 0..0)
            }
            _ => (self.superblock.area, old.start, 0..0),
        };
        write(disk, offset, &bytes)?;
        sync(disk)?;
        let (generation, checkpoint) =
            (self.superblock.generation + 1, Extent { offset, sum: Sum::of(&bytes) });
        self.superblock = Superblock { generation, area, checkpoint, ..self.superblock };
        // One after the other, so that a crash leaves a whole one; and both, so that damage does.
        for copy in [self.stale_copy, 1 - self.stale_copy] {
            write(disk, copy * BLOCK_BYTES, &with_header(MAGIC, &self.superblock))?;
            sync(disk)?;
        }
        (self.sequence, self.position) = (0, 0);
        Ok(replaced)
    }
}

/// The newer copy, and the number of the other.
fn read_superblock(disk: &dyn Disk) -> Result<(Superblock, u64)> {
    let bytes = read(disk, 0..START)?;
    let (first, second) = bytes.split_at(BLOCK_BYTES as usize);
    let parse = |copy| {
        let superblock = after_header(MAGIC, copy, &disk.name())?;
        Some(superblock)
            .filter(Superblock::is_sane)
            .ok_or_else(|| Error::damaged(disk.name(), 0, "the header"))
    };
    match [first, second].map(parse) {
        [Ok(first), Ok(second)] if second.generation > first.generation => Ok((second, 0)),
        [Ok(first), _] => Ok((first, 1)),
        [_, Ok(second)] => Ok((second, 0)),
        [Err(error), _] => Err(error),
    }
}

/// Where the first thing that `marker` vouches for is not as it says.
fn first_torn(disk: &dyn Disk, marker: &Marker) -> Result<Option<u64>> {
    // The blocks of a segment that the marker itself frees may have been used again.
    let is_freed = |number| {
        marker
            .events
            .iter()
            .any(|it| matches!(it, Event::Freed { number: freed, .. } if *freed == number))
    };
    for event in &marker.events {
        if let Some((number, extent)) = event.extent()
            && !is_freed(number)
            && Sum::of(&read(disk, extent.bytes())?) != extent.sum
        {
            return Ok(Some(extent.offset));
        }
    }
    Ok(None)
}

/// Whether `bytes` start as the frame of this marker would.
fn is_begun(bytes: &[u8], generation: u64, sequence: u64) -> bool {
    let start = bytes.get(8..).and_then(|body| postcard::from_bytes::<(u64, u64)>(body).ok());
    start == Some((generation, sequence))
}

/// `value` behind `magic` and the format version.
pub fn with_header(magic: &[u8], value: &impl Serialize) -> Vec<u8> {
    [magic, &FORMAT_VERSION.to_le_bytes(), &frame(value)].concat()
}

pub fn after_header<T: DeserializeOwned>(magic: &[u8], bytes: &[u8], name: &str) -> Result<T> {
    let damaged = || Error::damaged(name, 0, "the header");
    let (version, rest) =
        bytes.strip_prefix(magic).and_then(<[u8]>::split_first_chunk).ok_or_else(damaged)?;
    match u32::from_le_bytes(*version) {
        FORMAT_VERSION => unframe(rest).map(|(value, _)| value).ok_or_else(damaged),
        other => Err(Error::Format(
            format!(
                "{name} has format version {other}, and this release reads version {FORMAT_VERSION}"
            )
            .into(),
        )),
    }
}

fn frame(value: &impl Serialize) -> Vec<u8> {
    let mut frame =
        postcard::to_extend(value, vec![0; 8]).expect("what we store has known lengths");
    let len = frame.len() as u32 - 8;
    frame[4..8].copy_from_slice(&len.to_le_bytes());
    let crc = crc32fast::hash(&frame[4..]);
    frame[..4].copy_from_slice(&crc.to_le_bytes());
    frame
}

/// The value of the frame that `bytes` start with, and the frame's length.
fn unframe<T: DeserializeOwned>(bytes: &[u8]) -> Option<(T, usize)> {
    let (crc, rest) = bytes.split_first_chunk()?;
    let checked = rest.get(..4 + u32::from_le_bytes(*rest.first_chunk()?) as usize)?;
    (crc32fast::hash(checked) == u32::from_le_bytes(*crc)).then_some(())?;
    Some((postcard::from_bytes(&checked[4..]).ok()?, 4 + checked.len()))
}

pub fn read(disk: &dyn Disk, range: Range<u64>) -> Result<Vec<u8>> {
    let offset = range.start;
    disk.read(range).map_err(|cause| {
        Error::io(format_args!("cannot read {} at offset {offset}", disk.name()), cause)
    })
}

pub fn read_checked(disk: &dyn Disk, extent: Extent, what: &str) -> Result<Vec<u8>> {
    let bytes = read(disk, extent.bytes())?;
    (Sum::of(&bytes) == extent.sum)
        .then_some(bytes)
        .ok_or_else(|| Error::damaged(disk.name(), extent.offset, what))
}

pub fn write(disk: &dyn Disk, offset: u64, bytes: &[u8]) -> Result<()> {
    disk.write(offset, bytes).map_err(|cause| {
        Error::io(format_args!("cannot write {} at offset {offset}", disk.name()), cause)
    })
}

/// Writes into space that is not reserved yet.
pub fn place(disk: &dyn Disk, offset: u64, bytes: &[u8]) -> Result<()> {
    reserve(disk, offset, bytes.len() as u64).and_then(|_| write(disk, offset, bytes))
}

/// Reserves the blocks for `len` bytes at `offset`, and returns that.
pub fn reserve(disk: &dyn Disk, offset: u64, len: u64) -> Result<u64> {
    let reserved = disk.reserve(offset..offset + len.next_multiple_of(BLOCK_BYTES));
    reserved
        .map(|()| offset)
        .map_err(|cause| Error::io(format_args!("cannot take space for {}", disk.name()), cause))
}

pub fn sync(disk: &dyn Disk) -> Result<()> {
    disk.sync().map_err(|cause| Error::io(format_args!("cannot sync {}", disk.name()), cause))
}
