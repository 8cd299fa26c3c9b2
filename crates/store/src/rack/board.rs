//! What an owner tells its peers, in words of 64 bits.
//!
//! ```text
//! head, 8 words:             | view | lease's end | released epoch | time | reuses | unused ...
//! a tenant, 4 words, by id:  | root | changes, is open | epoch of its last clearing | unused |
//! ```
//!
//! Whatever would make a peer's finding wrong is posted before it takes effect.

use std::fs::File;
use std::sync::Arc;

use crate::marks::Marks;
use crate::memory::{Sharing, Words};
use crate::sync::{AtomicU64, Mutex, SeqCst};
use crate::{Result, TenantId, Version};

pub const HEAD_BYTES: usize = 64;
pub const NOTICE_BYTES: usize = 32;

/// A tenant with a later id has no notice, and is served by its owner alone.
const TENANTS: usize = 1 << 24;

const VIEW: usize = 0;
const LEASE_END_US: usize = 1;
const RELEASED_EPOCH: usize = 2;
const TIME_MS: usize = 3;
const REUSES: usize = 4;

const ROOT: usize = 0;
const STATE: usize = 1;
const CLEARED_EPOCH: usize = 2;

/// No member has it.
const NO_VIEW: u64 = 0;
const IS_OPEN: u64 = 1;

pub struct Board {
    words: Words<AtomicU64>,
    /// Its holder alone posts the standing, or a tenant's state.
    is_shut: Mutex<bool>,
}

impl Board {
    pub fn new(sharing: Sharing) -> Result<Arc<Self>> {
        let words = Words::reserve_as((HEAD_BYTES + TENANTS * NOTICE_BYTES) / 8, sharing)?;
        Ok(Arc::new(Self { words, is_shut: Mutex::new(false) }))
    }

    pub fn file(&self) -> Option<&File> {
        self.words.file()
    }

    pub fn notice(self: &Arc<Self>, tenant: TenantId) -> Option<Notice> {
        Some(Notice { board: self.clone(), at: notice_offset(tenant)? as usize / 8 })
    }

    pub fn post_standing(&self, standing: impl FnOnce() -> (Option<u32>, u64)) {
        let is_shut = self.is_shut.lock();
        let (view, lease_end_us) = standing();
        self.words[LEASE_END_US].store(lease_end_us, SeqCst);
        self.words[VIEW].store(view.filter(|_| !*is_shut).map_or(NO_VIEW, u64::from), SeqCst);
    }

    pub fn shut(&self) {
        *self.is_shut.lock() = true;
        self.post_standing(|| (None, 0));
    }

    pub fn post_released(&self, epoch: u64) {
        self.words[RELEASED_EPOCH].store(epoch, SeqCst);
    }

    /// Takes back any later epoch.
    #[inline]
    pub fn withdraw_released(&self, epoch: u64) {
        if self.words[RELEASED_EPOCH].load(SeqCst) > epoch {
            self.words[RELEASED_EPOCH].fetch_min(epoch, SeqCst);
        }
    }

    pub fn post_time(&self, unix_ms: u64) {
        self.words[TIME_MS].fetch_max(unix_ms, SeqCst);
    }

    /// Call it before a segment's memory, or its id, is freed.
    pub fn note_reuse(&self) {
        self.words[REUSES].fetch_add(1, SeqCst);
    }
}

/// A tenant's words.
pub struct Notice {
    board: Arc<Board>,
    at: usize,
}

impl Notice {
    /// Call it before a new page takes writes, or an old one is freed.
    pub fn post_root(&self, root: u64) {
        self.word(ROOT).store(root, SeqCst);
    }

    /// `state` gives the tenant's marks and the version of its last clearing, under a lock.
    pub fn post_state(&self, state: impl FnOnce() -> (Marks, Version)) {
        let _alone = self.board.is_shut.lock();
        let (marks, cleared) = state();
        let is_open = !marks.has_any(Marks::REMOVED | Marks::CLEARING | Marks::MOVING);
        self.word(CLEARED_EPOCH).store(cleared.epoch(), SeqCst);
        let changes = (self.word(STATE).load(SeqCst) >> 1) + 1;
        self.word(STATE).store(changes << 1 | u64::from(is_open), SeqCst);
    }

    fn word(&self, number: usize) -> &AtomicU64 {
        &self.board.words[self.at + number]
    }
}

#[inline]
pub fn notice_offset(tenant: TenantId) -> Option<u64> {
    ((tenant.0 as usize) < TENANTS).then(|| (HEAD_BYTES + tenant.0 as usize * NOTICE_BYTES) as u64)
}

/// A peer's copy of the head.
#[derive(Clone, Copy)]
pub struct Head {
    pub view: u64,
    pub lease_end_us: u64,
    pub released_epoch: u64,
    /// No record has been seen to expire at a later time.
    pub time_ms: u64,
    pub reuses: u64,
}

impl Head {
    #[inline]
    pub fn read(copy: &[u8]) -> Self {
        let [view, lease_end_us, released_epoch, time_ms, reuses] =
            [VIEW, LEASE_END_US, RELEASED_EPOCH, TIME_MS, REUSES].map(|at| word(copy, at * 8));
        Self { view, lease_end_us, released_epoch, time_ms, reuses }
    }
}

/// A peer's copy of a tenant's words. While two are equal, no page of its index has been replaced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Posted {
    pub root: u64,
    state: u64,
    pub cleared_epoch: u64,
}

impl Posted {
    #[inline]
    pub fn read(copy: &[u8]) -> Self {
        let [root, state, cleared_epoch] =
            [ROOT, STATE, CLEARED_EPOCH].map(|at| word(copy, at * 8));
        Self { root, state, cleared_epoch }
    }

    /// Whether the index has just the records of the slots that the store owns.
    #[inline]
    pub fn is_open(self) -> bool {
        self.state & IS_OPEN != 0
    }
}

#[inline(always)]
pub fn word(copy: &[u8], offset: usize) -> u64 {
    u64::from_ne_bytes(copy[offset..offset + 8].try_into().expect("it has 8 bytes"))
}
