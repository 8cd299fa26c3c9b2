//! Runs a batch, a prefetched group of requests at a time, until it or its time slice ends.

use std::cell::Cell;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use arrayvec::ArrayVec;
use tenon_dispatch::{Next, Slice};
use tenon_protocol::frame::{Header, Kind, View};
use tenon_protocol::{Error, ErrorKind, Slot};
use tenon_store::TenantId;
use tenon_store::engine::PREFETCH_KEYS;

use crate::codec::{Codec, Intent};
use crate::door::{Client, Resp, redirect};
use crate::native::Native;
use crate::operation::Executor;
use crate::pending::Pending;
use crate::prepare::{Path, Prepared, keep_ahead, prefetch_tenants, prepare};
use crate::service::{Tenon, Work};
use crate::sessions::Sessions;
use crate::tenants::{Account, suspended};

/// Hardly any request is shorter.
const LEAST_REQUEST_BYTES: usize = 16;

/// How a batch has come.
pub enum Origin {
    Native(Header),
    Door(Arc<Client>),
}

pub struct Batch {
    origin: Origin,
    body: Vec<u8>,
    /// Where the first request that has not begun starts.
    position: usize,
    /// Whether a request of a pipeline was not for this node. Those behind it must not overtake it.
    is_cut: Cell<bool>,
    pub sessions: Arc<Sessions>,
    pub received: Instant,
    /// A request that has begun, and must end before the next begins.
    pub pending: Option<Box<Pending>>,
}

impl Batch {
    pub fn new(origin: Origin, body: Vec<u8>, sessions: Arc<Sessions>) -> Self {
        Self {
            origin,
            body,
            position: 0,
            is_cut: Cell::new(false),
            sessions,
            received: Instant::now(),
            pending: None,
        }
    }

    /// Adds an encoded request at the end.
    #[inline]
    pub fn push(&mut self, encoded: &[u8]) {
        self.body.extend_from_slice(encoded);
    }

    pub fn is_done(&self) -> bool {
        self.position == self.body.len() && self.pending.is_none()
    }

    pub fn run(
        &mut self,
        executor: &mut Executor,
        slice: &mut Slice<Tenon>,
    ) -> Result<Next, Error> {
        if let Some(tenant) = self.pending.as_ref().map(|pending| pending.grant.tenant.id()) {
            let start = slice.replies.len();
            let next = executor.resume(&mut self.pending, slice);
            match executor.turn.take_moved() {
                Some(slot) => self.note_moved((tenant, slot), slice.replies, start),
                None if executor.view.is_none() => self.cut(),
                None => {}
            }
            self.pending =
                self.pending.take().and_then(|pending| self.split_off(pending, next, slice));
            return Ok(match self.pending {
                Some(_) => self.next_behind(next),
                None if self.position < self.body.len() => Next::Continue,
                None => Next::Done,
            });
        }
        let (position, pending, next) = match &self.origin {
            Origin::Native(_) => self.run_groups(|| Native, executor, slice)?,
            Origin::Door(client) => self.run_groups(|| Resp::of(client), executor, slice)?,
        };
        (self.position, self.pending) = (position, pending);
        Ok(self.next_behind(next))
    }

    /// Returns where the requests that have not begun start, and the one that they wait for.
    #[inline(never)]
    fn run_groups<C: Codec>(
        &self,
        codec: impl Fn() -> C,
        executor: &mut Executor,
        slice: &mut Slice<Tenon>,
    ) -> Result<(usize, Option<Box<Pending>>, Next), Error> {
        let (mut rest, turn) = (&self.body[self.position..], executor.turn);
        // A lone request should not pay for a whole group.
        let places = (rest.len() / LEAST_REQUEST_BYTES + 1).min(PREFETCH_KEYS);
        let (mut group, mut tally) = (ArrayVec::<_, PREFETCH_KEYS>::new(), Tally::default());
        (0..places).for_each(|_| group.push(Prepared::NONE));
        let mut is_stale = self.is_stale(executor.view);
        let (pending, next) = 'batch: loop {
            if self.sessions.is_many() {
                prefetch_tenants(rest, &self.sessions, turn);
            }
            let codec = codec();
            let count = prepare(
                (rest, codec),
                |session| self.sessions.grant(session).ok(),
                &mut group,
                turn,
            )?;
            let mut has_had_enough = false;
            for at in 0..count {
                keep_ahead(&mut group[..count], at, turn);
                let (prepared, mut refusal) = (&mut group[at], None);
                if let (Path::Unresolved(function), Some(grant)) = (prepared.path, prepared.grant) {
                    match grant.extensions.poll_find(function, turn, executor.waker) {
                        Poll::Ready(Ok(function)) => prepared.path = Path::Resolved(function),
                        Poll::Ready(Err(error)) => refusal = Some(error),
                        // The rest waits too, or all its calls would begin at once, past every bound.
                        Poll::Pending => break 'batch (None, Next::Wait),
                    }
                }
                rest = &rest[prepared.encoded.len()..];
                if let Path::Say(reply) = prepared.path {
                    slice.replies.extend_from_slice(reply);
                    continue;
                }
                executor.answers.count += 1;
                let Some(grant) = prepared.grant else {
                    self.refuse(prepared.intent(codec), slice.replies);
                    continue;
                };
                if is_stale && codec.needs_view(prepared.encoded) {
                    self.cut();
                    let stale = || {
                        Error::new(
                            ErrorKind::StaleView,
                            "the batch was routed by a view that is not the node's",
                        )
                    };
                    prepared.form.error(
                        slice.replies,
                        &executor.check_serving().err().unwrap_or_else(stale),
                    );
                    continue;
                }
                tally.count(&grant.account);
                if grant.account.has_rate() && codec.is_rated(prepared.encoded) {
                    refusal = grant.account.pass_rate().err().or(refusal);
                }
                if let Some(error) = refusal {
                    prepared.form.error(slice.replies, &error);
                    continue;
                }
                let start = slice.replies.len();
                let unfinished =
                    executor.start((grant, &self.sessions), (prepared, codec), slice.replies);
                if let Some(slot) = turn.take_moved() {
                    self.note_moved((grant.tenant.id(), slot), slice.replies, start);
                    is_stale |= self.is_cut.get();
                }
                executor.hold_if_early(start, slice);
                if let Some((pending, next)) = unfinished {
                    if let Some(pending) = self.split_off(pending, next, slice) {
                        break 'batch (Some(pending), next);
                    }
                    if slice.is_spent() || grant.account.is_crowded() {
                        has_had_enough = true;
                        break;
                    }
                } else if slice.is_full()
                    || ((prepared.may_be_long || executor.runner.take_tick()) && slice.is_spent())
                {
                    break;
                }
            }
            if rest.is_empty() {
                break (None, Next::Done);
            }
            if has_had_enough || slice.is_spent() {
                break (None, Next::Continue);
            }
        };
        Ok((self.body.len() - rest.len(), pending, next))
    }

    /// The requests behind a long one are new, and must not wait as long ones do.
    fn next_behind(&self, next: Next) -> Next {
        if next == Next::Resume && self.position < self.body.len() { Next::Continue } else { next }
    }

    /// Makes a request that has not ended a task of its own, or gives it back for the rest to wait on.
    fn split_off(
        &self,
        mut pending: Box<Pending>,
        next: Next,
        slice: &mut Slice<Tenon>,
    ) -> Option<Box<Pending>> {
        let is_ordered = !matches!(self.origin, Origin::Native(Header { kind: Kind::Batch, .. }));
        let bytes = pending.stage.transaction_bytes();
        let Some(claim) = (!is_ordered).then(|| slice.reserve_task(bytes, next)).flatten() else {
            slice.sleep_for = pending.stage.time_left();
            return Some(pending);
        };
        slice.spawn(claim, pending.grant.account.clone(), Work::Request(Some(pending)), next);
        None
    }

    /// The one comparison by which a batch is refused whole. The store checks only what it does not find.
    fn is_stale(&self, own: Option<View>) -> bool {
        let sent = if let Origin::Native(header) = self.origin { header.view } else { View::ANY };
        // A single server takes any view, since it may have been restored where a cluster was.
        let is_taken = |own| own == View::ANY || [own, View::ANY, View::RACK].contains(&sent);
        self.is_cut.get() || !own.is_some_and(is_taken)
    }

    fn cut(&self) {
        self.is_cut.set(matches!(self.origin, Origin::Native(Header { kind: Kind::Pipeline, .. })));
    }

    /// For the request whose reply, if it has ended, is in `out` from `start` on.
    #[cold]
    fn note_moved(&self, place: (TenantId, Slot), out: &mut Vec<u8>, start: usize) {
        self.cut();
        if let Origin::Door(client) = &self.origin
            && let Some(node) = &client.door.node
        {
            redirect(node, place, out, start);
        }
    }

    /// Answers a request that was not admitted.
    #[cold]
    fn refuse(&self, request: Intent, out: &mut Vec<u8>) {
        // Only a suspension can have ended since.
        let refusal = self.sessions.grant(request.session).err().unwrap_or_else(suspended);
        request.form.error(out, &refusal);
    }
}

/// Counts requests, and tells their account once for each run of them.
#[derive(Default)]
pub struct Tally<'a>(Option<&'a Account>, u64);

impl<'a> Tally<'a> {
    #[inline(always)]
    pub fn count(&mut self, account: &'a Account) {
        if !self.0.is_some_and(|last| std::ptr::eq(last, account)) {
            *self = Self(Some(account), 0);
        }
        self.1 += 1;
    }
}

impl Drop for Tally<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.inspect(|account| account.count_requests(self.1));
    }
}
