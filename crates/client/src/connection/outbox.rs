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
    bytes: Vec<u8>,
    batch: Option<(Open, View)>,
    /// How often the buffer was taken. What was added in the present round has not left.
    pub round: u64,
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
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
                let fits = |(batch, its_view): &(Open, View)| {
                    *its_view == view
                        && batch.body_bytes(&self.bytes) + message.bytes <= BATCH_BYTES
                };
                if !self.batch.as_ref().is_some_and(fits) {
                    self.end_batch();
                    self.batch = Some((frame::begin(&mut self.bytes, Kind::Batch, view), view));
                }
                let operation = after_waiting(operation, first_sent);
                Request { id: ids(is_call(operation)), session, operation }.encode(&mut self.bytes);
            }
            Body::Pipeline(requests) => {
                self.end_batch();
                let frame = frame::begin(&mut self.bytes, Kind::Pipeline, view);
                for Request { operation, .. } in requests_of(requests) {
                    let operation = after_waiting(operation, first_sent.take());
                    let id = ids(is_call(operation));
                    Request { id, session, operation }.encode(&mut self.bytes);
                }
                frame.finish(&mut self.bytes);
            }
            Body::Control(command) => {
                self.add_command(ids(false), session, command.clone());
            }
        }
    }

    pub fn add_command(&mut self, id: RequestId, session: Session, command: Command) {
        self.end_batch();
        control::Request { id, session, command }.encode_frame(&mut self.bytes);
    }

    /// Swaps the whole frames for the empty buffer `spare`.
    pub fn take(&mut self, spare: &mut Vec<u8>) {
        self.end_batch();
        std::mem::swap(&mut self.bytes, spare);
        self.round += 1;
    }

    fn end_batch(&mut self) {
        if let Some((batch, _)) = self.batch.take() {
            batch.finish(&mut self.bytes);
        }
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
