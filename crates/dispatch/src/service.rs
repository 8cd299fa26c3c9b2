//! What a worker asks of the server that it runs.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use tenon_protocol::frame::{self, Header, Kind};
use tenon_protocol::{Error, RequestId};

use crate::connection::Connection;
use crate::fair_queue::Line;
use crate::held::Withheld;
use crate::{Account, Claim, Lookout, channels};

/// A slice ends when it has made this many bytes of replies, so that they are sent as it goes, and
/// while they are still in the core's cache.
pub(crate) const SLICE_REPLY_BYTES: usize = 128 << 10;

/// What the connections of a listener speak.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wire {
    /// Tenon's frames. Their tasks run side by side, and their replies leave in any order.
    Frames,
    /// Bytes that only the service understands. Its tasks run one after another, in the order in which
    /// they were queued, and their replies leave in that order.
    Stream,
}

/// Gives frames their meaning. Its methods run on workers, and must not block.
pub trait Service: Send + Sync + Sized + 'static {
    /// Who pays for a task or a connection.
    type Account: Account;
    /// A connection's state, which one worker at a time sees.
    type Peer: Default + Send;
    /// Something to run in slices, on any worker.
    type Work: Send;
    /// A worker's own state.
    type Local;

    /// Makes the state of worker number `worker`, on its thread. Waking `reviewer` has the worker
    /// [`review`](Self::review) its connections now.
    fn local(&self, worker: usize, reviewer: Waker, lookout: Rc<Lookout>) -> Self::Local;

    /// The account of connections that have not [signed in](Intake::sign_in).
    fn stranger(&self) -> &Arc<Self::Account>;

    /// How many of those there may be now. The oldest makes way for a new one.
    fn room_for_strangers(&self) -> usize;

    /// An error closes the connection. It is asked once a second.
    fn review(&self, peer: &Self::Peer) -> Result<(), Error>;

    /// The largest body that the peer's next frame may have.
    fn frame_limit_bytes(&self, peer: &Self::Peer) -> usize;

    /// Takes a connection's frames, in order, and the batches and pipelines of its datagrams. An error closes the connection.
    fn receive(
        &self,
        peer: &mut Self::Peer,
        frame: (Header, Vec<u8>),
        intake: &mut Intake<Self>,
    ) -> Result<(), Error>;

    /// The same for the next bytes of a [`Wire::Stream`]. Returns the memory that it holds, or has been
    /// told that it will need, for requests that are not whole yet.
    fn receive_bytes(
        &self,
        peer: &mut Self::Peer,
        bytes: &[u8],
        intake: &mut Intake<Self>,
    ) -> Result<usize, Error>;

    /// Appends the last bytes of a stream that is closed for `reason`.
    fn end_stream(reason: &Error, has_signed_in: bool, out: &mut Vec<u8>);

    /// Whether `work`, which needs [`Next::Continue`], may run now. If not, it is asked again soon.
    fn may_begin(&self, work: &Self::Work, account: &Self::Account) -> bool;

    /// Is shown, once a second, work that waits for its client to read, and should let go of what
    /// others need. If the client `is_stuck`, that is all that it has.
    fn release(&self, work: &mut Self::Work, is_stuck: bool);

    /// Runs one slice of `work`. An error closes the connection.
    fn run(
        &self,
        local: &mut Self::Local,
        work: &mut Self::Work,
        slice: &mut Slice<Self>,
    ) -> Result<Next, Error>;

    /// The last epoch whose [held](Slice::hold) replies may be sent.
    fn released_epoch(&self) -> u64;

    /// Asks for `epoch` to be released. `waker` is woken whenever any is. An error means never.
    fn poll_released(&self, epoch: u64, waker: &Waker) -> Poll<Result<(), Error>>;

    /// Does a little housekeeping, and returns whether there is more. It is asked about once a
    /// second, and then between rounds of tasks until it is done; less often while there are many.
    fn tidy(&self, local: &mut Self::Local) -> bool;
}

/// What a task needs after a slice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Nothing: it is done.
    Done,
    /// Another slice, once its client has read enough of its replies.
    Continue,
    /// The same for a long request, which takes turns with its account's new ones.
    Resume,
    /// The same for one that would not yield, which gets a small part of its account's weight.
    Aside,
    /// Another slice whatever its client does, since others may be waiting for it.
    Insist,
    /// The same, but only after [`Slice::waker`] has been woken.
    Wait,
    /// Like `Insist`, even if its connection has closed.
    Finish,
    /// Like `Resume`, but only after the waker has been woken, after [`Slice::sleep_for`], or when its client leaves. It may
    /// take for ever, so meanwhile it is outside its connection's bounds. When the server stops, a frame's task is
    /// dropped instead and its client is told to send it again, so what it has not answered must have changed nothing.
    Sleep,
}

/// Work for a connection.
pub struct Task<S: Service> {
    pub(crate) claim: Claim<S>,
    pub(crate) account: Arc<S::Account>,
    pub(crate) work: S::Work,
    pub(crate) next: Next,
    pub(crate) line: Line,
}

/// What a service may do with a frame.
pub struct Intake<'a, S: Service> {
    /// Where encoded replies go that are to be sent at once.
    pub answers: &'a mut Vec<u8>,
    pub(crate) connection: &'a Arc<Connection<S>>,
    pub(crate) frame_bytes: usize,
    pub(crate) tasks: &'a mut Vec<Task<S>>,
    pub(crate) account: Option<Arc<S::Account>>,
    /// The request that has asked for a datagram channel.
    pub(crate) opener: Option<RequestId>,
}

impl<'a, S: Service> Intake<'a, S> {
    pub(crate) fn new(
        connection: &'a Arc<Connection<S>>,
        tasks: &'a mut Vec<Task<S>>,
        answers: &'a mut Vec<u8>,
    ) -> Self {
        Self { answers, connection, frame_bytes: 0, tasks, account: None, opener: None }
    }

    /// Hands `service` the frame that a channel's message holds.
    pub(crate) fn take_message(
        &mut self,
        (service, peer): (&S, &mut S::Peer),
        message: &[u8],
    ) -> Result<(), Error> {
        let (header, body) = frame::whole(message, &[Kind::Batch, Kind::Pipeline])?;
        self.frame_bytes = header.frame_bytes();
        service.receive(peer, (header, body.to_vec()), self)
    }

    /// Has the request `id` answered with the offer of a datagram channel, or with why there is none.
    pub fn open_channel(&mut self, id: RequestId) -> Result<(), Error> {
        if self.opener.is_some() {
            return Err(channels::already_open());
        }
        self.opener = Some(id);
        Ok(())
    }

    /// Makes the frame a task, which holds `more_bytes` besides.
    pub fn queue(&mut self, account: Arc<S::Account>, work: S::Work, more_bytes: usize) {
        let claim = Claim::for_frame(self.connection, self.frame_bytes + more_bytes);
        let task = Task { claim, account, work, next: Next::Continue, line: Line::Front };
        self.tasks.extend(self.connection.line_up(task));
    }

    /// Reads no more, and closes the connection when all that is queued has been answered.
    pub fn end(&self) {
        self.connection.drain(None);
    }

    /// The address of the client, and the one that it has connected to.
    pub fn addresses(&self) -> Option<[SocketAddr; 2]> {
        self.connection.socket.addresses()
    }

    /// Makes the connection this account's, until [`Account::end_connection`], and hands it over to that one's home worker.
    pub fn sign_in(&mut self, account: Arc<S::Account>) {
        self.account = Some(account);
    }

    /// A claim for the frame, to answer it later from another thread.
    pub fn defer(&self) -> Claim<S> {
        Claim::for_frame(self.connection, self.frame_bytes)
    }
}

/// A task's time on a worker.
pub struct Slice<'a, S: Service> {
    /// Where its encoded replies go.
    pub replies: &'a mut Vec<u8>,
    /// Wakes this task, if it returns [`Next::Wait`].
    pub waker: &'a Waker,

    /// The longest that it should sleep, if it returns [`Next::Sleep`].
    pub sleep_for: Option<Duration>,
    pub(crate) claim: &'a Claim<S>,
    pub(crate) deadline: Instant,
    pub(crate) withheld: &'a mut Withheld,
    pub(crate) spawned: &'a mut Vec<Task<S>>,
}

impl<S: Service> Slice<'_, S> {
    /// Holds the replies from offset `start` on back, until `epoch` is released. On a stream, all the
    /// slice's replies wait.
    pub fn hold(&mut self, start: usize, epoch: u64) {
        self.withheld.epoch = self.withheld.epoch.max(epoch);
        if self.claim.connection.wire == Wire::Frames {
            self.withheld.bytes.extend_from_slice(&self.replies[start..]);
            self.replies.truncate(start);
        }
    }

    /// Whether the task should return now to have its replies sent.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.replies.len() + self.withheld.bytes.len() >= SLICE_REPLY_BYTES
    }

    /// Whether the task should return now, for that reason or because its time is up.
    #[inline]
    pub fn is_spent(&self) -> bool {
        self.is_full() || Instant::now() >= self.deadline
    }

    /// Splits off a task of the same connection, or gives `None` if that has too many.
    pub fn reserve_task(&self, memory_bytes: usize, next: Next) -> Option<Claim<S>> {
        if next == Next::Sleep {
            Some(self.claim.for_sleeper())
        } else {
            self.claim.for_spawned(memory_bytes)
        }
    }

    /// Whether the client has closed its side, or the server reads no more of it and will not hand
    /// a [sleeping](Next::Sleep) task back.
    pub fn has_client_left(&self) -> bool {
        self.claim.connection.is_leaving()
    }

    /// Queues a task that [`reserve_task`](Self::reserve_task) has made room for.
    pub fn spawn(&mut self, claim: Claim<S>, account: Arc<S::Account>, work: S::Work, next: Next) {
        // If it waits, it asks again as a task of its own, to be woken as that.
        let next = if matches!(next, Next::Wait | Next::Sleep) { Next::Insist } else { next };
        self.spawned.push(Task { claim, account, work, next, line: Line::Back });
    }
}
