//! The part of a connection that all threads share: its socket, its unsent replies and its bounds.
//!
//! A client that does not read first fills the outbox, then its tasks stall, and then its frames
//! are no longer read. So it holds a bounded amount of memory, and no record.

use std::collections::VecDeque;
use std::io::{ErrorKind, Write};
use std::mem;
use std::net::TcpStream;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tenon_protocol::frame::{self, Kind, View};
use tenon_protocol::{Error, RequestId, reply};

use crate::station::{Letter, Station};
use crate::{Next, Service, Task};

/// With this much unsent, tasks stall and nothing more is read.
const OUTBOX_BYTES: usize = 1 << 20;

/// Commands, and requests that others wait for, are answered all the same. With this much unsent,
/// the connection is closed.
const MOST_UNSENT_BYTES: usize = 256 << 20;

/// Nothing more is read while this many frames are unanswered, or a few that are this large.
const MOST_FRAMES: usize = 1024;
const FEW_FRAMES: usize = 4;
const FRAME_BYTES: usize = 2 << 20;

/// How many tasks may be split off a connection's frames at a time, and the memory that they may
/// have then.
const MOST_SPAWNED: usize = 1024;
const SPAWNED_BYTES: usize = 4 << 20;

/// Unsent bytes up to this many are copied together, so that they leave in one write.
const JOINED_BYTES: usize = 64 << 10;

pub struct Connection<S: Service> {
    pub stream: TcpStream,
    flow: Mutex<Flow<S>>,
}

struct Flow<S: Service> {
    outbox: VecDeque<Vec<u8>>,
    /// How much of the outbox's first buffer has been sent, and how much is left in all.
    sent_bytes: usize,
    unsent_bytes: usize,
    stalled: Vec<Task<S>>,
    frames: usize,
    frame_bytes: usize,
    spawned: usize,
    spawned_bytes: usize,
    /// Replies that wait to be durable.
    held_bytes: usize,
    phase: Phase,
    /// The worker that reads the connection, and its number there.
    reader: Option<(Arc<Station<S>>, usize)>,
    /// Whether that worker wants a letter when a claim ends.
    is_watched: bool,
}

impl<S: Service> Flow<S> {
    fn is_backed_up(&self) -> bool {
        self.unsent_bytes + self.held_bytes >= OUTBOX_BYTES
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Open,
    /// No more frames will be read. It closes when all are answered.
    Draining,
    /// Nothing more can be sent.
    Broken,
}

/// What the reading worker should do with a connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Duty {
    Read,
    /// Nothing, until an event or a letter.
    Pause,
    Close,
}

impl<S: Service> Connection<S> {
    pub fn new(stream: TcpStream) -> Arc<Self> {
        let flow = Flow {
            outbox: VecDeque::new(),
            sent_bytes: 0,
            unsent_bytes: 0,
            stalled: Vec::new(),
            frames: 0,
            frame_bytes: 0,
            spawned: 0,
            spawned_bytes: 0,
            held_bytes: 0,
            phase: Phase::Open,
            reader: None,
            is_watched: false,
        };
        Arc::new(Self { stream, flow: Mutex::new(flow) })
    }

    pub fn set_reader(&self, station: &Arc<Station<S>>, number: usize) {
        self.flow.lock().reader = Some((station.clone(), number));
    }

    /// Sends what it can of the outbox, moves tasks that may go on to `resumed`, and says what next.
    pub fn attend(&self, resumed: &mut Vec<Task<S>>) -> Duty {
        let mut flow = self.flow.lock();
        while let Some(first) = flow.outbox.pop_front() {
            let start = flow.sent_bytes;
            let written = self.write(&first[start..], &mut flow);
            flow.unsent_bytes -= written;
            flow.sent_bytes = (start + written) % first.len();
            if start + written < first.len() {
                flow.outbox.push_front(first);
                break;
            }
        }
        let is_backed_up = flow.is_backed_up();
        if !is_backed_up {
            resumed.append(&mut flow.stalled);
        }
        let is_busy = flow.frames >= MOST_FRAMES
            || (flow.frames >= FEW_FRAMES && flow.frame_bytes >= FRAME_BYTES);
        let duty = match flow.phase {
            Phase::Open if !is_backed_up && !is_busy => Duty::Read,
            Phase::Broken => Duty::Close,
            Phase::Draining
                if flow.frames + flow.spawned + flow.held_bytes + flow.unsent_bytes == 0 =>
            {
                Duty::Close
            }
            Phase::Open | Phase::Draining => Duty::Pause,
        };
        flow.is_watched = duty == Duty::Pause;
        duty
    }

    /// Gives the task back if it should run. Otherwise it is kept for later, or its client is gone.
    pub fn admit(&self, task: Task<S>) -> Option<Task<S>> {
        let mut flow = self.flow.lock();
        if flow.phase == Phase::Broken {
            drop(flow);
            return None;
        }
        if matches!(task.next, Next::Continue | Next::Resume) && flow.is_backed_up() {
            flow.stalled.push(task);
            flow.is_watched = true;
            return None;
        }
        Some(task)
    }

    /// Sends whole frames now or later, and leaves `frames` empty.
    pub fn send(&self, frames: &mut Vec<u8>) {
        let mut flow = self.flow.lock();
        if flow.unsent_bytes >= MOST_UNSENT_BYTES {
            flow.phase = Phase::Broken;
        }
        let was_empty = flow.outbox.is_empty();
        let written = if was_empty { self.write(frames, &mut flow) } else { 0 };
        let rest = &frames[written..];
        if flow.phase == Phase::Broken {
            Self::notify(flow);
        } else if !rest.is_empty() {
            flow.unsent_bytes += rest.len();
            match flow.outbox.back_mut() {
                Some(last) if last.len() + rest.len() <= JOINED_BYTES => {
                    last.extend_from_slice(rest)
                }
                _ if rest.len() <= frames.capacity() / 4 => flow.outbox.push_back(rest.into()),
                _ => {
                    flow.sent_bytes += written;
                    flow.outbox.push_back(mem::take(frames));
                }
            }
        }
        frames.clear();
    }

    /// Reads no more. With a `reason`, the client is told it.
    pub fn drain(&self, reason: Option<&Error>) {
        if let Some(reason) = reason {
            tracing::debug!(%reason, "closing a connection");
            self.answer(|replies| reply::encode_error(replies, RequestId::CONNECTION, reason));
        }
        let mut flow = self.flow.lock();
        if flow.phase == Phase::Open {
            flow.phase = Phase::Draining;
            Self::notify(flow);
        }
    }

    /// Drops all that waits to be sent or run. The socket closes with the last claim.
    pub fn close(&self) {
        let mut flow = self.flow.lock();
        (flow.phase, flow.reader) = (Phase::Broken, None);
        (flow.outbox, flow.sent_bytes, flow.unsent_bytes) = (VecDeque::new(), 0, 0);
        let stalled = mem::take(&mut flow.stalled);
        drop(flow);
        drop(stalled);
    }

    pub fn claim_frame(self: &Arc<Self>, bytes: usize) -> Claim<S> {
        let mut flow = self.flow.lock();
        flow.frames += 1;
        flow.frame_bytes += bytes;
        Claim { connection: self.clone(), subject: Subject::Frame(bytes) }
    }

    fn answer(&self, encode: impl FnOnce(&mut Vec<u8>)) {
        let mut out = Vec::new();
        let open = frame::begin(&mut out, Kind::Replies, View::SINGLE);
        encode(&mut out);
        open.finish(&mut out);
        self.send(&mut out);
    }

    /// Writes until the socket is full, which arms the event that says when it no longer is.
    fn write(&self, bytes: &[u8], flow: &mut Flow<S>) -> usize {
        let mut written = 0;
        while written < bytes.len() && flow.phase != Phase::Broken {
            match (&self.stream).write(&bytes[written..]) {
                Ok(count) => written += count,
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => break,
                Err(_) => flow.phase = Phase::Broken,
            }
        }
        written
    }

    fn notify(mut flow: MutexGuard<Flow<S>>) {
        flow.is_watched = false;
        let reader = flow.reader.clone();
        drop(flow);
        if let Some((station, number)) = reader {
            station.post(Letter::Attend(number));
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
    /// This many bytes of replies.
    Held(usize),
}

impl<S: Service> Claim<S> {
    /// Sends, from any thread, the replies that `encode` appends.
    pub fn answer(&self, encode: impl FnOnce(&mut Vec<u8>)) {
        self.connection.answer(encode);
    }

    /// Another claim for the same frame, to answer it later from another thread.
    #[must_use]
    pub fn defer(&self) -> Self {
        self.connection.claim_frame(if let Subject::Frame(bytes) = self.subject {
            bytes
        } else {
            0
        })
    }

    pub(crate) fn for_held(&self, bytes: usize) -> Self {
        self.connection.flow.lock().held_bytes += bytes;
        Self { connection: self.connection.clone(), subject: Subject::Held(bytes) }
    }

    pub(crate) fn for_spawned(&self, bytes: usize) -> Option<Self> {
        let mut flow = self.connection.flow.lock();
        (flow.spawned < MOST_SPAWNED && flow.spawned_bytes < SPAWNED_BYTES).then(|| {
            (flow.spawned, flow.spawned_bytes) = (flow.spawned + 1, flow.spawned_bytes + bytes);
            Self { connection: self.connection.clone(), subject: Subject::Spawned(bytes) }
        })
    }
}

impl<S: Service> Drop for Claim<S> {
    fn drop(&mut self) {
        let mut flow = self.connection.flow.lock();
        match self.subject {
            Subject::Frame(bytes) => {
                (flow.frames, flow.frame_bytes) = (flow.frames - 1, flow.frame_bytes - bytes)
            }
            Subject::Spawned(bytes) => {
                (flow.spawned, flow.spawned_bytes) = (flow.spawned - 1, flow.spawned_bytes - bytes)
            }
            Subject::Held(bytes) => flow.held_bytes -= bytes,
        }
        if flow.is_watched {
            Connection::notify(flow);
        }
    }
}
