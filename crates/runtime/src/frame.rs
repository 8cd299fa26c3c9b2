//! A frame: the memory that a call and the host share, and the way into extension code.
#![allow(unsafe_code)]

use std::mem;
use std::ptr::{self, NonNull};

use tenon_protocol::{Error, ErrorKind};
use tenon_sdk::abi::{self, Buffer, Context, STACK_BYTES, Slice};

use crate::arena::FIRST_BYTES;
use crate::host::HOST;
use crate::running::{Scope, State};
use crate::stack::{Left, Stack, Switch};
use crate::thread::Thread;
use crate::watchdog;

/// The memory that a buffer keeps for the next call.
pub const KEPT_BYTES: usize = 128 << 10;

/// The caller's buffer, while the context's output lies in its spare room.
pub struct Output<'a>(&'a mut Vec<u8>);

impl<'a> Output<'a> {
    #[inline(always)]
    fn lend(out: &'a mut Vec<u8>, context: &mut Context) -> Self {
        let room = out.spare_capacity_mut();
        context.output = Buffer { start: room.as_mut_ptr().cast(), len: 0, capacity: room.len() };
        Self(out)
    }

    pub fn grow(&mut self, context: &mut Context, additional: usize) {
        let (start, len) = (self.0.len(), context.output.len);
        self.keep(context);
        self.0.reserve(additional);
        let capacity = self.0.capacity() - start;
        self.0.truncate(start);
        context.output = Buffer { start: self.0.as_mut_ptr().wrapping_add(start), len, capacity };
    }

    /// Makes what the extension has written a part of the buffer.
    #[inline(always)]
    fn keep(&mut self, context: &Context) {
        // SAFETY: the extension has written that much of the spare room.
        unsafe { self.0.set_len(self.0.len() + context.output.len) };
    }
}

/// How a stretch of extension code ended.
pub enum Exit {
    /// The result has been appended to the caller's buffer.
    Returned,
    Yielded,
    SetAside,
    /// Until what it has read changes, or this time.
    Waits(u64),
    Failed(Error),
}

/// What a call takes with it when it is set aside. Its registers may point into either.
struct Aside {
    stack: Stack,
    /// The caller's buffer as it was. The output lies in its spare room.
    out: Vec<u8>,
}

/// All the state of one call, at an address that does not change. It is used for call after call.
pub struct Frame(NonNull<Inner>);

// SAFETY: a frame owns all that its pointers refer to, but for records that its transaction pins.
// Extension code has no thread-locals, so its suspended state may move between threads as a whole.
unsafe impl Send for Frame {}

/// Starts with the context, so that a host function finds the rest from its first argument.
#[repr(C)]
pub struct Inner {
    pub context: Context,
    pub switch: Switch,
    /// Both are set while extension code runs.
    pub scope: *const Scope<'static>,
    pub output: *mut Output<'static>,
    pub state: State,
    aside: Option<Aside>,
}

impl Frame {
    pub fn new() -> Self {
        let state = State::default();
        let context = Context {
            host: &HOST,
            args: Slice::NULL,
            state: ptr::null_mut(),
            fuel: 0,
            output: Buffer { start: ptr::dangling_mut(), len: 0, capacity: 0 },
            heap: state.arena.empty_heap(),
            is_caller_typed: false,
        };
        let inner = Inner {
            context,
            switch: Switch::new(),
            scope: ptr::null(),
            output: ptr::null_mut(),
            state,
            aside: None,
        };
        Self(Box::leak(Box::new(inner)).into())
    }

    #[inline]
    pub fn state(&mut self) -> &mut State {
        &mut self.inner().state
    }

    /// Whether an attempt has yielded or been set aside, and can be resumed.
    #[inline]
    pub fn is_suspended(&mut self) -> bool {
        !self.inner().context.state.is_null() || self.inner().aside.is_some()
    }

    /// All that it holds.
    pub fn memory_bytes(&mut self) -> usize {
        let Inner { context, state, aside, .. } = self.inner();
        let aside_bytes = aside.as_ref().map_or(0, |aside| STACK_BYTES + aside.out.len());
        let watch_bytes = state.watch.as_ref().map_or(0, |watch| watch.memory_bytes());
        let kept_bytes = state.args.capacity() + state.lines.memory_bytes() + watch_bytes;
        size_of::<Inner>() + FIRST_BYTES + state.used_bytes(context) + kept_bytes + aside_bytes
    }

    /// Gives up the attempt, wherever it stands.
    pub fn abandon(&mut self) {
        let Inner { context, state, aside, .. } = self.inner();
        // The code may have used more of its heap than it had noted.
        (context.heap.next, context.output.len) = (context.heap.end, 0);
        (state.stop, state.waits_until_ms, *aside) = (None, None, None);
        self.clear();
    }

    #[inline]
    fn clear(&mut self) {
        let Inner { context, state, .. } = self.inner();
        context.state = ptr::null_mut();
        state.arena.reset(&mut context.heap);
    }

    /// Takes a copy of the next call's arguments, which must last through its yields and attempts.
    #[inline]
    pub fn set_args(&mut self, args: &[u8], is_caller_typed: bool) {
        assert!(!self.is_suspended());
        let Inner { context, state, .. } = self.inner();
        state.args.clear();
        state.args.extend_from_slice(args);
        (context.args, context.is_caller_typed) = (Slice::new(&state.args), is_caller_typed);
    }

    /// Readies it for another call, and lets go of large arguments.
    #[inline]
    pub fn end_call(&mut self) {
        let Inner { context, state, .. } = self.inner();
        (state.once, state.started_ms) = (None, None);
        if state.args.capacity() > KEPT_BYTES {
            (state.args, context.args) = (Vec::new(), Slice::new(&[]));
        }
    }

    /// Starts an attempt, or resumes it, and runs it until it ends or its time slice does.
    ///
    /// # Safety
    /// `function` is of a loaded library, and the same as before if the attempt is suspended. The
    /// arguments are set, and the transaction's attempt has begun and lasts as long as this one.
    #[inline(always)]
    pub unsafe fn run(
        &mut self,
        function: abi::Function,
        thread: &mut Thread,
        scope: &Scope,
        out: &mut Vec<u8>,
    ) -> Exit {
        if self.inner().aside.is_some() {
            return self.resume_aside(thread, scope, out);
        }
        let inner = self.inner();
        let (start, mut output) = (out.len(), Output::lend(out, &mut inner.context));
        inner.context.fuel = inner.state.meter.begin_slice(!inner.context.state.is_null());
        inner.state.arena.assign(scope.tenant.id());
        inner.switch.base = thread.stack.base();

        let (inner, switch) = self.share(scope, &mut output);
        let Thread { stack, watchdog, .. } = thread;
        // SAFETY: the caller's promise. No reference into the frame is alive meanwhile.
        let left = watchdog.watch(switch, || unsafe { stack.run(function, inner.cast(), switch) });
        match left {
            Left::SetAside => self.set_aside(thread, scope, out),
            _ => self.end_stretch(left, scope, output, start),
        }
    }

    /// Takes the thread's stack and the caller's buffer away with the call, and leaves others.
    #[cold]
    fn set_aside(&mut self, thread: &mut Thread, scope: &Scope, out: &mut Vec<u8>) -> Exit {
        match thread.take_stack() {
            Ok(stack) => {
                let out = mem::replace(out, out.clone());
                self.stay_aside(Aside { stack, out }, thread, scope)
            }
            Err(error) => self.fail(error),
        }
    }

    #[cold]
    fn resume_aside(&mut self, thread: &mut Thread, scope: &Scope, out: &mut Vec<u8>) -> Exit {
        let mut aside = self.inner().aside.take().expect("it is set aside");
        self.state().meter.begin_slice(true);
        let (start, mut output) = (aside.out.len(), Output(&mut aside.out));
        let (_, switch) = self.share(scope, &mut output);
        // SAFETY: the frame has kept the call's stack and memory, and `scope` has its function.
        let left = unsafe { thread.watchdog.resume(switch) };
        if left == Left::SetAside {
            return self.stay_aside(aside, thread, scope);
        }
        let exit = self.end_stretch(left, scope, output, start);
        out.extend_from_slice(&aside.out[start..]);
        thread.give_back(aside.stack);
        exit
    }

    fn stay_aside(&mut self, aside: Aside, thread: &mut Thread, scope: &Scope) -> Exit {
        let state = self.state();
        if let Err(error) = state.meter.end_slice(watchdog::ALERT, scope.function) {
            thread.give_back(aside.stack);
            return self.fail(error);
        }
        state.txn.pin_reads(scope.tenant, scope.turn);
        self.inner().aside = Some(aside);
        Exit::SetAside
    }

    /// Lets host functions find what the coming stretch runs in.
    #[inline(always)]
    fn share(&mut self, scope: &Scope, output: &mut Output) -> (*mut Inner, *mut Switch) {
        let inner = self.inner();
        (inner.scope, inner.output) = (ptr::from_ref(scope).cast(), ptr::from_mut(output).cast());
        let inner = self.0.as_ptr();
        // SAFETY: the frame owns it.
        (inner, unsafe { &raw mut (*inner).switch })
    }

    /// `start` is where the call's part of `output` begins.
    #[inline(always)]
    fn end_stretch(&mut self, left: Left, scope: &Scope, mut output: Output, start: usize) -> Exit {
        let Inner { context, state, .. } = self.inner();
        let kind = match left {
            Left::Yielded => {
                state.txn.pin_reads(scope.tenant, scope.turn);
                return Exit::Yielded;
            }
            Left::Returned => None,
            Left::Failed => Some(ErrorKind::Function),
            Left::BadArguments => Some(ErrorKind::Invalid),
            Left::Abandoned if state.waits_until_ms.is_some() => {
                let exit = Exit::Waits(state.waits_until_ms.unwrap_or_default());
                self.abandon();
                return exit;
            }
            _ => {
                let error = state.stop.take().unwrap_or_else(|| fault_error(left, scope));
                return self.fail(error);
            }
        };
        output.keep(context);
        match (state.spare_bytes(context, scope), kind) {
            (Ok(_), None) => {
                self.clear();
                Exit::Returned
            }
            (Ok(_), Some(kind)) => {
                self.fail(Error::new(kind, String::from_utf8_lossy(&output.0[start..])))
            }
            (Err(error), _) => self.fail(error),
        }
    }

    #[cold]
    fn fail(&mut self, error: Error) -> Exit {
        self.abandon();
        Exit::Failed(error)
    }

    #[inline]
    fn inner(&mut self) -> &mut Inner {
        // SAFETY: the frame owns it, and no extension code is running in it.
        unsafe { self.0.as_mut() }
    }
}

#[cold]
fn fault_error(left: Left, scope: &Scope) -> Error {
    if left == Left::Overflowed {
        return scope.function.kills.note(format!(
            "the call overflowed its stack of {} MiB; recurse less deeply, and keep large values in a Vec",
            STACK_BYTES >> 20
        ));
    }
    let (tenant, function) = (scope.tenant.id().0, &scope.function.full_name);
    tracing::error!(tenant, function, "extension code faulted, which safe Rust does only to abort");
    scope.function.kills.note("the call aborted, or faulted".to_owned())
}

impl Drop for Frame {
    fn drop(&mut self) {
        // SAFETY: it is the box that `new` leaked.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}
