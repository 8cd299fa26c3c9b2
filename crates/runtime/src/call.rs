//! Runs a call as a transaction: attempt after attempt, slice after slice, until one commits.
#![allow(unsafe_code)]

use std::mem;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use tenon_protocol::{Error, List};
use tenon_store::Tenant;
use tenon_store::engine::{Abort, Key, Turn};

use crate::frame::{Exit, Frame};
use crate::meter::IsWanted;
use crate::running::Scope;
use crate::thread::Thread;
use crate::{Function, Pace, store_error};

/// A call that conflicts this often in a row yields, as if its time slice were spent.
const ATTEMPTS_PER_SLICE: usize = 4;

/// Runs calls on the thread that made it.
pub struct Runner {
    thread: Thread,
    /// Serves every call that ends in its first slice, so those allocate nothing.
    frame: Frame,
    /// Takes its place when a call is suspended with it.
    spare: Option<Frame>,
    is_wanted: IsWanted,
}

/// A call that has not ended. Any thread's [`Runner`] may resume it. Dropping it undoes it.
///
/// It keeps the version of the extension that it started with loaded.
pub struct Call {
    function: Arc<Function>,
    tenant: Tenant,
    frame: Frame,
}

impl Call {
    /// All the memory that it holds, with its stack if it is set aside.
    pub fn memory_bytes(&mut self) -> usize {
        self.frame.memory_bytes()
    }

    /// The part of that which its reads and writes take, with the cold records that it has asked for.
    pub fn transaction_bytes(&mut self) -> usize {
        self.frame.state().txn.memory_bytes()
    }

    /// The memory that the store would free if it were not for the records that the call has read.
    pub fn stranded_bytes(&mut self) -> u64 {
        self.frame.state().txn.stranded_bytes(&self.tenant)
    }

    /// Lets go of all that it has read and done. It starts over when it is resumed, with what is
    /// left of its time.
    pub fn rewind(&mut self) {
        self.frame.abandon();
        let state = self.frame.state();
        state.meter.carry_over();
        (state.txn, state.lines) = Default::default();
    }

    /// Whether it has conflicted so often that other transactions may be waiting for it.
    pub fn is_queued(&mut self) -> bool {
        self.frame.state().txn.is_queued()
    }
}

/// How far a call has come.
#[must_use]
pub enum Progress {
    /// It has committed, and its result may be shown once the turn's seen epoch is released; or it has changed nothing.
    Ended(Result<(), Error>),
    /// Its time slice is spent.
    Yielded(Call),
    /// It ran on without yielding, until the watchdog stopped it. It deserves a low priority.
    SetAside(Call),
    /// It cannot go on until the waker is woken.
    Waiting(Call),
}

enum Step {
    Ended(Result<(), Error>),
    Yielded,
    SetAside,
    Waiting,
}

impl Runner {
    /// Fails only if the system has no stack or timer to spare.
    pub fn new(pace: Pace) -> Result<Self, Error> {
        Ok(Self {
            thread: Thread::new(pace)?,
            frame: Frame::new(),
            spare: None,
            is_wanted: Box::new(|_| false),
        })
    }

    /// Has a call yield before its time slice is spent, if `is_wanted` says so. That is given the
    /// time, and asked once in every few reads.
    #[must_use]
    pub fn yielding_when(self, is_wanted: impl Fn(Instant) -> bool + 'static) -> Self {
        Self { is_wanted: Box::new(is_wanted), ..self }
    }

    /// Whether it is worth looking at the clock. While calls are run, that is so once in every tick
    /// of the watchdog, however long each of them takes.
    #[inline(always)]
    pub fn take_tick(&self) -> bool {
        self.thread.watchdog.take_tick()
    }

    /// Runs the first slice of a call. If it commits, its encoded result is appended to `out`.
    ///
    /// `routing_key` is the first argument as a key of the tenant's, if that has been prefetched.
    #[inline(always)]
    pub fn start(
        &mut self,
        (function, tenant): (&Arc<Function>, &Tenant),
        (args, routing_key): (List, Option<&Key>),
        (turn, waker): (&Turn, &Waker),
        out: &mut Vec<u8>,
    ) -> Progress {
        self.frame.set_args(args.as_bytes());
        let mut suspend = |frame: &mut Frame| {
            let frame = mem::replace(frame, self.spare.take().unwrap_or_else(Frame::new));
            Call { function: function.clone(), tenant: tenant.clone(), frame }
        };
        match step(
            &mut self.frame,
            &mut self.thread,
            &Scope { tenant, turn, function, is_wanted: &self.is_wanted, routing_key },
            waker,
            out,
        ) {
            Step::Ended(outcome) => {
                self.frame.trim();
                Progress::Ended(outcome)
            }
            Step::Yielded => Progress::Yielded(suspend(&mut self.frame)),
            Step::SetAside => Progress::SetAside(suspend(&mut self.frame)),
            Step::Waiting => Progress::Waiting(suspend(&mut self.frame)),
        }
    }

    /// Runs the next slice of a call. If it commits, its encoded result is appended to `out`.
    pub fn resume(
        &mut self,
        mut call: Call,
        (turn, waker): (&Turn, &Waker),
        out: &mut Vec<u8>,
    ) -> Progress {
        let scope = Scope {
            tenant: &call.tenant,
            turn,
            function: &call.function,
            is_wanted: &self.is_wanted,
            routing_key: None,
        };
        match step(&mut call.frame, &mut self.thread, &scope, waker, out) {
            Step::Ended(outcome) => {
                call.frame.trim();
                self.spare = Some(call.frame);
                Progress::Ended(outcome)
            }
            Step::Yielded => Progress::Yielded(call),
            Step::SetAside => Progress::SetAside(call),
            Step::Waiting => Progress::Waiting(call),
        }
    }
}

#[inline(always)]
fn step(
    frame: &mut Frame,
    thread: &mut Thread,
    scope: &Scope,
    waker: &Waker,
    out: &mut Vec<u8>,
) -> Step {
    let start = out.len();
    let Scope { tenant, turn, function, .. } = *scope;
    for _ in 0..ATTEMPTS_PER_SLICE {
        let is_suspended = frame.is_suspended();
        let txn = &mut frame.state().txn;
        if if is_suspended { txn.poll_fetches(waker) } else { txn.begin(tenant, waker) }
            .is_pending()
        {
            return Step::Waiting;
        }
        // SAFETY: `function` keeps its library loaded, and a suspended frame lives in a `Call` with
        // its function. The transaction's attempt ends only below, once the frame's has.
        let exit = unsafe { frame.run(function.entry, thread, scope, out) };
        let state = frame.state();
        // An error too counts only if the reads that led to it were consistent.
        let ended = match exit {
            Exit::Yielded if state.txn.poll_fetches(waker).is_pending() => return Step::Waiting,
            Exit::Yielded => return Step::Yielded,
            Exit::SetAside => return Step::SetAside,
            Exit::Returned => state.txn.commit(tenant, turn).map(|_| Ok(())),
            Exit::Failed(error) => state.txn.abort(tenant, turn).map(|()| Err(error)),
        };
        if !state.lines.is_empty() {
            let lines = mem::take(&mut state.lines);
            if !matches!(ended, Err(Abort::Retry)) {
                let rate = function.limits.log_bytes_per_sec;
                function.log.append(&function.name, tenant.now_ms(), lines, rate);
            }
        }
        if !matches!(ended, Ok(Ok(()))) {
            out.truncate(start);
        }
        match ended {
            Ok(outcome) => return Step::Ended(outcome),
            Err(Abort::Failed(error)) => return Step::Ended(Err(store_error(error))),
            Err(Abort::Retry) => {}
        }
    }
    Step::Yielded
}
