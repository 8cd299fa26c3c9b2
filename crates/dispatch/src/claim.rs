//! A connection's unanswered work, counted against its bounds.

use std::sync::Arc;

use crate::Service;
use crate::connection::Connection;

/// Nothing more is read while this many frames are unanswered, or a few that are this large.
const MOST_FRAMES: usize = 1024;
const FEW_FRAMES: usize = 4;
const FRAME_BYTES: usize = 2 << 20;

/// What a frame costs besides its bytes.
const TASK_BYTES: usize = 256;

/// How many tasks may be split off a connection's frames at a time, and the memory that they may
/// have then.
const MOST_SPAWNED: usize = 1024;
const SPAWNED_BYTES: usize = 4 << 20;

/// All claims on one connection.
#[derive(Default)]
pub struct Claims {
    frames: usize,
    pub frame_bytes: usize,
    spawned: usize,
    spawned_bytes: usize,
    sleepers: usize,
    /// Replies that wait to be durable.
    pub held_bytes: usize,
}

impl Claims {
    pub fn is_empty(&self) -> bool {
        self.frames + self.spawned + self.sleepers + self.held_bytes == 0
    }

    pub fn has_enough_frames(&self) -> bool {
        self.frames >= MOST_FRAMES || (self.frames >= FEW_FRAMES && self.frame_bytes >= FRAME_BYTES)
    }

    /// `sign` is 1 or -1.
    fn count(&mut self, subject: Subject, sign: isize) {
        let add = |count: &mut usize, amount: usize| {
            *count = count.wrapping_add_signed(sign * amount as isize)
        };
        match subject {
            Subject::Frame(bytes) => {
                add(&mut self.frames, 1);
                add(&mut self.frame_bytes, bytes + TASK_BYTES);
            }
            Subject::Spawned(bytes) => {
                add(&mut self.spawned, 1);
                add(&mut self.spawned_bytes, bytes);
            }
            Subject::Sleeper => add(&mut self.sleepers, 1),
            Subject::Held(bytes) => add(&mut self.held_bytes, bytes),
        }
    }
}

/// Unanswered work of a connection. It counts against the connection's bounds, and keeps a
/// half-closed connection open, until it is dropped.
pub struct Claim<S: Service> {
    pub(crate) connection: Arc<Connection<S>>,
    subject: Subject,
}

#[derive(Clone, Copy)]
enum Subject {
    /// A frame of this many bytes.
    Frame(usize),
    /// A task that was split off one, with this much memory.
    Spawned(usize),
    /// The same, once it has slept.
    Sleeper,
    /// This many bytes of replies.
    Held(usize),
}

impl<S: Service> Claim<S> {
    /// Sends, from any thread, the replies that `encode` appends.
    pub fn answer(&self, encode: impl FnOnce(&mut Vec<u8>)) {
        self.connection.answer(encode);
    }

    /// Whether an answer can no longer be sent.
    pub fn is_abandoned(&self) -> bool {
        self.connection.is_broken()
    }

    /// Another claim for the same frame, to answer it later.
    #[must_use]
    pub(crate) fn defer(&self) -> Self {
        Self::for_frame(&self.connection, 0)
    }

    pub(crate) fn for_frame(connection: &Arc<Connection<S>>, bytes: usize) -> Self {
        Self::new(connection, Subject::Frame(bytes))
    }

    pub(crate) fn for_held(&self, bytes: usize) -> Self {
        Self::new(&self.connection, Subject::Held(bytes))
    }

    pub(crate) fn for_sleeper(&self) -> Self {
        Self::new(&self.connection, Subject::Sleeper)
    }

    /// A task that was split off a frame makes room for another.
    pub(crate) fn fall_asleep(&mut self) {
        if let Subject::Spawned(_) = self.subject {
            *self = self.for_sleeper();
        }
    }

    pub(crate) fn for_spawned(&self, bytes: usize) -> Option<Self> {
        let subject = Subject::Spawned(bytes);
        let has_room = self.connection.add_claim(|claims| {
            let has_room = claims.spawned < MOST_SPAWNED && claims.spawned_bytes < SPAWNED_BYTES;
            claims.count(subject, has_room.into());
            has_room
        });
        has_room.then(|| Self { connection: self.connection.clone(), subject })
    }

    fn new(connection: &Arc<Connection<S>>, subject: Subject) -> Self {
        connection.add_claim(|claims| claims.count(subject, 1));
        Self { connection: connection.clone(), subject }
    }
}

impl<S: Service> Drop for Claim<S> {
    fn drop(&mut self) {
        self.connection.end_claim(|claims| claims.count(self.subject, -1));
    }
}
