//! Replies from a neighbour's memory that wait until what they show is durable. A hot key is nearly
//! always being written, so its gets would otherwise all go to its owner.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tenon_protocol::reply;

use super::neighbour::{Get, Neighbour, Progress, Reading};

/// One batch may have this many, and they wait for this long.
const MOST_REPLIES: usize = 256;
const PATIENCE: Duration = Duration::from_millis(50);

pub struct EarlyReplies {
    replies: Vec<Early>,
    bytes: Vec<u8>,
    room_bytes: usize,
    /// When the first was found.
    since: Option<Instant>,
    /// Lookups with no key, which bring a neighbour's released epoch.
    questions: Vec<Reading>,
}

struct Early {
    get: Get,
    reply: Range<usize>,
    neighbour: Arc<Neighbour>,
    epoch: u64,
}

impl EarlyReplies {
    /// It holds no more memory than `room_bytes`.
    pub fn new(room_bytes: usize) -> Self {
        let (replies, bytes, since, questions) = Default::default();
        Self { replies, bytes, room_bytes, since, questions }
    }

    pub fn is_empty(&self) -> bool {
        self.replies.is_empty()
    }

    /// Returns false if there is no room for it.
    pub fn add(
        &mut self,
        (get, value): (Get, Option<&[u8]>),
        (neighbour, epoch): (&Arc<Neighbour>, u64),
    ) -> bool {
        let bytes = size_of::<Early>() + value.map_or(0, <[u8]>::len);
        if self.replies.len() == MOST_REPLIES || bytes > self.room_bytes {
            return false;
        }
        self.room_bytes -= bytes;
        let start = self.bytes.len();
        reply::encode_bytes(&mut self.bytes, get.id, value);
        let (reply, neighbour) = (start..self.bytes.len(), neighbour.clone());
        self.replies.push(Early { get, reply, neighbour, epoch });
        self.since.get_or_insert_with(Instant::now);
        true
    }

    /// Asks each neighbour's memory, and appends the replies that may be shown now. Returns how many.
    pub fn release(&mut self, out: &mut Vec<u8>) -> u64 {
        let Self { replies, bytes, questions, .. } = self;
        if questions.is_empty() {
            for Early { neighbour, .. } in &*replies {
                if questions.iter().all(|it| !Arc::ptr_eq(&it.neighbour, neighbour)) {
                    questions.extend(neighbour.lend());
                }
            }
        }
        let before = replies.len();
        questions.retain_mut(|question| {
            let released_epoch = match question.drive() {
                Progress::Landed(lookup, landed) => lookup.released_epoch(landed),
                Progress::InFlight => return true,
                Progress::Lost(_) => return false,
            };
            let is_due = |it: &mut Early| {
                it.epoch <= released_epoch && Arc::ptr_eq(&it.neighbour, &question.neighbour)
            };
            replies.extract_if(.., is_due).for_each(|it| out.extend_from_slice(&bytes[it.reply]));
            false
        });
        (before - replies.len()) as u64
    }

    /// The questions that are still in flight.
    pub fn questions(&self) -> &[Reading] {
        &self.questions
    }

    /// Gives up on all of them if they have waited for long enough, or `is_futile`.
    pub fn take_overdue(&mut self, is_futile: bool) -> impl Iterator<Item = Get> {
        let is_overdue = is_futile || self.since.is_some_and(|since| since.elapsed() > PATIENCE);
        let count = if is_overdue { self.replies.len() } else { 0 };
        self.replies.drain(..count).map(|early| early.get)
    }
}
