//! Runs a batch, a prefetched group of requests at a time, until it or its time slice ends.

use std::sync::Arc;

use tenon_dispatch::{Next, Slice};
use tenon_protocol::frame::{Header, Kind, View};
use tenon_protocol::{Error, ErrorKind, Request, Session, reply};
use tenon_store::engine::PREFETCH_KEYS;

use crate::operation::{Executor, Pending};
use crate::prepare::{Prepared, prepare};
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
            return Ok(match executor.resume(&mut self.pending, slice) {
                Next::Done if self.position < self.body.len() => Next::Continue,
                next => next,
            });
        }
        let (mut rest, turn) = (&self.body[self.position..], executor.turn);
        let mut group = [Prepared::NONE; PREFETCH_KEYS];
        let (pending, next) = 'batch: loop {
            let count = prepare(rest, |session| self.admit(session).ok(), &mut group, turn)?;
            for prepared in &group[..count] {
                rest = &rest[prepared.encoded.len()..];
                let Some(grant) = prepared.grant else {
                    self.refuse(prepared.encoded, slice.replies);
                    continue;
                };
                let start = slice.replies.len();
                let unfinished = executor.start(grant, prepared, slice.replies);
                executor.hold_if_early(start, slice);
                if let Some(unfinished) = unfinished {
                    let (mut pending, next) = *unfinished;
                    let is_ordered = self.header.kind == Kind::Pipeline;
                    let Some(claim) =
                        (!is_ordered).then(|| slice.reserve_task(pending.memory_bytes())).flatten()
                    else {
                        break 'batch (Some(pending), next);
                    };
                    // If it waits, it asks again as a task of its own, to be woken as that.
                    slice.spawn(
                        claim,
                        grant.account(),
                        Work::Request(Some(pending)),
                        next != Next::Resume,
                    );
                    if slice.is_spent() {
                        break;
                    }
                } else if slice.is_full() {
                    break;
                }
            }
            if rest.is_empty() {
                return Ok(Next::Done);
            }
            if slice.is_spent() {
                break (None, Next::Continue);
            }
        };
        (self.position, self.pending) = (self.body.len() - rest.len(), pending);
        Ok(next)
    }

    #[inline]
    fn admit(&self, session: Session) -> Result<&Arc<Grant>, Error> {
        if self.header.view != View::SINGLE {
            return Err(Error::new(
                ErrorKind::StaleView,
                "this server owns every key, under view 0",
            ));
        }
        self.sessions.grant(session)
    }

    /// Answers a request that was not admitted.
    #[cold]
    fn refuse(&self, mut encoded: &[u8], out: &mut Vec<u8>) {
        let request = Request::decode(&mut encoded).expect("it was decoded before");
        let refusal = self.admit(request.session).err().expect("a refusal is for good");
        reply::encode_error(out, request.id, &refusal);
    }
}
