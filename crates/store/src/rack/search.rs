//! One key's way through an owner's memory, a copy at a time: directory, bucket, segment, record.

use super::board::word;
use super::{Fetch, MOST_RECORD_BYTES, Region};
use crate::heap::{Draft, Entry, Record, Records, UNIT_BYTES};
use crate::index::Root;
use crate::index::copied::Bucket;
use crate::memory::LINE_BYTES;
use crate::space::is_equal;
use crate::{Table, TenantId, Version};

/// Each search has this much of the landing buffer to itself: a bucket, and a word.
pub const OWN_BYTES: usize = LINE_BYTES + 8;

/// What a search is waiting for, or else how it has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Directory,
    Bucket,
    Start,
    Record,
    Found,
    Missing,
    /// It has met a commit or torn bytes. Another try may do.
    Disturbed,
    /// The records of others have filled the landing buffer.
    Crowded,
    /// Only the owner can tell.
    Beyond,
}

/// What the searches of a round share.
pub struct Round<'a> {
    pub landed: &'a [u8],
    pub keys: &'a [u8],
    pub fetches: &'a mut Vec<Fetch>,
    /// Where the free part of the landing buffer starts.
    pub free: usize,
}

#[derive(Clone, Copy)]
pub struct Search {
    pub step: Step,
    /// How often it has been disturbed.
    pub setbacks: u8,
    tenant: TenantId,
    table: Table,
    hash: u32,
    /// The key's start and length among the keys.
    key: (u32, u32),
    /// Its tag, and where its own part of the landing buffer starts.
    number: u32,
    own: u32,
    root: Root,
    page: u32,
    /// How far its bucket is from its home, and the positions there that are yet to be tried.
    distance: u32,
    untried: u8,
    /// Whether it has passed over a record with its hash, which only a later copy could vouch for.
    has_passed_over: bool,
    /// The entry that it follows, and where that lies in the index.
    entry: u64,
    entry_offset: u64,
    /// The record's start and length in the landing buffer.
    record: (u32, u32),
}

impl Search {
    #[inline(always)]
    pub fn new(tenant: TenantId, table: Table, hash: u32, key: (u32, u32)) -> Self {
        Self {
            step: Step::Beyond,
            setbacks: 0,
            tenant,
            table,
            hash,
            key,
            number: 0,
            own: 0,
            root: Root::from_word(0),
            page: 0,
            distance: 0,
            untried: 0,
            has_passed_over: false,
            entry: 0,
            entry_offset: 0,
            record: (0, 0),
        }
    }

    /// Starts afresh at `root`.
    #[inline(always)]
    pub fn begin(&mut self, root: u64, (number, own): (usize, usize), fetches: &mut Vec<Fetch>) {
        (self.root, self.number, self.own) = (Root::from_word(root), number as u32, own as u32);
        (self.step, self.distance, self.has_passed_over) = (Step::Directory, 0, false);
        self.fetch_word(Region::Index, self.root.directory_offset(self.hash), fetches);
    }

    /// Looks at what has landed for it, and asks for the next unless it has ended.
    #[inline(always)]
    pub fn advance(&mut self, round: &mut Round) {
        self.step = match self.step {
            Step::Directory => {
                self.page = self.half_word(self.root.directory_offset(self.hash), round.landed);
                self.fetch_bucket(round.fetches)
            }
            Step::Bucket => {
                self.untried = self.bucket(round.landed).matches(self.hash);
                self.try_next(round)
            }
            Step::Start => self.fetch_record(round),
            Step::Record => self.check_record(round),
            ended => ended,
        };
    }

    /// Asks for the entry of what it has found once more.
    #[inline(always)]
    pub fn fetch_entry_again(&self, fetches: &mut Vec<Fetch>) {
        self.fetch_word(Region::Index, self.entry_offset, fetches);
    }

    /// What it has found, if the entry was the same again.
    #[inline(always)]
    pub fn confirmed_record<'l>(&self, landed: &'l [u8]) -> Option<Record<'l>> {
        self.record(landed).filter(|_| word(landed, self.word_at()) == self.entry)
    }

    #[inline(always)]
    fn fetch_bucket(&mut self, fetches: &mut Vec<Fetch>) -> Step {
        self.fetch((Region::Index, self.bucket_offset()), LINE_BYTES, self.own as usize, fetches);
        Step::Bucket
    }

    /// Follows the next entry that has its hash.
    #[inline(always)]
    fn try_next(&mut self, round: &mut Round) -> Step {
        let bucket = self.bucket(round.landed);
        while self.untried != 0 {
            let (offset, word) = bucket.entry(self.untried.trailing_zeros() as usize);
            self.untried &= self.untried - 1;
            match Entry::from_word(word) {
                // Its writer may have installed other keys already, so the old record would be stale.
                Some(entry) if entry.is_locked() => return Step::Disturbed,
                Some(entry) => {
                    (self.entry, self.entry_offset) = (word, self.bucket_offset() + offset as u64);
                    self.fetch_word(Region::Starts, start_offset(entry), round.fetches);
                    return Step::Start;
                }
                None => {}
            }
        }
        self.distance += 1;
        match bucket.has_displaced() && self.distance < self.root.buckets() {
            true => self.fetch_bucket(round.fetches),
            false if self.has_passed_over => Step::Beyond,
            false => Step::Missing,
        }
    }

    #[inline(always)]
    fn fetch_record(&mut self, round: &mut Round) -> Step {
        let entry = Entry::from_word(self.entry).expect("it follows an entry");
        let start = self.half_word(start_offset(entry), round.landed) as usize * UNIT_BYTES;
        let len = match entry.live_bytes() as usize {
            0 => Draft::most_tombstone_bytes(self.key.1 as usize),
            len => len,
        };
        if start == 0 || len > MOST_RECORD_BYTES {
            return Step::Beyond;
        } else if round.free + len > round.landed.len() {
            return if self.has_passed_over { Step::Disturbed } else { Step::Crowded };
        }
        let place = (Region::Heap, (start + entry.offset()) as u64);
        self.fetch(place, len, round.free, round.fetches);
        self.record = (round.free as u32, len as u32);
        round.free += len;
        Step::Record
    }

    #[inline(always)]
    fn check_record(&mut self, round: &mut Round) -> Step {
        let key = &round.keys[self.key.0 as usize..][..self.key.1 as usize];
        let is_its = |record: &Record| {
            (record.tenant(), record.table()) == (self.tenant, self.table)
                && is_equal(record.key(), key)
        };
        match self.record(round.landed).filter(is_its) {
            Some(record) if record.version() != Version::ABSENT && record.is_intact() => {
                Step::Found
            }
            Some(_) => Step::Disturbed,
            None => {
                self.has_passed_over = true;
                self.try_next(round)
            }
        }
    }

    #[inline(always)]
    fn record<'l>(&self, landed: &'l [u8]) -> Option<Record<'l>> {
        let bytes = &landed[self.record.0 as usize..][..self.record.1 as usize];
        Some(Records::of(bytes)?.next()?.1)
    }

    #[inline(always)]
    fn bucket<'l>(&self, landed: &'l [u8]) -> Bucket<'l> {
        Bucket(landed[self.own as usize..].first_chunk().expect("it has room for a bucket"))
    }

    #[inline(always)]
    fn bucket_offset(&self) -> u64 {
        self.root.bucket_offset(self.page, self.hash, self.distance)
    }

    #[inline(always)]
    fn word_at(&self) -> usize {
        self.own as usize + LINE_BYTES
    }

    /// Asks for the word that has the bytes at `offset`.
    #[inline(always)]
    fn fetch_word(&self, region: Region, offset: u64, fetches: &mut Vec<Fetch>) {
        self.fetch((region, offset & !7), 8, self.word_at(), fetches);
    }

    /// The `u32` at `offset`, once that word has landed.
    #[inline(always)]
    fn half_word(&self, offset: u64, landed: &[u8]) -> u32 {
        let bytes = landed[self.word_at() + (offset & 4) as usize..].first_chunk();
        u32::from_ne_bytes(*bytes.expect("it has room for a word"))
    }

    #[inline(always)]
    fn fetch(&self, from: (Region, u64), len: usize, into: usize, fetches: &mut Vec<Fetch>) {
        let (region, offset, tag) = (from.0 as u8, from.1, self.number);
        fetches.push(Fetch { region, offset, len: len as u32, into: into as u32, tag });
    }
}

#[inline(always)]
fn start_offset(entry: Entry) -> u64 {
    entry.segment().index() as u64 * 4
}
