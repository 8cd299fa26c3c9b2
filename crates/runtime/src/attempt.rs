//! One slice of a call: attempt after attempt, until one commits or the call must pause.
#![allow(unsafe_code)]

use std::mem;
use std::task::Waker;

use tenon_protocol::{Error, ErrorKind};
use tenon_store::engine::{Abort, NEVER};

use crate::frame::{Exit, Frame};
use crate::joint::end_part;
use crate::once::Earlier;
use crate::running::{Scope, State, routing_slot};
use crate::store_error;
use crate::thread::Thread;

/// A call that conflicts this often in a row yields, as if its time slice were spent.
const ATTEMPTS_PER_SLICE: usize = 4;

/// See [`Progress`](crate::Progress).
pub enum Step {
    Ended(Result<(), Error>),
    Yielded,
    SetAside,
    Waiting,
    Asleep,
}

#[inline(always)]
pub fn step(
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
        let State { txn, once, is_joined, args, .. } = frame.state();
        let ready = if is_suspended || *is_joined {
            txn.poll_fetches(waker)
        } else {
            txn.begin(tenant, waker)
        };
        if ready.is_pending() {
            return Step::Waiting;
        }
        let earlier = match (txn.confine(|| routing_slot(args)), once) {
            (Err(error), _) => Err(store_error(error)),
            (_, Some(once)) if !is_suspended => once.recall(txn, scope, out),
            _ => Ok(Earlier::Nothing),
        };
        let exit = match earlier {
            Ok(Earlier::Nothing) => {
                // SAFETY: `function` keeps its library loaded, and a suspended frame lives in a `Call`
                // with its function. The transaction's attempt ends only below, once the frame's has.
                match unsafe { frame.run(function.entry, thread, scope, out) } {
                    Exit::Returned if frame.state().once.is_some() => {
                        remember(frame.state(), scope, &out[start..])
                    }
                    exit => exit,
                }
            }
            Ok(Earlier::Reply) => Exit::Returned,
            Ok(Earlier::Cold) => continue,
            Err(error) => Exit::Failed(error),
        };
        let state = frame.state();
        // An error too counts only if the reads that led to it were consistent.
        let ended = match exit {
            Exit::Yielded if state.txn.poll_fetches(waker).is_pending() => return Step::Waiting,
            Exit::Yielded => return Step::Yielded,
            Exit::SetAside => return Step::SetAside,
            exit if state.is_joined => {
                if !matches!(exit, Exit::Returned) {
                    out.truncate(start);
                }
                return end_part(exit);
            }
            Exit::Returned => state.txn.commit(tenant, turn).map(|_| Step::Ended(Ok(()))),
            Exit::Failed(error) => state.txn.abort(tenant, turn).map(|()| Step::Ended(Err(error))),
            Exit::Waits(until_ms) => fall_asleep(state, scope, until_ms),
        };
        if !state.lines.is_empty() {
            let lines = mem::take(&mut state.lines);
            if !matches!(ended, Err(Abort::Retry)) {
                function.append_to_log(tenant, lines);
            }
        }
        if !matches!(ended, Ok(Step::Ended(Ok(())))) {
            out.truncate(start);
        }
        match ended {
            Ok(step) => return step,
            Err(Abort::Failed(error)) => return Step::Ended(Err(store_error(error))),
            Err(Abort::Retry) => {}
        }
    }
    Step::Yielded
}

#[cold]
fn remember(State { txn, once, .. }: &mut State, scope: &Scope, reply: &[u8]) -> Exit {
    let remembered = once.as_ref().map_or(Ok(()), |once| once.remember(txn, scope, reply));
    remembered.map_or_else(Exit::Failed, |()| Exit::Returned)
}

#[cold]
fn fall_asleep(state: &mut State, scope: &Scope, until_ms: u64) -> Result<Step, Abort> {
    let now_ms = state.txn.now_ms(scope.tenant);
    // At the same time, the function would only do the same again.
    let watch = state.txn.abort_and_watch(scope.tenant, scope.turn, until_ms.max(now_ms + 1))?;
    if until_ms == NEVER && watch.memory_bytes() == 0 {
        let message = "the function waits for ever, since it has read no record that could change";
        return Ok(Step::Ended(Err(Error::new(ErrorKind::Function, message))));
    }
    state.started_ms.get_or_insert(now_ms);
    // A transaction keeps its buffers, which thousands of waiting calls should not.
    (state.watch, state.txn) = (Some(watch), Default::default());
    Ok(Step::Asleep)
}
