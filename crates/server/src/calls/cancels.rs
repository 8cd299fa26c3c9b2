//! Ends the waiting calls of one connection that its client has given up on.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tenon_protocol::{Error, ErrorKind, RequestId};

use super::roster::Entry;

/// How many cancels are remembered for calls that have not begun to wait. A client repeats
/// a cancel until its call is answered, so one that is forgotten comes again.
const MOST_EARLY: usize = 1024;

#[derive(Default)]
pub struct Cancels(Mutex<State>);

#[derive(Default)]
struct State {
    /// The calls that wait, or have waited.
    calls: HashMap<RequestId, Arc<Entry>>,
    /// A cancel overtakes a request that is still queued. Its time keeps it from a later request
    /// with the same id, if the reply to the first was already on its way.
    early: VecDeque<(RequestId, Instant)>,
}

impl Cancels {
    /// Ends the call of `request` if it has waited, or else when it does.
    pub fn cancel(&self, request: RequestId) {
        let State { calls, early } = &mut *self.0.lock();
        if let Some(entry) = calls.get(&request) {
            return entry.end(verdict());
        }
        if early.len() == MOST_EARLY {
            early.pop_front();
        }
        early.push_back((request, Instant::now()));
    }

    /// Notes that the call of a request, which came at `received`, has begun to wait.
    pub fn enter(&self, request: RequestId, received: Instant, entry: &Arc<Entry>) {
        let State { calls, early } = &mut *self.0.lock();
        if early.iter().rev().take_while(|(_, at)| *at > received).any(|(id, _)| *id == request) {
            entry.end(verdict());
        }
        calls.insert(request, entry.clone());
    }

    pub fn leave(&self, request: RequestId, entry: &Arc<Entry>) {
        let calls = &mut self.0.lock().calls;
        if calls.get(&request).is_some_and(|known| Arc::ptr_eq(known, entry)) {
            calls.remove(&request);
        }
        if calls.capacity() > 8 * calls.len().max(8) {
            calls.shrink_to_fit();
        }
    }
}

fn verdict() -> Error {
    let message = "the call was still waiting when its client gave up, and has changed nothing; \
        give it a longer timeout, or have the function wait less";
    Error::new(ErrorKind::Unavailable, message)
}
