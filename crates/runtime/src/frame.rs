//! A frame: the memory that a call and the host share, and the way into extension code.
#![allow(unsafe_code)]

use std::ptr::{self, NonNull};

use tenon_protocol::{Error, ErrorKind};
use tenon_sdk::abi::{self, Buffer, Context, Slice, Status};

use crate::host::HOST;
use crate::running::{Running, Scope, State};
use crate::stack::{HostStack, Stack};

/// The memory that a frame keeps for the arguments, and for the output, of its next call.
const KEPT_BYTES: usize = 128 << 10;

/// How a stretch of extension code ended.
pub enum Exit {
    /// The frame's output holds the result.
    Returned,
    Yielded,
    Failed(Error),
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
    pub host_stack: HostStack,
    /// Set while extension code runs.
    pub scope: *const Scope<'static>,
    pub state: State,
}

impl Frame {
    pub fn new() -> Self {
        let mut state = State::default();
        let context = Context {
            host: &HOST,
            args: Slice::NULL,
            state: ptr::null_mut(),
            fuel: 0,
            output: Buffer { start: ptr::dangling_mut(), len: 0, capacity: 0 },
            heap: state.arena.reset(),
        };
        let inner = Inner { context, host_stack: HostStack::default(), scope: ptr::null(), state };
        Self(Box::leak(Box::new(inner)).into())
    }

    #[inline]
    pub fn state(&mut self) -> &mut State {
        &mut self.inner().state
    }

    /// Whether an attempt has yielded and can be resumed.
    #[inline]
    pub fn is_suspended(&mut self) -> bool {
        !self.inner().context.state.is_null()
    }

    /// Takes a copy of the next call's arguments, which must last through its yields and attempts.
    #[inline]
    pub fn set_args(&mut self, args: &[u8]) {
        assert!(!self.is_suspended());
        let Inner { context, state, .. } = self.inner();
        state.args.clear();
        state.args.extend_from_slice(args);
        context.args = Slice::new(&state.args);
    }

    /// What the last attempt returned.
    #[inline]
    pub fn output(&mut self) -> &[u8] {
        let Buffer { start, len, .. } = self.inner().context.output;
        // SAFETY: the extension has written that much of the buffer, which the frame owns.
        unsafe { Slice { start, len }.get() }
    }

    /// Lets go of the memory of a large call that has ended.
    #[inline]
    pub fn trim(&mut self) {
        let Inner { context, state, .. } = self.inner();
        if state.args.capacity().max(state.output.capacity()) > KEPT_BYTES
            && context.state.is_null()
        {
            (state.args, state.output, context.args) = (Vec::new(), Vec::new(), Slice::new(&[]));
            context.output = Buffer { start: ptr::dangling_mut(), len: 0, capacity: 0 };
        }
    }

    /// Starts an attempt, or resumes it, and runs it until it ends or its time slice does.
    ///
    /// # Safety
    /// `function` is of a loaded library, and the same as before if the attempt is suspended. The
    /// arguments are set, and the transaction's attempt has begun and lasts as long as this one.
    #[inline]
    pub unsafe fn run(
        &mut self,
        function: abi::Function,
        stack: &mut Stack,
        scope: &Scope,
    ) -> Exit {
        let is_resumed = self.is_suspended();
        let Inner { context, state, scope: running, .. } = self.inner();
        if !is_resumed {
            context.output.len = 0;
        }
        context.fuel = state.meter.begin_slice(is_resumed);
        *running = ptr::from_ref(scope).cast();

        let inner = self.0.as_ptr();
        // SAFETY: the caller's promise. No reference into the frame is alive meanwhile.
        let status = unsafe { stack.run(function, inner.cast(), &raw mut (*inner).host_stack) };

        if status == Some(Status::Yielded) {
            self.state().txn.pin_reads(scope.tenant, scope.turn);
            return Exit::Yielded;
        }
        let exit = match status {
            Some(Status::Returned) => match self.running(scope).spare_bytes() {
                Ok(_) => Exit::Returned,
                Err(error) => Exit::Failed(error),
            },
            Some(Status::Failed) => self.fail_with_output(ErrorKind::Function),
            Some(_) => self.fail_with_output(ErrorKind::Invalid),
            None => Exit::Failed(self.state().stop.take().expect("an abandoned call has a reason")),
        };
        let Inner { context, state, .. } = self.inner();
        (context.state, context.heap) = (ptr::null_mut(), state.arena.reset());
        exit
    }

    #[cold]
    fn fail_with_output(&mut self, kind: ErrorKind) -> Exit {
        Exit::Failed(Error::new(kind, String::from_utf8_lossy(self.output())))
    }

    #[inline]
    fn running<'a>(&'a mut self, scope: &'a Scope) -> Running<'a> {
        let Inner { context, state, .. } = self.inner();
        Running { context, state, scope }
    }

    #[inline]
    fn inner(&mut self) -> &mut Inner {
        // SAFETY: the frame owns it, and no extension code is running in it.
        unsafe { self.0.as_mut() }
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        // SAFETY: it is the box that `new` leaked.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}
