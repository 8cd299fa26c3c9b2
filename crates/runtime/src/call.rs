//! Runs a call as a transaction: attempt after attempt, slice after slice, until one commits.
#![allow(unsafe_code)]

use std::mem;
use std::sync::Arc;
use std::task::Waker;

use tenon_protocol::{Error, ErrorKind, List};
use tenon_store::Tenant;
use tenon_store::engine::{Abort, Key, Turn};

use crate::frame::{Exit, Frame};
use crate::running::Scope;
use crate::stack::Stack;
use crate::{Function, store_error};

/// A call that conflicts this often in a row yields, as if its time slice were spent.
const ATTEMPTS_PER_SLICE: usize = 4;

/// Runs calls on one thread.
pub struct Runner {
    stack: Stack,
    /// Serves every call that ends in its first slice, so those allocate nothing.
    frame: Frame,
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
    /// The memory of its reads and writes, with the cold records that it has asked for.
    pub fn memory_bytes(&mut self) -> usize {
        self.frame.state().txn.memory_bytes()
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
    /// It cannot go on until the waker is woken.
    Waiting(Call),
}

enum Step {
    Ended(Result<(), Error>),
    Yielded,
    Waiting,
}

impl Runner {
    /// Fails only if the system has no memory for a stack.
    pub fn new() -> Result<Self, Error> {
        let stack = Stack::new().map_err(|cause| {
            Error::new(ErrorKind::Unavailable, format!("cannot map a stack for calls: {cause}"))
        })?;
        Ok(Self { stack, frame: Frame::new() })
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
        let suspend = |frame: &mut Frame| {
            let frame = mem::replace(frame, Frame::new());
            Call { function: function.clone(), tenant: tenant.clone(), frame }
        };
        match step(
            &mut self.frame,
            &mut self.stack,
            &Scope { tenant, turn, function, routing_key },
            waker,
            out,
        ) {
            Step::Ended(outcome) => {
                self.frame.trim();
                Progress::Ended(outcome)
            }
            Step::Yielded => Progress::Yielded(suspend(&mut self.frame)),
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
        let scope =
            Scope { tenant: &call.tenant, turn, function: &call.function, routing_key: None };
        match step(&mut call.frame, &mut self.stack, &scope, waker, out) {
            Step::Ended(outcome) => Progress::Ended(outcome),
            Step::Yielded => Progress::Yielded(call),
            Step::Waiting => Progress::Waiting(call),
        }
    }
}

#[inline(always)]
fn step(
    frame: &mut Frame,
    stack: &mut Stack,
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
        let exit = unsafe { frame.run(function.entry, stack, scope, out) };
        let state = frame.state();
        // An error too counts only if the reads that led to it were consistent.
        let ended = match exit {
            Exit::Yielded if state.txn.poll_fetches(waker).is_pending() => return Step::Waiting,
            Exit::Yielded => return Step::Yielded,
            Exit::Returned => state.txn.commit(tenant, turn).map(|_| Ok(())),
            Exit::Failed(error) => state.txn.abort(tenant, turn).map(|()| Err(error)),
        };
        if !state.lines.is_empty() {
            let lines = mem::take(&mut state.lines);
            if !matches!(ended, Err(Abort::Retry)) {
                function.log.append(&function.name, tenant.now_ms(), lines);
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
