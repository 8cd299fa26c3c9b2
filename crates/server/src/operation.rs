//! Executes one request and encodes its reply.

use std::mem;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use tenon_dispatch::{Next, Slice};
use tenon_protocol::{Error, ErrorKind, Manner, Operation, RequestId, reply};
use tenon_runtime::{Invocation, Progress, Runner, store_error};
use tenon_store::Version;
use tenon_store::engine::{Abort, Change, Record, Turn, Txn};

use crate::grant::Grant;
use crate::meter::{self, Answers};
use crate::pending::{Booking, Pending, Stage};
use crate::prepare::{Path, Prepared};
use crate::roster::{Arrival, Listed};
use crate::service::Tenon;
use crate::sessions::Sessions;
use crate::transact::{encode_uint, store_expiry, transact};

/// What is left of a request after a slice, and what that needs.
type Unfinished = Option<Box<(Stage, Next)>>;

/// A worker's means, for one slice.
pub struct Executor<'a> {
    pub turn: &'a Turn,
    pub runner: &'a mut Runner,
    pub txn: &'a mut Txn,
    pub waker: &'a Waker,
    /// The last epoch that was durable when the slice began.
    pub released_epoch: u64,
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

    /// Runs the first slice of a request.
    #[inline(always)]
    pub fn start(
        &mut self,
        (grant, sessions): (&Arc<Grant>, &Sessions),
        prepared: &Prepared,
        out: &mut Vec<u8>,
    ) -> Option<(Box<Pending>, Next)> {
        let mut unfinished = self.first_slice(grant, prepared, out)?;
        self.list(&mut unfinished, (grant, sessions), prepared);
        self.suspend(unfinished, (prepared.id, grant.clone(), Booking::new(&grant.account)), out)
    }

    /// Puts a call that has outlasted its first slice on its tenant's roster.
    #[inline(never)]
    fn list(
        &mut self,
        (stage, next): &mut (Stage, Next),
        (grant, sessions): (&Arc<Grant>, &Sessions),
        prepared: &Prepared,
    ) {
        if let (Stage::Call(_, listed), Path::Call(function, ..) | Path::Resolved(function)) =
            (stage, prepared.path)
        {
            let arrival = Arrival {
                request: prepared.id,
                cancels: &sessions.cancels,
                received: self.answers.since,
                cpu_time: self.first_call.take().map(|began| began.elapsed()).unwrap_or_default(),
                next: *next,
            };
            *listed = Some(Listed::new(grant, function, arrival, self.waker));
        }
    }

    #[inline(always)]
    fn first_slice(&mut self, grant: &Grant, prepared: &Prepared, out: &mut Vec<u8>) -> Unfinished {
        let (id, tenant, context) = (prepared.id, &grant.tenant, (self.turn, self.waker));
        match (prepared.path, &prepared.key) {
            (Path::Call(function, args, is_typed), key) => follow(id, out, |out| {
                let manner = Manner { is_typed, once: None };
                self.first_call.get_or_insert_with(Instant::now);
                self.runner.start(
                    (function, tenant),
                    Invocation { args, routing_key: key.as_ref(), manner },
                    context,
                    out,
                )
            }),
            (Path::Get, Some(key)) => match tenant.read(key, self.turn) {
                Ok(record) => {
                    reply::encode_bytes(out, id, record.as_ref().map(Record::value));
                    None
                }
                Err(_) => self.start_general(grant, prepared, out),
            },
            _ => self.start_general(grant, prepared, out),
        }
    }

    /// Runs the next slice of a request, and leaves in `place` what is then left of it.
    pub fn resume(&mut self, place: &mut Option<Box<Pending>>, slice: &mut Slice<Tenon>) -> Next {
        let Pending { id, grant, mut stage, booking, since } =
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
        let unfinished = match (grant.check().and(is_wanted), stage) {
            (Err(error), _) => refuse(out, id, &error),
            (_, Stage::Call(call, listed)) => {
                let mut listed = listed.expect("a call is listed when it is first suspended");
                let mut unfinished = follow(id, out, |out| {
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
        };
        let suspended = unfinished.and_then(|it| self.suspend(it, (id, grant, booking), out));
        self.hold_if_early(start, slice);
        suspended.map_or(Next::Done, |(pending, next)| {
            slice.sleep_for = place.insert(pending).stage.time_left();
            next
        })
    }

    #[inline(never)]
    fn start_general(
        &mut self,
        grant: &Grant,
        prepared: &Prepared,
        out: &mut Vec<u8>,
    ) -> Unfinished {
        let (Prepared { encoded, id, .. }, tenant) = (*prepared, &grant.tenant);
        let request = prepared.request();
        if let (Operation::Call { args, manner, .. }, Path::Resolved(function)) =
            (request.operation, prepared.path)
        {
            let (invocation, context) =
                (Invocation { args, routing_key: None, manner }, (self.turn, self.waker));
            self.first_call.get_or_insert_with(Instant::now);
            return follow(id, out, |out| {
                self.runner.start((function, tenant), invocation, context, out)
            });
        }
        // A lone put needs a transaction only to wait: for a reserved key, or for room.
        if let (Operation::Put { value, expiry, if_version, .. }, Some(key)) =
            (request.operation, prepared.key)
        {
            let change = Change::put(key, value, tenant.expires_at_ms(store_expiry(expiry)));
            match change
                .map_err(Abort::from)
                .and_then(|it| tenant.write(&it, if_version.map(Version), self.turn))
            {
                Ok(version) => {
                    let reply = reply::begin(out, id);
                    encode_uint(out, version.0);
                    reply.finish(out);
                    return None;
                }
                Err(Abort::Failed(error)) => return refuse(out, id, &store_error(error)),
                Err(Abort::Retry) => {}
            }
        }
        let next = transact(encoded, &grant.tenant, self.txn, (self.turn, self.waker), out);
        (next != Next::Done).then(|| {
            let txn = Box::new(mem::take(self.txn));
            Box::new((Stage::Retry(encoded.into(), txn), next))
        })
    }

    /// Keeps what is left of a request, unless its tenant has no room for that.
    #[inline(never)]
    #[expect(clippy::boxed_local, reason = "the box keeps the results of short requests small")]
    fn suspend(
        &mut self,
        unfinished: Box<(Stage, Next)>,
        (id, grant, mut booking): (RequestId, Arc<Grant>, Booking),
        out: &mut Vec<u8>,
    ) -> Option<(Box<Pending>, Next)> {
        let (mut stage, next) = *unfinished;
        booking.update(&mut stage).inspect_err(|error| meter::encode_error(out, id, error)).ok()?;
        self.answers.count = self.answers.count.saturating_sub(1);
        Some((Box::new(Pending { id, grant, stage, booking, since: self.answers.since }), next))
    }
}

/// Runs a slice of a call, which writes its result straight into its reply.
#[inline(always)]
fn follow(
    id: RequestId,
    out: &mut Vec<u8>,
    run: impl FnOnce(&mut Vec<u8>) -> Progress,
) -> Unfinished {
    let (start, reply) = (out.len(), reply::begin(out, id));
    let progress = run(out);
    match progress {
        Progress::Ended(Ok(())) => reply.finish(out),
        _ => out.truncate(start),
    }
    match progress {
        Progress::Ended(Ok(())) => None,
        Progress::Ended(Err(error)) => refuse(out, id, &error),
        Progress::Yielded(mut call) => {
            let next = if call.is_queued() { Next::Insist } else { Next::Resume };
            Some(Box::new((Stage::Call(call, None), next)))
        }
        Progress::SetAside(call) => Some(Box::new((Stage::Call(call, None), Next::Aside))),
        Progress::Asleep(call) => Some(Box::new((Stage::Call(call, None), Next::Sleep))),
        Progress::Waiting(call) => Some(Box::new((Stage::Call(call, None), Next::Wait))),
    }
}

#[cold]
fn refuse(out: &mut Vec<u8>, id: RequestId, error: &Error) -> Unfinished {
    meter::encode_error(out, id, error);
    None
}
