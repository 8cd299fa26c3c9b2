//! The part of a connection that all threads share: its socket, its unsent replies and its bounds.
//!
//! A client that does not read first fills the outbox, then its tasks stall, and then its frames
//! are no longer read. So it holds a bounded amount of memory, which counts against its account.

mod channel;
mod closing;
mod outbox;

use std::collections::VecDeque;
use std::io::{ErrorKind, Write};
use std::mem;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use slab::Slab;
use tenon_protocol::Error;
use tenon_protocol::datagram::ServerEnd;

use crate::claim::Claims;
use crate::order::Order;
use crate::socket::Socket;
use crate::station::{Letter, Station};
use crate::{Account, Buffer, Next, Path, Service, Task, Wire};

/// With this much unsent, tasks stall and nothing more is read.
const OUTBOX_BYTES: usize = 1 << 20;

/// Many clients of a stream write a whole pipeline before they read. So while its replies are backed
/// up, this much of its requests is read.
const READ_AHEAD_BYTES: usize = 128 << 20;

/// An account is told of a connection's buffers in steps of this size. Less than one is always
/// allowed, so small requests pass whatever others hold.
pub const STEP_BYTES: usize = 16 << 10;

pub struct Connection<S: Service> {
    pub socket: Socket,
    pub wire: Wire,
    flow: Mutex<Flow<S>>,
}

struct Flow<S: Service> {
    outbox: VecDeque<Vec<u8>>,
    /// How much of the outbox's first buffer has been sent, and how much is left in all.
    sent_bytes: usize,
    unsent_bytes: usize,
    /// Whether the socket has taken anything since this was last asked.
    has_sent: bool,
    channel: Option<Box<ServerEnd<Path>>>,
    stalled: Vec<Task<S>>,
    /// Only a stream uses it.
    order: Order<S>,
    /// Those of its tasks that sleep, until the client is known to be leaving.
    sleepers: Option<Slab<Waker>>,
    claims: Claims,
    account: Arc<S::Account>,
    has_signed_in: bool,
    /// What the account has been told of the requests and of the replies.
    told_bytes: [usize; 2],
    phase: Phase,
    /// Why it is draining, to be sent after all else.
    reason: Option<Error>,
    /// Whether its frames' client may be told that what is unanswered has not run, since the server
    /// stops; and until when that is still to be done. After that time, workers drop what has run.
    is_handing_back: bool,
    hands_back_by: Option<Instant>,
    /// The worker that reads the connection, and its number there.
    reader: Option<(Arc<Station<S>>, usize)>,
    /// Whether that worker wants a letter when a claim ends.
    is_watched: bool,
}

impl<S: Service> Flow<S> {
    fn is_backed_up(&self) -> bool {
        self.reply_bytes() >= OUTBOX_BYTES
    }

    fn reply_bytes(&self) -> usize {
        let kept_bytes = self.channel.as_ref().map_or(0, |channel| channel.kept_bytes());
        self.unsent_bytes + self.claims.held_bytes + self.order.unreleased_bytes + kept_bytes
    }

    /// What to do about more requests while the connection is open.
    fn appetite(&self, wire: Wire) -> Duty {
        let has_enough = match wire {
            Wire::Stream if self.unsent_bytes > 0 => self.claims.frame_bytes >= READ_AHEAD_BYTES,
            _ => self.is_backed_up() || self.claims.has_enough_frames(),
        };
        match has_enough {
            true => Duty::Pause,
            false if self.account.has_room(Buffer::Requests, 0) => Duty::Read,
            false if self.claims.frame_bytes < STEP_BYTES => Duty::ReadLittle,
            false => Duty::Retry,
        }
    }

    fn tell_account(&mut self) {
        self.tell([self.claims.frame_bytes, self.reply_bytes()]);
    }

    fn tell(&mut self, bytes: [usize; 2]) {
        for (buffer, bytes) in [Buffer::Requests, Buffer::Replies].into_iter().zip(bytes) {
            let bytes = bytes / STEP_BYTES * STEP_BYTES;
            let told = mem::replace(&mut self.told_bytes[buffer as usize], bytes);
            if told != bytes {
                self.account.add_buffered(buffer, bytes as i64 - told as i64);
            }
        }
    }
}

impl<S: Service> Drop for Flow<S> {
    fn drop(&mut self) {
        self.tell([0; 2]);
        if self.has_signed_in {
            self.account.end_connection();
        }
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
    /// The same, but its account has too many frames, so not much.
    ReadLittle,
    /// Ask again soon: its account has too many frames.
    Retry,
    /// Nothing, until an event or a letter.
    Pause,
    Close,
}

impl<S: Service> Connection<S> {
    pub fn new(socket: Socket, wire: Wire, account: Arc<S::Account>) -> Arc<Self> {
        let flow = Flow {
            outbox: VecDeque::new(),
            sent_bytes: 0,
            unsent_bytes: 0,
            has_sent: false,
            channel: None,
            stalled: Vec::new(),
            order: Order::new(),
            sleepers: Some(Slab::new()),
            claims: Claims::default(),
            account,
            has_signed_in: false,
            told_bytes: [0; 2],
            phase: Phase::Open,
            reason: None,
            is_handing_back: false,
            hands_back_by: None,
            reader: None,
            is_watched: false,
        };
        Arc::new(Self { socket, wire, flow: Mutex::new(flow) })
    }

    pub fn set_reader(&self, station: &Arc<Station<S>>, number: usize) {
        self.flow.lock().reader = Some((station.clone(), number));
    }

    pub fn set_account(&self, account: Arc<S::Account>) {
        let mut flow = self.flow.lock();
        flow.tell([0; 2]);
        (flow.account, flow.has_signed_in) = (account, true);
        flow.tell_account();
    }

    /// Sends what it can of the outbox, moves tasks that may go on to `resumed`, and says what next.
    pub fn attend(&self, resumed: &mut Vec<Task<S>>) -> Duty {
        let mut flow = self.flow.lock();
        if flow.phase == Phase::Draining {
            self.with_channel(&mut flow, &mut Default::default(), ServerEnd::retreat);
        }
        self.add_last_word(&mut flow);
        self.send_outbox(&mut flow);
        let is_flushed =
            !matches!((&self.socket).flush(), Err(cause) if cause.kind() == ErrorKind::WouldBlock);
        flow.tell_account();
        if !flow.is_backed_up() {
            resumed.append(&mut flow.stalled);
        }
        let duty = match flow.phase {
            Phase::Open => flow.appetite(self.wire),
            Phase::Draining if !flow.claims.is_empty() || flow.unsent_bytes > 0 || !is_flushed => {
                Duty::Pause
            }
            Phase::Draining | Phase::Broken => Duty::Close,
        };
        flow.is_watched = duty == Duty::Pause || !flow.stalled.is_empty();
        duty
    }

    /// Gives the task back if it should run, with whether the account has room for more replies.
    /// Otherwise it is kept for later, or its client is gone.
    pub fn admit(&self, task: Task<S>) -> Option<(Task<S>, bool)> {
        let mut flow = self.flow.lock();
        if flow.phase == Phase::Broken && task.next != Next::Finish {
            drop(flow);
            return None;
        }
        if matches!(task.next, Next::Continue | Next::Resume | Next::Aside) && flow.is_backed_up() {
            flow.stalled.push(task);
            flow.is_watched = true;
            return None;
        }
        Some((task, flow.account.has_room(Buffer::Replies, 0)))
    }

    /// Gives a new task back, unless it must wait for an earlier one.
    pub fn line_up(&self, task: Task<S>) -> Option<Task<S>> {
        match self.wire {
            Wire::Frames => Some(task),
            Wire::Stream => self.flow.lock().order.line_up(task),
        }
    }

    pub fn has_read_far_ahead(&self) -> bool {
        self.wire == Wire::Stream && self.flow.lock().claims.frame_bytes >= READ_AHEAD_BYTES
    }

    /// Whether it has had replies to send since this was last asked, and its client has taken none.
    /// `service` is shown each task that waits for the client.
    pub fn is_stuck(&self, service: &S) -> bool {
        let mut flow = self.flow.lock();
        let is_stuck = !mem::take(&mut flow.has_sent) && flow.unsent_bytes > 0;
        flow.stalled.iter_mut().for_each(|task| service.release(&mut task.work, is_stuck));
        is_stuck
    }

    pub fn is_broken(&self) -> bool {
        self.flow.lock().phase == Phase::Broken
    }

    pub fn add_claim<T>(&self, count: impl FnOnce(&mut Claims) -> T) -> T {
        let mut flow = self.flow.lock();
        let result = count(&mut flow.claims);
        flow.tell_account();
        result
    }

    pub fn end_claim(&self, count: impl FnOnce(&mut Claims)) {
        let mut flow = self.flow.lock();
        count(&mut flow.claims);
        flow.tell_account();
        if flow.is_watched {
            Self::notify(flow);
        }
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
