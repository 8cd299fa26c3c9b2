//! Sends a connection's replies, and keeps what its socket does not take.

use std::io::{ErrorKind, Write};
use std::mem;

use tenon_protocol::Error;
use tenon_protocol::frame::{self, Kind, View};

use super::{Connection, Flow, OUTBOX_BYTES, Phase};
use crate::{Account, Service, Task};

/// Commands, and requests that others wait for, are answered all the same. With this much unsent,
/// the connection is closed.
const MOST_UNSENT_BYTES: usize = 256 << 20;

/// Unsent bytes up to this many are copied together, so that they leave in one write.
const JOINED_BYTES: usize = 64 << 10;

impl<S: Service> Connection<S> {
    /// Sends whole frames now or later, and leaves `frames` empty.
    pub fn send(&self, frames: &mut Vec<u8>) {
        let mut flow = self.flow.lock();
        self.send_now(frames, &mut flow);
        if flow.phase == Phase::Broken {
            Self::notify(flow);
        }
    }

    /// The same for a slice's replies on a stream, behind those before them and once `epoch` is
    /// released. If the slice was its task's last, returns the next task.
    pub fn send_in_order(
        &self,
        replies: &mut Vec<u8>,
        epoch: u64,
        is_last: bool,
    ) -> Option<Task<S>> {
        let mut flow = self.flow.lock();
        if flow.order.hold(replies, epoch) {
            flow.tell_account();
            replies.clear();
        }
        self.send_now(replies, &mut flow);
        let next = is_last.then(|| flow.order.next_task()).flatten();
        // With replies unsent, more may be read.
        if flow.phase == Phase::Broken || (flow.is_watched && flow.unsent_bytes > 0) {
            Self::notify(flow);
        }
        next
    }

    /// Sends a stream's replies that waited for `epoch`.
    pub fn release(&self, epoch: u64) {
        let mut flow = self.flow.lock();
        while let Some(mut replies) = flow.order.release(epoch) {
            self.send_now(&mut replies, &mut flow);
        }
        flow.tell_account();
        if flow.phase == Phase::Broken {
            Self::notify(flow);
        }
    }

    pub(super) fn send_now(&self, frames: &mut Vec<u8>, flow: &mut Flow<S>) {
        let was_empty = flow.outbox.is_empty();
        let written = if was_empty { self.write(frames, flow) } else { 0 };
        let rest = &frames[written..];
        if flow.unsent_bytes >= MOST_UNSENT_BYTES
            || (rest.len() >= OUTBOX_BYTES && flow.account.are_replies_overrun())
        {
            flow.phase = Phase::Broken;
        }
        if flow.phase != Phase::Broken && !rest.is_empty() {
            flow.unsent_bytes += rest.len();
            flow.tell_account();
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

    /// Sends the replies that `encode` appends.
    pub fn answer(&self, encode: impl FnOnce(&mut Vec<u8>)) {
        self.send(&mut frame_of(encode));
    }

    /// Sends the replies that the service has given at once, and drains if it has failed.
    pub fn conclude(&self, mut answers: Vec<u8>, outcome: Result<(), Error>) {
        if !answers.is_empty() {
            self.answer(|out| out.append(&mut answers));
        }
        outcome.unwrap_or_else(|error| self.drain(Some(&error)));
    }

    /// Sends as much of the outbox as the socket takes.
    pub(super) fn send_outbox(&self, flow: &mut Flow<S>) {
        while let Some(first) = flow.outbox.pop_front() {
            let start = flow.sent_bytes;
            let written = self.write(&first[start..], flow);
            flow.unsent_bytes -= written;
            flow.sent_bytes = (start + written) % first.len();
            if start + written < first.len() {
                flow.outbox.push_front(first);
                break;
            }
        }
    }

    /// Writes until the socket is full, which arms the event that says when it no longer is.
    fn write(&self, bytes: &[u8], flow: &mut Flow<S>) -> usize {
        let mut written = 0;
        while written < bytes.len() && flow.phase != Phase::Broken {
            match (&self.socket).write(&bytes[written..]) {
                Ok(count) => (written, flow.has_sent) = (written + count, true),
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => break,
                Err(_) => flow.phase = Phase::Broken,
            }
        }
        written
    }
}

pub(super) fn frame_of(encode: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    let open = frame::begin(&mut out, Kind::Replies, View::ANY);
    encode(&mut out);
    open.finish(&mut out);
    out
}
