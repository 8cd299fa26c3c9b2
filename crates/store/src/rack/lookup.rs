//! Looks some keys up in one owner's memory. It does no I/O: it says what to copy, in rounds.
//!
//! An attempt copies the board, searches for all keys side by side, and then copies their entries and
//! the board again. If no segment was freed and no page replaced in between, it has seen what a
//! reader in a [turn](crate::turn) of the owner's could have. If the view was the expected one and
//! the lease has not ended since, the owner could have answered the same.

use super::board::{HEAD_BYTES, Head, NOTICE_BYTES, Posted, notice_offset};
use super::search::{OWN_BYTES, Round, Search, Step};
use super::{Fetch, Region};
use crate::{MAX_KEY_BYTES, Table, Tenant, TenantId};

/// The most keys that a lookup takes.
const KEYS: usize = 64;

/// The most fetches in one round.
pub const MOST_FETCHES: usize = 1 + 2 * KEYS;

/// The size of a lookup's landing buffer, which is aligned to 8.
pub const LANDING_BYTES: usize = 128 << 10;

/// A key that is disturbed this often is left to its owner.
const MOST_SETBACKS: u8 = 4;

/// The tag of the board's fetches. A search's is its number.
const BOARD: u32 = u32::MAX;

/// The landing buffer has the board as it was before and after, each search's own part, and records.
const BOARD_BYTES: usize = HEAD_BYTES + KEYS * NOTICE_BYTES;
const BEFORE: usize = 0;
const AFTER: usize = BOARD_BYTES;
const SEARCHES: usize = 2 * BOARD_BYTES;
const RECORDS: usize = SEARCHES + KEYS * OWN_BYTES;

/// What a peer knows without the owner's memory.
pub struct Terms<F> {
    /// The view in which the owner has the keys' slots.
    pub view: u32,
    /// The owner's lease clock shows no more than this, now that the last round has ended.
    pub owner_us: u64,
    /// Reads the peer's own time, in milliseconds since the Unix epoch.
    pub now_ms: F,
}

/// What a lookup has to say of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding<'a> {
    /// Its value, or that it has none.
    Sure(Option<&'a [u8]>),
    /// The same, not to be shown before the owner has [released](Lookup::released_epoch) this epoch.
    Early(Option<&'a [u8]>, u64),
    /// The owner must be asked.
    Unsure,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    New,
    Opening,
    Searching,
    Closing,
}

/// Keys, each with a label of the caller's, and how far they have come. It can be used again.
pub struct Lookup<L> {
    stage: Stage,
    has_board_failed: bool,
    /// Each with its label, and its tenant's place in `tenants`.
    searches: Vec<(Search, L, u8)>,
    tenants: Vec<TenantId>,
    keys: Vec<u8>,
    free: usize,
}

impl<L> Default for Lookup<L> {
    fn default() -> Self {
        let (stage, searches, tenants, keys) = Default::default();
        Self { stage, has_board_failed: false, searches, tenants, keys, free: 0 }
    }
}

impl<L: Copy> Lookup<L> {
    /// Whether it takes no more keys.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.searches.len() == KEYS
    }

    /// Whether it has no key.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.searches.is_empty()
    }

    /// Adds a key before the first round, unless only the owner can look for it. `tenant` is the
    /// peer's own handle: the members of a cluster hash alike.
    #[inline(always)]
    pub fn add(&mut self, tenant: &Tenant, (table, key): (Table, &[u8]), label: L) -> bool {
        assert!(self.stage == Stage::New && !self.is_full());
        if key.len() > MAX_KEY_BYTES || notice_offset(tenant.id()).is_none() {
            return false;
        }
        if self.tenants.last() != Some(&tenant.id()) {
            self.tenants.push(tenant.id());
        }
        let place = (self.keys.len() as u32, key.len() as u32);
        self.keys.extend_from_slice(key);
        let search = Search::new(tenant.id(), table, tenant.space.key(table, key).hash, place);
        self.searches.push((search, label, self.tenants.len() as u8 - 1));
        true
    }

    /// Call it first, and again whenever all that it has asked for has landed or failed. When it adds
    /// nothing to `fetches`, which is empty, it is time to [`conclude`](Self::conclude).
    #[inline]
    pub fn advance(&mut self, landed: &[u8], fetches: &mut Vec<Fetch>) {
        match self.stage {
            Stage::New => {
                self.fetch_board(BEFORE, fetches);
                (self.stage, self.free) = (Stage::Opening, RECORDS);
                return;
            }
            Stage::Opening => self.begin_searches(landed, fetches),
            Stage::Searching => {
                let mut round = Round { landed, keys: &self.keys, fetches, free: self.free };
                self.searches.iter_mut().for_each(|(search, ..)| search.advance(&mut round));
                self.free = round.free;
            }
            Stage::Closing => return,
        }
        self.stage = if fetches.is_empty() { Stage::Closing } else { Stage::Searching };
        if self.stage == Stage::Closing {
            let found = self.searches.iter().filter(|(search, ..)| search.step == Step::Found);
            found.for_each(|(search, ..)| search.fetch_entry_again(fetches));
            self.fetch_board(AFTER, fetches);
        }
    }

    /// Notes that the fetch with this tag has not landed.
    #[cold]
    pub fn fail(&mut self, tag: u32) {
        match self.searches.get_mut(tag as usize) {
            Some((search, ..)) => search.step = Step::Beyond,
            None => self.has_board_failed = true,
        }
    }

    /// The owner's last released epoch, when it is time to conclude. A lookup with no key finds it too.
    pub fn released_epoch(&self, landed: &[u8]) -> u64 {
        if self.has_board_failed { 0 } else { Head::read(&landed[AFTER..]).released_epoch }
    }

    /// Tells `each` the labels and the findings. The keys that are worth another attempt stay.
    #[inline]
    pub fn conclude(
        &mut self,
        landed: &[u8],
        Terms { view, owner_us, now_ms }: Terms<impl Fn() -> u64>,
        mut each: impl FnMut(L, Finding),
    ) {
        assert!(self.stage == Stage::Closing);
        let [before, after] = [BEFORE, AFTER].map(|at| Head::read(&landed[at..]));
        let is_owner =
            [before.view, after.view] == [view.into(); 2] && owner_us < after.lease_end_us;
        if self.has_board_failed || !is_owner {
            return self.give_up(|label| each(label, Finding::Unsure));
        }
        let mut steady = [None; KEYS];
        for (number, place) in steady[..self.tenants.len()].iter_mut().enumerate() {
            let [was, is] =
                [BEFORE, AFTER].map(|at| Posted::read(&landed[notice_at(at, number)..]));
            *place = (was == is && before.reuses == after.reuses).then_some(is.cleared_epoch);
        }
        let shown = |value, epoch| match epoch <= after.released_epoch {
            true => Finding::Sure(value),
            false => Finding::Early(value, epoch),
        };
        self.searches.retain_mut(|(search, label, tenant)| {
            let finding = match (search.step, steady[usize::from(*tenant)]) {
                (Step::Found, Some(_)) => search.confirmed_record(landed).map(|record| {
                    let epoch = record.version().epoch();
                    // That it has expired is for the owner to see, which must then never forget it.
                    match record.is_present(|| now_ms().max(after.time_ms)) {
                        true => shown(Some(record.value()), epoch),
                        false if record.is_tombstone() => shown(None, epoch),
                        false => Finding::Unsure,
                    }
                }),
                (Step::Missing, Some(cleared_epoch)) => Some(shown(None, cleared_epoch)),
                (Step::Beyond, Some(_)) => Some(Finding::Unsure),
                (Step::Crowded, Some(_)) => return true,
                _ => None,
            };
            search.setbacks += 1;
            let finding = finding.or((search.setbacks == MOST_SETBACKS).then_some(Finding::Unsure));
            finding.map(|finding| each(*label, finding)).is_none()
        });
        self.stage = Stage::New;
        if self.is_empty() {
            self.give_up(drop);
        }
    }

    /// Drops all its keys, at any stage, and tells `each` their labels.
    pub fn give_up(&mut self, each: impl FnMut(L)) {
        self.searches.drain(..).map(|(_, label, _)| label).for_each(each);
        self.tenants.clear();
        self.keys.clear();
        self.keys.shrink_to(MAX_KEY_BYTES);
        (self.stage, self.has_board_failed) = (Stage::New, false);
    }

    fn begin_searches(&mut self, landed: &[u8], fetches: &mut Vec<Fetch>) {
        for (number, (search, _, tenant)) in self.searches.iter_mut().enumerate() {
            let posted = Posted::read(&landed[notice_at(BEFORE, usize::from(*tenant))..]);
            match posted.is_open() && !self.has_board_failed {
                true => search.begin(posted.root, (number, SEARCHES + number * OWN_BYTES), fetches),
                false => search.step = Step::Beyond,
            }
        }
    }

    fn fetch_board(&self, start: usize, fetches: &mut Vec<Fetch>) {
        let region = Region::Board as u8;
        let fetch = |offset, len, into| Fetch { region, offset, len, into, tag: BOARD };
        fetches.push(fetch(0, HEAD_BYTES as u32, start as u32));
        for (number, tenant) in self.tenants.iter().enumerate() {
            let offset = notice_offset(*tenant).expect("it was checked when it was added");
            fetches.push(fetch(offset, NOTICE_BYTES as u32, notice_at(start, number) as u32));
        }
    }
}

#[inline(always)]
fn notice_at(board: usize, number: usize) -> usize {
    board + HEAD_BYTES + number * NOTICE_BYTES
}
