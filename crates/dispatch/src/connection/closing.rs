//! How a connection ends: its sleeping tasks are woken, it drains, and its client is told why.

use std::collections::VecDeque;
use std::mem;
use std::task::Waker;
use std::time::Instant;

use tenon_protocol::{Error, RequestId, reply};

use super::outbox::frame_of;
use super::{Connection, Flow, Phase};
use crate::order::Order;
use crate::{Service, Wire};

impl<S: Service> Connection<S> {
    /// Has `waker` woken when the client leaves, unless it has left. Returns its number.
    pub fn add_sleeper(&self, waker: &Waker) -> Option<usize> {
        Some(self.flow.lock().sleepers.as_mut()?.insert(waker.clone()))
    }

    pub fn remove_sleeper(&self, number: usize) {
        self.flow.lock().sleepers.iter_mut().for_each(|sleepers| _ = sleepers.remove(number));
    }

    pub fn note_leaving(&self) {
        let sleepers = self.flow.lock().sleepers.take();
        sleepers.into_iter().flatten().for_each(|(_, waker)| waker.wake());
    }

    pub fn is_leaving(&self) -> bool {
        let flow = self.flow.lock();
        flow.sleepers.is_none() && !flow.is_handing_back
    }

    /// Whether a task that would sleep is to be dropped unanswered, for its client to send again.
    pub fn is_handing_back(&self) -> bool {
        self.flow.lock().is_handing_back
    }

    /// Reads no more. With a `reason`, the client is told it after its last reply.
    pub fn drain(&self, reason: Option<&Error>) {
        reason.inspect(|reason| tracing::debug!(%reason, "closing a connection"));
        self.note_leaving();
        let mut flow = self.flow.lock();
        if flow.phase != Phase::Broken {
            flow.phase = Phase::Draining;
            flow.reason = flow.reason.take().or_else(|| reason.cloned());
            Self::notify(flow);
        }
    }

    /// The same for a server that stops, and whose workers go on until `by`.
    pub fn stop(&self, by: Instant) {
        let mut flow = self.flow.lock();
        if self.wire == Wire::Frames && flow.phase == Phase::Open {
            (flow.phase, flow.is_handing_back) = (Phase::Draining, true);
            flow.hands_back_by = Some(by);
        }
        drop(flow);
        self.drain(None);
    }

    /// Drops all that waits to be sent or run. The descriptor closes with the last claim.
    pub fn close(&self) {
        let mut flow = self.flow.lock();
        (flow.phase, flow.reader, flow.channel) = (Phase::Broken, None, None);
        (flow.outbox, flow.sent_bytes, flow.unsent_bytes) = (VecDeque::new(), 0, 0);
        let waiting = (mem::take(&mut flow.stalled), mem::replace(&mut flow.order, Order::new()));
        flow.tell_account();
        drop(flow);
        drop(waiting);
        self.note_leaving();
        self.socket.shut();
    }

    /// Puts the reason for closing in the outbox, once all else is answered.
    pub(super) fn add_last_word(&self, flow: &mut Flow<S>) {
        if flow.claims.is_empty()
            && let Some(reason) = flow.take_last_word()
        {
            let farewell = self.farewell(&reason, flow);
            flow.unsent_bytes += farewell.len();
            flow.outbox.extend(Some(farewell).filter(|it| !it.is_empty()));
        }
    }

    /// Closes it, since replies that are held back will never be sent.
    pub fn fail(&self, reason: &Error) {
        if self.wire == Wire::Frames {
            return self.drain(Some(reason));
        }
        let mut flow = self.flow.lock();
        self.send_now(&mut self.farewell(reason, &flow), &mut flow);
        flow.phase = Phase::Broken;
        Self::notify(flow);
    }

    fn farewell(&self, reason: &Error, flow: &Flow<S>) -> Vec<u8> {
        let mut out = Vec::new();
        match self.wire {
            Wire::Frames => {
                out = frame_of(|out| reply::encode_error(out, RequestId::CONNECTION, reason))
            }
            Wire::Stream => S::end_stream(reason, flow.has_signed_in, &mut out),
        }
        out
    }
}

impl<S: Service> Flow<S> {
    /// Call it when no claim is left.
    fn take_last_word(&mut self) -> Option<Error> {
        let hands_back = self.hands_back_by.take().is_some_and(|by| Instant::now() < by);
        self.reason.take().or_else(|| hands_back.then(Error::stopping))
    }
}
