//! The calls of a tenant that have outlasted their first slice, so that they can be listed and ended.
//! A call that ends in its first slice, as nearly all do, never comes here.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tenon_dispatch::Next;
use tenon_protocol::control::Standing;
use tenon_protocol::monitor::{CallInfo, CallState, SlowCall};
use tenon_protocol::{Error, RequestId};
use tenon_runtime::{Function, Progress};

use super::cancels::Cancels;
use super::slow::SlowLog;
use crate::tenants::{Grant, suspended};

/// Workers need the roster's lock, so a walk holds it for this many entries at a time.
const STRIDE: usize = 128;

/// An id is the tenant's id and then this many digits, so that it tells nothing of other tenants.
const CALLS_PER_TENANT: u64 = 1_000_000_000;

pub struct Roster {
    state: Mutex<State>,
    tenant_id: u32,
    slow: Arc<SlowLog>,
}

#[derive(Default)]
struct State {
    /// Under their ids.
    entries: BTreeMap<u64, Arc<Entry>>,
    /// The last that was given out, as the end of an id.
    number: u64,
    /// It shares the entries' lock, so that a call meets a change either on entering or in the walk.
    standing: Standing,
}

impl Roster {
    pub fn new(tenant_id: u32, slow: Arc<SlowLog>) -> Self {
        Self { state: Mutex::default(), tenant_id, slow }
    }

    /// Its calls that the slow-call log has.
    pub fn slow_calls(&self) -> Vec<SlowCall> {
        self.slow.list(Some(self.tenant_id))
    }

    pub fn find(&self, id: u64) -> Option<Arc<Entry>> {
        self.state.lock().entries.get(&id).cloned()
    }

    /// Ends the calls that `standing` forbids, also those that are still in their first slice.
    pub fn enforce(&self, standing: &Standing) {
        let copy = standing.clone();
        let before = std::mem::replace(&mut self.state.lock().standing, copy);
        if before == *standing {
            return;
        }
        for entry in self.walk() {
            refusal(standing, &entry.function).into_iter().for_each(|verdict| entry.end(verdict));
        }
    }

    fn enter(&self, function: &str, received: Instant, cpu_time: Duration) -> Arc<Entry> {
        let function: Box<str> = function.into();
        let State { entries, number, standing } = &mut *self.state.lock();
        let status = Mutex::new(Status {
            state: CallState::Running,
            is_on_worker: false,
            has_finished: false,
            cpu_time,
            verdict: refusal(standing, &function),
            waker: None,
        });
        let id = loop {
            *number = (*number + 1) % CALLS_PER_TENANT;
            let id = u64::from(self.tenant_id) * CALLS_PER_TENANT + *number;
            if !entries.contains_key(&id) {
                break id;
            }
        };
        let entry = Arc::new(Entry { id, function, received, status, slice_ended: Condvar::new() });
        entries.insert(id, entry.clone());
        entry
    }

    /// Every call that is there throughout.
    pub fn walk(&self) -> impl Iterator<Item = Arc<Entry>> {
        let mut from = 0;
        let stride = move || {
            let entries = &self.state.lock().entries;
            let some: Vec<_> = entries.range(from..).take(STRIDE).map(|it| it.1.clone()).collect();
            from = some.last()?.id + 1;
            Some(some)
        };
        std::iter::from_fn(stride).flatten()
    }
}

/// What a call of `function` must end with, if `standing` forbids it.
fn refusal(standing: &Standing, function: &str) -> Option<Error> {
    if standing.is_suspended {
        return Some(suspended());
    }
    let (extension, _) = function.split_once('.')?;
    Some(standing.disabled.get(extension)?.refusal(extension))
}

/// One call, as other threads see it.
pub struct Entry {
    id: u64,
    pub function: Box<str>,
    received: Instant,
    status: Mutex<Status>,
    slice_ended: Condvar,
}

struct Status {
    state: CallState,
    is_on_worker: bool,
    /// Whether it came to its own end, so that it may have committed.
    has_finished: bool,
    cpu_time: Duration,
    /// What it is to end with, before its next slice.
    verdict: Option<Error>,
    /// Brings that slice about.
    waker: Option<Waker>,
}

impl Entry {
    pub fn info(&self, tenant: &str) -> CallInfo {
        let Status { state, cpu_time, .. } = *self.status.lock();
        CallInfo {
            id: self.id,
            tenant: tenant.to_owned(),
            function: self.function.as_ref().into(),
            age_us: self.received.elapsed().as_micros() as u64,
            cpu_time_us: cpu_time.as_micros() as u64,
            state,
        }
    }

    /// Has the call end with `verdict`, unless it finishes in the slice that it is in.
    pub fn end(&self, verdict: Error) {
        let mut status = self.status.lock();
        status.verdict.get_or_insert(verdict);
        status.wake_if_ended();
    }

    /// The same, and waits for that slice. Returns whether the call is sure to change nothing.
    pub fn kill(&self, verdict: Error) -> bool {
        self.end(verdict);
        let mut status = self.status.lock();
        self.slice_ended.wait_while(&mut status, |it| it.is_on_worker);
        !status.has_finished
    }
}

impl Status {
    fn wake_if_ended(&mut self) {
        self.waker.take_if(|_| self.verdict.is_some()).into_iter().for_each(Waker::wake);
    }
}

/// A call's place on the roster. Dropping it gives that up, and logs the call if it was slow.
pub struct Listed {
    entry: Arc<Entry>,
    grant: Arc<Grant>,
    request: RequestId,
    cancels: Arc<Cancels>,
    has_waited: bool,
    outcome: &'static str,
}

/// A call's request, and how far its first slice has come.
pub struct Arrival<'a> {
    pub request: RequestId,
    pub cancels: &'a Arc<Cancels>,
    pub received: Instant,
    pub cpu_time: Duration,
    pub next: Next,
}

impl Listed {
    /// About what it takes on the heap, with its places in the maps and the longest name.
    pub const BYTES: usize = size_of::<Entry>() + 80 + Function::FULL_NAME_BYTES;

    pub fn new(grant: &Arc<Grant>, function: &Function, arrival: Arrival, waker: &Waker) -> Self {
        let Arrival { request, cancels, received, cpu_time, next } = arrival;
        let entry = grant.account.roster.enter(function.full_name(), received, cpu_time);
        let (grant, cancels) = (grant.clone(), cancels.clone());
        let mut listed =
            Self { entry, grant, request, cancels, has_waited: false, outcome: "dropped" };
        let state = match next {
            Next::Sleep => CallState::Waiting,
            Next::Wait => CallState::Blocked,
            _ => CallState::Running,
        };
        listed.end_slice(Some(state), Duration::ZERO, waker);
        listed
    }

    /// Runs the call's next slice, unless it has been ended. Then `run` is dropped, which undoes it.
    pub fn slice(&mut self, waker: &Waker, run: impl FnOnce() -> Progress) -> Progress {
        let mut status = self.entry.status.lock();
        if let Some(verdict) = status.verdict.clone() {
            self.outcome = verdict.kind().name();
            return Progress::Ended(Err(verdict));
        }
        status.is_on_worker = true;
        drop(status);
        let (began, progress) = (Instant::now(), run());
        let state = match &progress {
            Progress::Yielded(_) | Progress::SetAside(_) => Some(CallState::Running),
            Progress::Waiting(_) => Some(CallState::Blocked),
            Progress::Asleep(_) => Some(CallState::Waiting),
            Progress::Ended(outcome) => {
                self.outcome = outcome.as_ref().map_or_else(|it| it.kind().name(), |()| "ok");
                None
            }
        };
        self.end_slice(state, began.elapsed(), waker);
        progress
    }

    /// With no `state`, the call has finished.
    fn end_slice(&mut self, state: Option<CallState>, time: Duration, waker: &Waker) {
        if state == Some(CallState::Waiting) && !std::mem::replace(&mut self.has_waited, true) {
            self.cancels.enter(self.request, self.entry.received, &self.entry);
        }
        let mut status = self.entry.status.lock();
        (status.is_on_worker, status.has_finished) = (false, state.is_none());
        status.state = state.unwrap_or(CallState::Running);
        status.cpu_time += time;
        status.waker = (status.state != CallState::Running).then(|| waker.clone());
        status.wake_if_ended();
        self.entry.slice_ended.notify_all();
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        let roster = &self.grant.account.roster;
        roster.state.lock().entries.remove(&self.entry.id);
        if self.has_waited {
            self.cancels.leave(self.request, &self.entry);
        }
        if self.entry.status.lock().cpu_time >= roster.slow.threshold {
            roster.slow.add(roster.tenant_id, self.entry.info(&self.grant.name), self.outcome);
        }
    }
}

#[cfg(test)]
mod tests {
    use tenon_protocol::control::Party;

    use super::*;

    #[test]
    fn a_call_that_is_listed_after_its_extension_was_disabled_is_ended() {
        let roster = Roster::new(1, Arc::new(SlowLog::new(Duration::MAX)));
        let disabled = [("bank".to_owned(), Party::Operator)].into();
        roster.enforce(&Standing { is_suspended: false, disabled });
        let verdict = |function| {
            roster.enter(function, Instant::now(), Duration::ZERO).status.lock().verdict.clone()
        };
        assert_eq!(verdict("bank.open"), Some(Party::Operator.refusal("bank")));
        assert_eq!(verdict("banker.open"), None);
    }
}
