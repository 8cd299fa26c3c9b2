//! What a worker asks of the server that it runs.

use std::task::{Poll, Waker};
use std::time::Instant;

use tenon_protocol::Error;
use tenon_protocol::frame::Header;

use crate::Claim;
use crate::held::Withheld;

/// A slice ends when it has made this many bytes of replies, so that they are sent as it goes.
pub(crate) const SLICE_REPLY_BYTES: usize = 256 << 10;

/// Whose CPU time a task uses: a tenant's. Accounts share a worker equally.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Account(pub u32);

/// Gives frames their meaning. Its methods run on workers, and must not block.
pub trait Service: Send + Sync + Sized + 'static {
    /// A connection's state, which only the worker that reads it sees.
    type Peer: Default + Send;
    /// Something to run in slices, on any worker.
    type Work: Send;
    /// A worker's own state.
    type Local;

    /// Makes the state of worker number `worker`, on its thread.
    fn local(&self, worker: usize) -> Self::Local;

    /// The largest body that the peer's next frame may have.
    fn frame_limit_bytes(&self, peer: &Self::Peer) -> usize;

    /// Takes a connection's frames, in order. An error closes the connection.
    fn receive(
        &self,
        peer: &mut Self::Peer,
        frame: (Header, Vec<u8>),
        intake: &mut Intake<Self>,
    ) -> Result<(), Error>;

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
    /// second, and then between rounds of tasks until it is done.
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
    /// Another slice whatever its client does, since others may be waiting for it.
    Insist,
    /// The same, but only after [`Slice::waker`] has been woken.
    Wait,
}

/// Work for a connection.
pub struct Task<S: Service> {
    pub(crate) claim: Claim<S>,
    pub(crate) account: Account,
    pub(crate) work: S::Work,
    pub(crate) next: Next,
}

/// What a service may do with a frame.
pub struct Intake<'a, S: Service> {
    pub(crate) claim: Claim<S>,
    pub(crate) queued: Option<(Account, S::Work)>,
    pub(crate) home: &'a mut Option<Account>,
}

impl<S: Service> Intake<'_, S> {
    /// Makes the frame a task.
    pub fn queue(&mut self, account: Account, work: S::Work) {
        self.queued = Some((account, work));
    }

    /// Hands the connection over to this account's home worker.
    pub fn steer(&mut self, account: Account) {
        *self.home = Some(account);
    }

    /// The frame's claim, to answer it at once.
    pub fn claim(&self) -> &Claim<S> {
        &self.claim
    }
}

/// A task's time on a worker.
pub struct Slice<'a, S: Service> {
    /// Where its encoded replies go.
    pub replies: &'a mut Vec<u8>,
    /// Wakes this task, if it returns [`Next::Wait`].
    pub waker: &'a Waker,
    pub(crate) claim: &'a Claim<S>,
    pub(crate) deadline: Instant,
    pub(crate) withheld: &'a mut Withheld,
    pub(crate) spawned: &'a mut Vec<Task<S>>,
}

impl<S: Service> Slice<'_, S> {
    /// Holds the replies from offset `start` on back, until `epoch` is released.
    pub fn hold(&mut self, start: usize, epoch: u64) {
        self.withheld.bytes.extend_from_slice(&self.replies[start..]);
        self.withheld.epoch = self.withheld.epoch.max(epoch);
        self.replies.truncate(start);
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
    pub fn reserve_task(&self, memory_bytes: usize) -> Option<Claim<S>> {
        self.claim.for_spawned(memory_bytes)
    }

    /// Queues a task that [`reserve_task`](Self::reserve_task) has made room for.
    pub fn spawn(&mut self, claim: Claim<S>, account: Account, work: S::Work, insists: bool) {
        let next = if insists { Next::Insist } else { Next::Resume };
        self.spawned.push(Task { claim, account, work, next });
    }
}
