//! The calls of a tenant that have outlasted their first slice, so that they can be listed and ended.
//! A call that ends in its first slice, as nearly all do, never comes here.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tenon_dispatch::Next;
use tenon_protocol::monitor::{CallInfo, CallState, SlowCall};
use tenon_protocol::{Error, RequestId};
use tenon_runtime::{Function, Progress};

use crate::cancels::Cancels;
use crate::grant::Grant;
use crate::slow::SlowLog;

/// Workers need the roster's lock, so a walk holds it for this many entries at a time.
const STRIDE: usize = 128;

/// An id is the tenant's id and then this many digits, so that it tells nothing of other tenants.
const CALLS_PER_TENANT: u64 = 1_000_000_000;

pub struct Roster {
    /// Under their ids, with the last number that was given out.
    entries: Mutex<(BTreeMap<u64, Arc<Entry>>, u64)>,
    first_id: u64,
    slow: Arc<SlowLog>,
}

impl Roster {
    pub fn new(tenant_id: u32, slow: Arc<SlowLog>) -> Self {
        Self { entries: Mutex::default(), first_id: u64::from(tenant_id) * CALLS_PER_TENANT, slow }
    }

    /// Its calls that the slow-call log has.
    pub fn slow_calls(&self) -> Vec<SlowCall> {
        self.slow.list(Some(self.first_id))
    }

    pub fn find(&self, id: u64) -> Option<Arc<Entry>> {
        self.entries.lock().0.get(&id).cloned()
    }

    /// Every call that is there throughout.
    pub fn walk(&self) -> impl Iterator<Item = Arc<Entry>> {
        let mut from = 0;
        let stride = move || {
            let (entries, _) = &*self.entries.lock();
            let some: Vec<_> = entries.range(from..).take(STRIDE).map(|it| it.1.clone()).collect();
            from = some.last()?.id + 1;
            Some(some)
        };
        std::iter::from_fn(stride).flatten()
    }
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
    /// About what it takes on the heap, with the function's name and its places in the maps.
    pub const BYTES: usize = size_of::<Entry>() + 96;

    pub fn new(grant: &Arc<Grant>, function: &Function, arrival: Arrival, waker: &Waker) -> Self {
        let Arrival { request, cancels, received, cpu_time, next } = arrival;
        let status = Mutex::new(Status {
            state: CallState::Running,
            is_on_worker: false,
            has_finished: false,
            cpu_time,
            verdict: None,
            waker: None,
        });
        let (roster, function) = (&grant.account.roster, function.full_name().into());
        let mut locked = roster.entries.lock();
        let (entries, number) = &mut *locked;
        let id = loop {
            *number = (*number + 1) % CALLS_PER_TENANT;
            if !entries.contains_key(&(roster.first_id + *number)) {
                break roster.first_id + *number;
            }
        };
        let entry = Arc::new(Entry { id, function, received, status, slice_ended: Condvar::new() });
        entries.insert(id, entry.clone());
        drop(locked);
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
        roster.entries.lock().0.remove(&self.entry.id);
        if self.has_waited {
            self.cancels.leave(self.request, &self.entry);
        }
        if self.entry.status.lock().cpu_time >= roster.slow.threshold {
            roster.slow.add(roster.first_id, self.entry.info(&self.grant.name), self.outcome);
        }
    }
}
