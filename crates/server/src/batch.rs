//! Runs a batch, a group of requests at a time: hash every key and prefetch its bucket, prefetch
//! every record, then execute. So a group waits for memory twice, not twice for each request.

use std::sync::Arc;

use arrayvec::ArrayVec;
use tenon_dispatch::{Next, Slice};
use tenon_protocol::frame::{Header, Kind, View};
use tenon_protocol::{Error, ErrorKind, Operation, Request, reply};
use tenon_store::engine::{Key, PREFETCH_KEYS, Turn};

use crate::operation::{Executor, Pending, routing_key};
use crate::service::{Tenon, Work};
use crate::sessions::Sessions;
use crate::tenants::Grant;

pub struct Batch {
    header: Header,
    body: Vec<u8>,
    /// Where the first request that has not begun starts.
    position: usize,
    sessions: Arc<Sessions>,
    /// A request that has begun, and must end before the next begins.
    pending: Option<Pending>,
}

/// A decoded request, with its record on the way into the cache.
struct Prepared<'a> {
    request: Request<'a>,
    /// Its tenant, if it may run.
    grant: Option<&'a Arc<Grant>>,
    key: Option<Key<'a>>,
    /// The bytes of the batch that follow it.
    rest_bytes: usize,
}

impl Batch {
    pub fn new(header: Header, body: Vec<u8>, sessions: Arc<Sessions>) -> Self {
        Self { header, body, position: 0, sessions, pending: None }
    }

    pub fn run(
        &mut self,
        executor: &mut Executor,
        slice: &mut Slice<Tenon>,
    ) -> Result<Next, Error> {
        if self.pending.is_some() {
            return Ok(match executor.resume(&mut self.pending, slice.replies) {
                Next::Done if self.position < self.body.len() => Next::Continue,
                next => next,
            });
        }
        let mut rest = &self.body[self.position..];
        let mut group = ArrayVec::<Prepared, PREFETCH_KEYS>::new();
        while !rest.is_empty() {
            // A malformed request is reported when those before it have run.
            group.clear();
            group.push(prepare(
                Request::decode(&mut rest)?,
                rest,
                self.header,
                &self.sessions,
                &executor.turn,
            ));
            while !rest.is_empty()
                && !group.is_full()
                && let Ok(request) = Request::decode(&mut rest)
            {
                group.push(prepare(request, rest, self.header, &self.sessions, &executor.turn));
            }
            for prepared in &group {
                if let (Some(grant), Some(key)) = (prepared.grant, &prepared.key) {
                    grant.tenant.prefetch_record(key, &executor.turn);
                }
            }
            for Prepared { request, grant, key, rest_bytes } in &group {
                self.position = self.body.len() - rest_bytes;
                let Some(grant) = grant else {
                    let refusal = admit(request, self.header, &self.sessions).err();
                    reply::encode_error(
                        slice.replies,
                        request.id,
                        &refusal.expect("it was refused"),
                    );
                    continue;
                };
                if let Some((pending, next)) = executor.start(request, grant, *key, slice.replies) {
                    let is_ordered = self.header.kind == Kind::Pipeline;
                    let Some(claim) = (!is_ordered).then(|| slice.reserve_task()).flatten() else {
                        self.pending = Some(pending);
                        return Ok(next);
                    };
                    slice.spawn(claim, grant.account(), Work::Request(Some(pending)), next);
                    if slice.is_spent() && *rest_bytes > 0 {
                        return Ok(Next::Continue);
                    }
                } else if slice.is_full() && *rest_bytes > 0 {
                    return Ok(Next::Continue);
                }
            }
            if !rest.is_empty() && slice.is_spent() {
                return Ok(Next::Continue);
            }
        }
        Ok(Next::Done)
    }
}

#[inline]
fn admit<'a>(
    request: &Request,
    header: Header,
    sessions: &'a Sessions,
) -> Result<&'a Arc<Grant>, Error> {
    if header.view != View::SINGLE {
        return Err(Error::new(ErrorKind::StaleView, "this server owns every key, under view 0"));
    }
    sessions.grant(request.session)
}

#[inline]
fn prepare<'a>(
    request: Request<'a>,
    rest: &[u8],
    header: Header,
    sessions: &'a Sessions,
    turn: &Turn,
) -> Prepared<'a> {
    let grant = admit(&request, header, sessions).ok();
    let key = grant.and_then(|grant| {
        let (table, key) = routing_key(&request.operation)?;
        let key = grant.tenant.key(table, key).ok()?;
        grant.tenant.prefetch_bucket(&key, turn);
        if !matches!(request.operation, Operation::Get { .. } | Operation::Call { .. }) {
            grant.tenant.prefetch_latch(&key, turn);
        }
        Some(key)
    });
    Prepared { request, grant, key, rest_bytes: rest.len() }
}
