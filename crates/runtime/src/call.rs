//! Runs a call as a transaction, slice after slice.

use std::mem;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use tenon_protocol::{Error, List, Manner};
use tenon_store::Tenant;
use tenon_store::engine::{Key, Turn, Watch};

use crate::attempt::{Step, step};
use crate::frame::Frame;
use crate::meter::IsWanted;
use crate::once::Once;
use crate::running::Scope;
use crate::stats::Stopwatch;
use crate::thread::Thread;
use crate::{Function, Joint, Pace};

/// What a caller has sent.
#[derive(Clone, Copy, Default)]
pub struct Invocation<'a> {
    /// The arguments.
    pub args: List<'a>,
    /// The first of them as a key of the tenant's, if that has been prefetched.
    pub routing_key: Option<&'a Key<'a>>,
    /// Whether a write fails it.
    pub is_read_only: bool,
    /// All else.
    pub manner: Manner<'a>,
}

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
/// It keeps its version of the extension loaded, and changes that only when it wakes from waiting.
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

    /// Whether its function has asked to wait, and has not been run since.
    pub fn is_asleep(&mut self) -> bool {
        self.frame.state().watch.is_some()
    }

    /// If so, when to resume it though it has not been woken.
    pub fn time_left(&mut self) -> Option<Duration> {
        self.frame.state().watch.as_ref()?.time_left(&self.tenant)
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
    /// Its function waits, for the waker or for [`Call::time_left`]. It may be dropped at any time.
    Asleep(Call),
}

impl Progress {
    fn call(&mut self) -> Option<&mut Call> {
        match self {
            Self::Ended(_) => None,
            Self::Yielded(call)
            | Self::SetAside(call)
            | Self::Waiting(call)
            | Self::Asleep(call) => Some(call),
        }
    }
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
    #[inline(always)]
    pub fn start(
        &mut self,
        (function, tenant): (&Arc<Function>, &Tenant),
        Invocation { args, routing_key, manner, is_read_only }: Invocation,
        (turn, waker): (&Turn, &Waker),
        out: &mut Vec<u8>,
    ) -> Progress {
        let stopwatch = function.stats.begin_call();
        self.frame.set_args(args.as_bytes(), manner.is_typed);
        self.frame.state().is_read_only = is_read_only;
        if manner.waited_ms != 0 {
            self.frame.state().started_ms =
                Some(tenant.now_ms().saturating_sub(manner.waited_ms.into()));
        }
        let scope = Scope { tenant, turn, function, is_wanted: &self.is_wanted, routing_key };
        let once = manner.once.map(|key| Once::new(&scope, key, args.as_bytes(), manner.is_typed));
        let step = match once {
            Some(Err(error)) => Step::Ended(Err(error)),
            _ => {
                if let Some(Ok(once)) = once {
                    self.frame.state().once = Some(Box::new(once));
                }
                step(&mut self.frame, &mut self.thread, &scope, waker, out)
            }
        };
        stopwatch.into_iter().for_each(|stopwatch| function.stats.end_slice(stopwatch));
        if let Step::Ended(outcome) = step {
            return end(&mut self.frame, function, outcome);
        }
        let frame = mem::replace(&mut self.frame, self.spare.take().unwrap_or_else(Frame::new));
        self.progress(
            Call { function: function.clone(), tenant: tenant.clone(), frame },
            step,
            waker,
        )
    }

    /// Runs the next slice of a call. If it commits, its encoded result is appended to `out`.
    pub fn resume(
        &mut self,
        mut call: Call,
        (turn, waker): (&Turn, &Waker),
        out: &mut Vec<u8>,
    ) -> Progress {
        let (Call { function, tenant, frame }, stopwatch) = (&mut call, Stopwatch::start());
        if let Some(watch) = &mut frame.state().watch {
            // One that has waited starts over, so it does that on the present version.
            let present = watch.poll(tenant, waker).map(|_| function.poll_present(turn, waker));
            match present {
                Poll::Pending => return Progress::Asleep(call),
                Poll::Ready(Poll::Pending) => return Progress::Waiting(call),
                Poll::Ready(Poll::Ready(Ok(present))) => *function = present,
                Poll::Ready(Poll::Ready(Err(error))) => {
                    return self.progress(call, Step::Ended(Err(error)), waker);
                }
            }
            frame.state().watch = None;
        }
        let scope = Scope { tenant, turn, function, is_wanted: &self.is_wanted, routing_key: None };
        let step = step(frame, &mut self.thread, &scope, waker, out);
        function.stats.end_slice(stopwatch);
        self.progress(call, step, waker)
    }

    /// As [`start`](Self::start), but the call commits nothing, and its outcome counts only if `joint` does.
    pub fn start_in(
        &mut self,
        joint: &mut Joint,
        (function, tenant): (&Arc<Function>, &Tenant),
        invocation: Invocation,
        context: (&Turn, &Waker),
        out: &mut Vec<u8>,
    ) -> Progress {
        joint.lend(self.frame.state());
        let mut progress = self.start((function, tenant), invocation, context, out);
        match progress.call() {
            Some(call) => joint.take_back(call.frame.state(), None),
            None => joint.take_back(self.frame.state(), Some(function)),
        }
        progress
    }

    /// As [`resume`](Self::resume), for such a call.
    pub fn resume_in(
        &mut self,
        joint: &mut Joint,
        mut call: Call,
        context: (&Turn, &Waker),
        out: &mut Vec<u8>,
    ) -> Progress {
        joint.lend(call.frame.state());
        let (function, mut progress) = (call.function.clone(), self.resume(call, context, out));
        match progress.call() {
            Some(call) => joint.take_back(call.frame.state(), None),
            None => {
                joint.take_back(self.spare.as_mut().expect("its frame").state(), Some(&function))
            }
        }
        progress
    }

    #[inline(never)]
    fn progress(&mut self, mut call: Call, step: Step, waker: &Waker) -> Progress {
        let is_due = |watch: &mut Watch| watch.poll(&call.tenant, waker).is_ready();
        match step {
            Step::Ended(outcome) => end(self.spare.insert(call.frame), &call.function, outcome),
            Step::Yielded => Progress::Yielded(call),
            Step::SetAside => Progress::SetAside(call),
            Step::Waiting => Progress::Waiting(call),
            Step::Asleep if call.frame.state().watch.take_if(is_due).is_some() => {
                Progress::Yielded(call)
            }
            Step::Asleep => Progress::Asleep(call),
        }
    }
}

#[inline(always)]
fn end(frame: &mut Frame, function: &Function, outcome: Result<(), Error>) -> Progress {
    frame.end_call();
    if outcome.is_err() {
        function.stats.count_error();
    }
    Progress::Ended(outcome)
}
