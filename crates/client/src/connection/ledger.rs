//! The requests in flight: who waits for each, until when, and what became of it. No I/O.

use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use slab::Slab;
use tenon_protocol::control::Command;
use tenon_protocol::reply::Reply;
use tenon_protocol::{RequestId, Session};

use super::Envelope;
use super::outbox::Outbox;
use super::sessions::Sessions;
use crate::message::{Body, Message};
use crate::{Error, ErrorKind, Result};

/// A call that is overdue is cancelled, and then has this long for the reply that says what came of it.
const CANCEL_TIME: Duration = Duration::from_millis(250);

/// A server remembers only so many cancels for calls that are still queued, so each is repeated this
/// often until its call is answered.
pub(super) const CANCEL_INTERVAL: Duration = Duration::from_millis(100);

/// What became of a request.
pub(crate) enum Outcome {
    /// The server's reply, or a timeout.
    Final(Result<Bytes>),
    /// The connection ended before the request left, or the server has said that it did not run.
    NotSent,
    /// The connection ended after it may have left.
    Lost(Error),
}

#[derive(Default)]
pub(super) struct Ledger {
    pub outbox: Outbox,
    pub sessions: Sessions,
    /// A request's id is its key. A slot stays until both the server and the caller are done with
    /// it, so a late reply never reaches another request.
    slots: Slab<Slot>,
    /// When cancels were last repeated, and in which of the outbox's rounds.
    repeated: Option<(Instant, u64)>,
}

struct Slot {
    debt: Option<Debt>,
    caller: Caller,
}

/// A reply that the server owes.
#[derive(Clone, Copy)]
struct Debt {
    session: Session,
    round: u64,
    permits: u32,
    deadline: Instant,
    is_push: bool,
    is_sign_in: bool,
    /// How many requests follow it in its pipeline.
    followers: u32,
    /// A call may be waiting on the server, so it is cancelled when it is given up.
    is_call: bool,
    is_cancelled: bool,
}

impl Debt {
    /// Tells the server to stop waiting, if it may be and has not been told. Returns whether that has
    /// been queued.
    fn cancel(&mut self, key: usize, outbox: &mut Outbox) -> bool {
        let needs_cancel = self.is_call && !self.is_cancelled;
        if needs_cancel {
            self.is_cancelled = true;
            self.queue_cancel(key, outbox);
        }
        needs_cancel
    }

    fn queue_cancel(&self, key: usize, outbox: &mut Outbox) {
        let cancel = Command::Cancel { request: key as u32 };
        outbox.add_command(RequestId(key as u32), self.session, cancel);
    }
}

enum Caller {
    Waiting(Option<Waker>),
    Served(Outcome),
    Gone,
}

/// What to hand back once the ledger is unlocked.
#[derive(Default)]
pub(super) struct Released {
    pub wakers: Vec<Waker>,
    pub permits: usize,
}

/// What a look at the deadlines found among the unanswered requests.
#[derive(Default)]
pub(super) struct Sweep {
    pub next_deadline: Option<Instant>,
    pub any_overdue: bool,
    /// A push is still in time, so the server has a reason to be silent.
    pub building: bool,
    pub has_queued_cancels: bool,
}

impl Sweep {
    fn look_again_by(&mut self, time: Instant) {
        self.next_deadline = Some(self.next_deadline.unwrap_or(time).min(time));
    }
}

impl Ledger {
    /// How many requests are queued, in flight, or answered and not yet collected.
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// Queues a message, and tells `each_id` the ids of its requests, in order.
    #[inline]
    pub fn add(
        &mut self,
        message: &Message,
        session: Session,
        permits: u32,
        envelope: Envelope,
        mut each_id: impl FnMut(RequestId),
    ) {
        let is_sign_in = message.is_sign_in();
        self.sessions.hold(session, message.requests);
        let is_push = matches!(message.body, Body::Control(Command::Push { .. }));
        let round = self.outbox.round;
        let mut left = message.requests;
        self.outbox.add(message, envelope, session, |is_call| {
            // The last request of a pipeline is the last to run, so it carries the permits.
            left -= 1;
            let permits = if left == 0 { permits } else { 0 };
            let debt = Some(Debt {
                session,
                round,
                permits,
                deadline: envelope.deadline,
                is_push,
                is_sign_in,
                followers: left as u32,
                is_call,
                is_cancelled: false,
            });
            let id =
                RequestId(self.slots.insert(Slot { debt, caller: Caller::Waiting(None) }) as u32);
            each_id(id);
            id
        });
    }

    /// Queues a request that any live node answers at once, and for which nobody waits.
    pub fn ping(&mut self, deadline: Instant) {
        let Some(session) = self.sessions.any() else { return };
        let (message, mut ping) = (Message::show_routes(), None);
        self.add(&message, session, 0, Envelope::new(deadline), |id| ping = Some(id));
        ping.into_iter().for_each(|id| _ = self.leave(id));
    }

    /// Whether the server owes any reply.
    pub fn is_owed(&self) -> bool {
        self.slots.iter().any(|(_, slot)| slot.debt.is_some())
    }

    /// Has every caller look at its request again.
    pub fn rouse_all(&mut self, released: &mut Released) {
        for (_, slot) in &mut self.slots {
            if let Caller::Waiting(waker) = &mut slot.caller {
                released.wakers.extend(waker.take());
            }
        }
    }

    /// Takes a request's outcome, or leaves `waker` to be woken when there is one.
    #[inline]
    pub fn collect(&mut self, id: RequestId, waker: &Waker) -> Poll<Outcome> {
        match &mut self.slots[id.0 as usize].caller {
            Caller::Waiting(Some(known)) => known.clone_from(waker),
            Caller::Waiting(unknown) => *unknown = Some(waker.clone()),
            _ => return Poll::Ready(self.leave(id).expect("a request is collected once")),
        }
        Poll::Pending
    }

    /// Gives up a request before its outcome is collected. Returns whether a cancel has been queued.
    pub fn abandon(&mut self, id: RequestId) -> bool {
        let debt = self.slots[id.0 as usize].debt.as_mut();
        let has_queued = debt.is_some_and(|debt| debt.cancel(id.0 as usize, &mut self.outbox));
        self.leave(id);
        has_queued
    }

    /// Notes that nobody waits for a request any more.
    #[inline]
    fn leave(&mut self, id: RequestId) -> Option<Outcome> {
        let slot = &mut self.slots[id.0 as usize];
        let caller = std::mem::replace(&mut slot.caller, Caller::Gone);
        if slot.debt.is_none() {
            self.slots.remove(id.0 as usize);
        }
        if let Caller::Served(outcome) = caller { Some(outcome) } else { None }
    }

    /// Hands each reply of a frame to its caller. An error ends the connection.
    pub fn deliver(&mut self, frame: &Bytes, released: &mut Released) -> Result<()> {
        let mut rest = &frame[..];
        while !rest.is_empty() {
            let reply = Reply::decode(&mut rest)?;
            let key = reply.id.0 as usize;
            if self.slots.get(key).is_none_or(|slot| slot.debt.is_none()) {
                return Err(stray(&reply));
            }
            let result = reply.result().map(|value| frame.slice_ref(value));
            self.settle(key, Outcome::Final(result), released);
        }
        Ok(())
    }

    /// Ends every request of a connection that was lost for `cause`.
    pub fn lose_all(&mut self, cause: &Error, released: &mut Released) {
        let lost = unknown(&format!("the connection was lost ({cause})"));
        let owed = self.slots.iter().filter_map(|(key, slot)| Some((key, slot.debt?.round)));
        for (key, round) in owed.collect::<Vec<_>>() {
            let may_have_run = round < self.outbox.round && cause.kind() != ErrorKind::StaleView;
            let outcome = if may_have_run { Outcome::Lost(lost.clone()) } else { Outcome::NotSent };
            self.settle(key, outcome, released);
        }
        (self.outbox, self.repeated) = (Outbox::default(), None);
    }

    /// Times out the requests that are due. One that is still queued will leave all the same, so
    /// its outcome is unknown too.
    pub fn sweep(&mut self, now: Instant, released: &mut Released) -> Sweep {
        let mut sweep = Sweep { has_queued_cancels: self.repeat_cancels(now), ..Sweep::default() };
        for (key, slot) in &mut self.slots {
            let Some(debt) = &mut slot.debt else { continue };
            if debt.deadline <= now && debt.cancel(key, &mut self.outbox) {
                (debt.deadline, sweep.has_queued_cancels) = (now + CANCEL_TIME, true);
            }
            let Debt { deadline, is_push, is_cancelled, .. } = *debt;
            if is_cancelled {
                sweep.look_again_by(now + CANCEL_INTERVAL);
            }
            if deadline > now {
                sweep.look_again_by(deadline);
                sweep.building |= is_push;
                continue;
            }
            sweep.any_overdue = true;
            if matches!(slot.caller, Caller::Waiting(_)) {
                slot.serve(Outcome::Final(Err(unknown("no reply came in time"))), released);
            }
        }
        if self.slots.is_empty() {
            self.slots = Slab::new();
        }
        sweep
    }

    /// Cancels the unanswered calls again, if that is due and the last cancels have left. Returns
    /// whether any has been queued.
    fn repeat_cancels(&mut self, now: Instant) -> bool {
        let round = self.outbox.round;
        if self.repeated.is_some_and(|(at, then)| now < at + CANCEL_INTERVAL || then == round) {
            return false;
        }
        let debts = self.slots.iter().filter_map(|(key, slot)| Some((key, slot.debt?)));
        let mut cancelled: Vec<_> = debts.filter(|(_, debt)| debt.is_cancelled).collect();
        // The server remembers the last, so those are for the calls that a pipeline runs next.
        cancelled.sort_by_key(|(_, debt)| debt.followers);
        cancelled.iter().for_each(|(key, debt)| debt.queue_cancel(*key, &mut self.outbox));
        self.repeated = (!cancelled.is_empty()).then_some((now, round));
        self.repeated.is_some()
    }

    #[inline]
    fn settle(&mut self, key: usize, outcome: Outcome, released: &mut Released) {
        let slot = &mut self.slots[key];
        let debt = slot.debt.take().expect("a request is settled once");
        released.permits += debt.permits as usize;
        if debt.is_sign_in && matches!(outcome, Outcome::Final(Ok(_))) {
            self.sessions.admit(debt.session);
        }
        self.sessions.release(debt.session);
        match slot.caller {
            Caller::Waiting(_) => slot.serve(outcome, released),
            Caller::Served(_) => {}
            Caller::Gone => drop(self.slots.remove(key)),
        }
    }
}

impl Slot {
    #[inline]
    fn serve(&mut self, outcome: Outcome, released: &mut Released) {
        if let Caller::Waiting(waker) = std::mem::replace(&mut self.caller, Caller::Served(outcome))
        {
            released.wakers.extend(waker);
        }
    }
}

/// Explains a reply that answers no request.
#[cold]
pub(super) fn stray(reply: &Reply) -> Error {
    match reply.result() {
        Err(reason) if reply.id == RequestId::CONNECTION => reason,
        _ => Error::new(ErrorKind::Protocol, "the server answered a request that was not made"),
    }
}

fn unknown(cause: &str) -> Error {
    let message = format!("{cause}; the request may or may not have taken effect");
    Error::new(ErrorKind::OutcomeUnknown, message)
}
