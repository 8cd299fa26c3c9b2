//! The buffer that all callers encode into, and that the writer takes whole.

use std::time::Instant;

use tenon_protocol::control::{self, Command};
use tenon_protocol::frame::{self, Kind, Open, View};
use tenon_protocol::{Operation, Request, RequestId, Session};

use super::Envelope;
use crate::message::{Body, Message, requests_of};

/// A batch ends at about this size, so that the server can start on it while the next arrives.
const BATCH_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(super) struct Outbox {
    frames: Frames,
    /// Gets for the node's rack gather apart. Among the others, each would end their batch.
    for_rack: Frames,
    /// How often the buffer was taken. What was added in the present round has not left.
    pub round: u64,
}

#[derive(Default)]
struct Frames {
    bytes: Vec<u8>,
    batch: Option<(Open, View)>,
}

impl Frames {
    /// Where to append a request of at most `bytes`.
    #[inline]
    fn batch_for(&mut self, view: View, bytes: usize) -> &mut Vec<u8> {
        let fits = |(batch, its_view): &(Open, View)| {
            *its_view == view && batch.body_bytes(&self.bytes) + bytes <= BATCH_BYTES
        };
        if !self.batch.as_ref().is_some_and(fits) {
            self.batch = Some((frame::begin(self.whole(), Kind::Batch, view), view));
        }
        &mut self.bytes
    }

    /// Ends the open batch.
    fn whole(&mut self) -> &mut Vec<u8> {
        if let Some((batch, _)) = self.batch.take() {
            batch.finish(&mut self.bytes);
        }
        &mut self.bytes
    }
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.frames.bytes.is_empty() && self.for_rack.bytes.is_empty()
    }

    /// Appends a message, each of its requests under the next of `ids`, which is told if it is a call.
    #[inline]
    pub fn add(
        &mut self,
        message: &Message,
        Envelope { view, mut first_sent, .. }: Envelope,
        session: Session,
        mut ids: impl FnMut(bool) -> RequestId,
    ) {
        match message.body {
            Body::Operation(operation) => {
                let frames = if view == View::RACK { &mut self.for_rack } else { &mut self.frames };
                let operation = after_waiting(operation, first_sent);
                Request { id: ids(is_call(operation)), session, operation }
                    .encode(frames.batch_for(view, message.bytes));
            }
            Body::Pipeline(requests) => {
                let out = self.frames.whole();
                let frame = frame::begin(out, Kind::Pipeline, view);
                for Request { operation, .. } in requests_of(requests) {
                    let operation = after_waiting(operation, first_sent.take());
                    let id = ids(is_call(operation));
                    Request { id, session, operation }.encode(out);
                }
                frame.finish(out);
            }
            Body::Control(command) => {
                self.add_command(ids(false), session, command.clone());
            }
        }
    }

    pub fn add_command(&mut self, id: RequestId, session: Session, command: Command) {
        control::Request { id, session, command }.encode_frame(self.frames.whole());
    }

    /// Swaps the whole frames for the empty buffer `spare`.
    pub fn take(&mut self, spare: &mut Vec<u8>) {
        std::mem::swap(self.frames.whole(), spare);
        spare.append(self.for_rack.whole());
        self.for_rack.bytes.shrink_to(BATCH_BYTES);
        self.round += 1;
    }
}

#[inline]
fn after_waiting(mut operation: Operation, first_sent: Option<Instant>) -> Operation {
    if let Operation::Call { manner, .. } = &mut operation
        && let Some(first_sent) = first_sent
    {
        manner.waited_ms = first_sent.elapsed().as_millis().try_into().unwrap_or(u32::MAX);
    }
    operation
}

#[inline]
fn is_call(operation: Operation) -> bool {
    matches!(operation, Operation::Call { .. })
}
