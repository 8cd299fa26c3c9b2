//! Executes one request and encodes its reply.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use tenon_dispatch::{Next, Slice};
use tenon_protocol::frame::View;
use tenon_protocol::{Error, ErrorKind, Manner, RequestId};
use tenon_runtime::{Call, Function, Invocation, Progress, Runner, store_error};
use tenon_store::Tenant;
use tenon_store::engine::{Abort, Change, Record, Turn, Txn};

use crate::calls::{Arrival, Cancels, Listed};
use crate::codec::{Aim, Codec, Form};
use crate::meter::Answers;
use crate::pending::{Booking, Pending, Stage};
use crate::prepare::{Path, Prepared};
use crate::service::Tenon;
use crate::sessions::Sessions;
use crate::tenants::Grant;
use crate::transact::transact;

/// What is left of a request after a slice, and what that needs.
pub type Unfinished = Option<Box<(Stage, Next)>>;

/// A worker's means, for one slice.
pub struct Executor<'a> {
    pub turn: &'a Turn,
    pub runner: &'a mut Runner,
    pub txn: &'a mut Txn,
    /// For a result that is translated before it is sent.
    pub scratch: &'a mut Vec<u8>,
    pub waker: &'a Waker,
    /// The last epoch that was durable when the slice began.
    pub released_epoch: u64,
    /// The node's view when the slice began, unless it may not serve.
    pub view: Option<View>,
    /// Whoever starts a request counts it here. One that is suspended is taken off again.
    pub answers: Answers,
    /// When the slice's first call began. A call that outlasts the slice is timed from then.
    pub first_call: Option<Instant>,
}

impl Executor<'_> {
    /// Holds back the reply from offset `start` on, if it shows what is not durable yet.
    #[inline(always)]
    pub fn hold_if_early(&mut self, start: usize, slice: &mut Slice<Tenon>) {
        let seen_epoch = self.turn.take_seen_epoch();
        if seen_epoch > self.released_epoch {
            if slice.replies.len() > start {
                self.answers.hold(seen_epoch);
            }
            slice.hold(start, seen_epoch);
        }
    }

    pub fn check_serving(&self) -> Result<(), Error> {
        let message = "the node does not serve now: it is starting, or has lost its lease";
        self.view.map(drop).ok_or_else(|| Error::new(ErrorKind::StaleView, message))
    }

    /// Runs the first slice of a request.
    #[inline(always)]
    pub fn start(
        &mut self,
        (grant, sessions): (&Arc<Grant>, &Sessions),
        (prepared, codec): (&Prepared, impl Codec),
        out: &mut Vec<u8>,
    ) -> Option<(Box<Pending>, Next)> {
        let mut unfinished = self.first_slice(grant, (prepared, codec), out)?;
        if let (
            (Stage::Call(_, listed), next),
            Path::Call(function, ..) | Path::Resolved(function),
        ) = (&mut *unfinished, prepared.path)
        {
            let id = if let Form::Native(id) = prepared.form { id } else { RequestId::CONNECTION };
            *listed = Some(self.list((grant, function), (id, &sessions.cancels), *next));
        }
        self.suspend(unfinished, (prepared.form, grant.clone(), Booking::new(&grant.account)), out)
    }

    /// Puts a call that has outlasted its first slice on its tenant's roster.
    #[inline(never)]
    pub fn list(
        &mut self,
        (grant, function): (&Arc<Grant>, &Arc<Function>),
        (request, cancels): (RequestId, &Arc<Cancels>),
        next: Next,
    ) -> Listed {
        let cpu_time = self.first_call.take().map(|began| began.elapsed()).unwrap_or_default();
        let arrival = Arrival { request, cancels, received: self.answers.since, cpu_time, next };
        Listed::new(grant, function, arrival, self.waker)
    }

    #[inline(always)]
    fn first_slice(
        &mut self,
        grant: &Arc<Grant>,
        (prepared, codec): (&Prepared, impl Codec),
        out: &mut Vec<u8>,
    ) -> Unfinished {
        match (prepared.path, &prepared.key) {
            (Path::Call(function, args, is_typed, is_read_only), key) => {
                let manner = Manner { is_typed, once: None, waited_ms: 0 };
                let invocation =
                    Invocation { args, routing_key: key.as_ref(), is_read_only, manner };
                self.call((function, &grant.tenant), invocation, prepared.form, out)
            }
            (Path::Get, Some(key)) => match grant.tenant.read(key, self.turn) {
                Ok(record) => {
                    prepared.form.value(out, record.as_ref().map(Record::value));
                    None
                }
                Err(_) => self.start_general(grant, (prepared, codec), out),
            },
            _ => self.start_general(grant, (prepared, codec), out),
        }
    }

    #[inline(always)]
    fn call(
        &mut self,
        target: (&Arc<Function>, &Tenant),
        invocation: Invocation,
        form: Form,
        out: &mut Vec<u8>,
    ) -> Unfinished {
        self.first_call.get_or_insert_with(Instant::now);
        let context = (self.turn, self.waker);
        follow(
            form,
            (out, self.scratch),
            #[inline(always)]
            |out| self.runner.start(target, invocation, context, out),
        )
    }

    /// Runs the next slice of a request, and leaves in `place` what is then left of it.
    pub fn resume(&mut self, place: &mut Option<Box<Pending>>, slice: &mut Slice<Tenon>) -> Next {
        let Pending { form, grant, mut stage, booking, since } =
            *place.take().expect("a request is pending");
        self.answers.since = if stage.is_asleep() { Instant::now() } else { since };
        self.answers.count += 1;
        let is_wanted = match stage.is_asleep() && slice.has_client_left() {
            true => Err(Error::new(
                ErrorKind::Unavailable,
                "the call stopped waiting, since its connection is closing",
            )),
            false => Ok(()),
        };
        let (context, start, out) =
            ((self.turn, self.waker), slice.replies.len(), &mut *slice.replies);
        let is_allowed =
            if stage.is_irrevocable() { Ok(()) } else { grant.check().and(self.check_serving()) };
        let unfinished = match (is_allowed.and(is_wanted), stage) {
            (Err(error), _) => refuse(out, form, &error),
            (_, Stage::Call(call, listed)) => {
                let mut listed = listed.expect("a call is listed when it is first suspended");
                let mut unfinished = follow(form, (out, self.scratch), |out| {
                    listed.slice(self.waker, || self.runner.resume(call, context, out))
                });
                if let Some((Stage::Call(_, place), _)) = unfinished.as_deref_mut() {
                    *place = Some(listed);
                }
                unfinished
            }
            (_, Stage::Retry(encoded, mut txn)) => {
                let next = transact(&encoded, &grant.tenant, &mut txn, context, out);
                (next != Next::Done).then(|| Box::new((Stage::Retry(encoded, txn), next)))
            }
            (_, Stage::Door(ongoing)) => {
                let Form::Door(protocol) = form else { unreachable!("it came through the door") };
                ongoing.run(self, &grant, protocol.writer(out))
            }
        };
        let suspended = unfinished.and_then(|it| self.suspend(it, (form, grant, booking), out));
        self.hold_if_early(start, slice);
        suspended.map_or(Next::Done, |(pending, next)| {
            slice.sleep_for = place.insert(pending).stage.time_left();
            next
        })
    }

    #[inline(never)]
    fn start_general(
        &mut self,
        grant: &Arc<Grant>,
        (prepared, codec): (&Prepared, impl Codec),
        out: &mut Vec<u8>,
    ) -> Unfinished {
        let (Prepared { encoded, form, key, path, .. }, tenant) = (*prepared, &grant.tenant);
        if let Path::Resolved(function) = path
            && let Aim::Call(calling) = prepared.intent(codec).aim
        {
            return self.call((function, tenant), calling.invocation(None), form, out);
        }
        // A lone put needs a transaction only to wait: for a reserved key, or for room.
        if let (Path::Put, Some(key)) = (path, key)
            && let Aim::Put(.., put) = prepared.intent(codec).aim
        {
            let change = Change::put(key, put.value, tenant.expires_at_ms(put.expiry));
            match change
                .map_err(Abort::from)
                .and_then(|it| tenant.write(&it, put.if_version, self.turn))
            {
                Ok(version) => {
                    form.stored(out, version);
                    return None;
                }
                Err(Abort::Failed(error)) => return refuse(out, form, &store_error(error)),
                Err(Abort::Retry) => {}
            }
        }
        codec.start(self, grant, (encoded, key), out)
    }

    /// Keeps what is left of a request, unless its tenant has no room for that.
    #[inline(never)]
    #[expect(clippy::boxed_local, reason = "the box keeps the results of short requests small")]
    fn suspend(
        &mut self,
        unfinished: Box<(Stage, Next)>,
        (form, grant, mut booking): (Form, Arc<Grant>, Booking),
        out: &mut Vec<u8>,
    ) -> Option<(Box<Pending>, Next)> {
        let (mut stage, next) = *unfinished;
        booking
            .update(&mut stage, &grant.tenant)
            .inspect_err(|error| form.error(out, error))
            .ok()?;
        self.answers.count = self.answers.count.saturating_sub(1);
        Some((Box::new(Pending { form, grant, stage, booking, since: self.answers.since }), next))
    }
}

/// Runs a slice of a call, and replies if that is its last.
#[inline(always)]
fn follow(
    form: Form,
    (out, scratch): (&mut Vec<u8>, &mut Vec<u8>),
    run: impl FnOnce(&mut Vec<u8>) -> Progress,
) -> Unfinished {
    match after_slice(form.result((out, scratch), run)) {
        Break(Ok(())) => None,
        Break(Err(error)) => refuse(out, form, &error),
        Continue((call, next)) => Some(Box::new((Stage::Call(call, None), next))),
    }
}

/// A call's outcome, or what it needs next.
#[inline(always)]
pub fn after_slice(progress: Progress) -> ControlFlow<Result<(), Error>, (Call, Next)> {
    match progress {
        Progress::Ended(outcome) => Break(outcome),
        Progress::Yielded(mut call) => {
            let next = if call.is_queued() { Next::Insist } else { Next::Resume };
            Continue((call, next))
        }
        Progress::SetAside(call) => Continue((call, Next::Aside)),
        Progress::Asleep(call) => Continue((call, Next::Sleep)),
        Progress::Waiting(call) => Continue((call, Next::Wait)),
    }
}

#[cold]
fn refuse(out: &mut Vec<u8>, form: Form, error: &Error) -> Unfinished {
    form.error(out, error);
    None
}
