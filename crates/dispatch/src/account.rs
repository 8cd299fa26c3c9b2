//! What a worker needs to know of a tenant.

use std::time::Duration;

/// Which of a connection's buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Buffer {
    /// Frames that are coming in, or are not answered yet.
    Requests,
    /// Replies that have not been sent.
    Replies,
}

/// Whose time a task uses, and whose memory a connection's buffers do.
pub trait Account: Send + Sync + 'static {
    /// It differs from that of every other, and names its home worker.
    fn id(&self) -> u32;

    /// Its share of a busy worker, against the weights of the others. At least 1.
    fn weight(&self) -> u32;

    /// Whether it gets only a tenth of that share for now.
    fn is_penalized(&self) -> bool;

    /// Notes that a worker has spent `time` on it.
    fn charge(&self, time: Duration);

    /// Notes that its buffers of one kind have grown, or shrunk.
    fn add_buffered(&self, buffer: Buffer, bytes: i64);

    /// Whether they may grow by `bytes` more.
    fn has_room(&self, buffer: Buffer, bytes: usize) -> bool;

    /// Whether a request that has outgrown its room may grow by `bytes` past the limit. Only one at a time
    /// may, so that requests which have each taken a part of the room do not all wait for the rest.
    fn try_overdraw(&self, bytes: usize, is_overdrawing: bool) -> bool;

    /// Notes that that request has ended.
    fn end_overdraft(&self);

    /// Notes that the descriptor of a connection that it has signed in on is closed.
    fn end_connection(&self);

    /// Whether all accounts together have far more unsent replies than they should.
    fn are_replies_overrun(&self) -> bool;
}
