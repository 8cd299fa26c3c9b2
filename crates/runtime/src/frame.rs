//! A frame: the memory that a call and the host share, and the way into extension code.
#![allow(unsafe_code)]

use std::ptr::{self, NonNull};

use tenon_protocol::{Error, ErrorKind};
use tenon_sdk::abi::{self, Buffer, Context, Slice, Status};

use crate::host::HOST;
use crate::running::{Scope, State};
use crate::stack::{HostStack, Stack};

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
    /// Both are set while extension code runs.
    pub scope: *const Scope<'static>,
    pub output: *mut Output<'static>,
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
        let inner = Inner {
            context,
            host_stack: HostStack::default(),
            scope: ptr::null(),
            output: ptr::null_mut(),
            state,
        };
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

    /// Lets go of the large arguments of a call that has ended.
    #[inline]
    pub fn trim(&mut self) {
        let Inner { context, state, .. } = self.inner();
        if state.args.capacity() > KEPT_BYTES && context.state.is_null() {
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
        stack: &mut Stack,
        scope: &Scope,
        out: &mut Vec<u8>,
    ) -> Exit {
        let is_resumed = self.is_suspended();
        let inner = self.inner();
        let (start, mut output) = (out.len(), Output::lend(out, &mut inner.context));
        inner.context.fuel = inner.state.meter.begin_slice(is_resumed);
        (inner.scope, inner.output) = (ptr::from_ref(scope).cast(), (&raw mut output).cast());

        let inner = self.0.as_ptr();
        // SAFETY: the caller's promise. No reference into the frame is alive meanwhile.
        let status = unsafe { stack.run(function, inner.cast(), &raw mut (*inner).host_stack) };

        let Inner { context, state, .. } = self.inner();
        let failure = match status {
            Some(Status::Yielded) => {
                state.txn.pin_reads(scope.tenant, scope.turn);
                return Exit::Yielded;
            }
            Some(status) => {
                output.keep(context);
                let kind =
                    if status == Status::Failed { ErrorKind::Function } else { ErrorKind::Invalid };
                match state.spare_bytes(context, scope) {
                    Ok(_) if status == Status::Returned => None,
                    Ok(_) => Some(Error::new(kind, String::from_utf8_lossy(&out[start..]))),
                    Err(error) => Some(error),
                }
            }
            None => Some(state.stop.take().expect("an abandoned call has a reason")),
        };
        (context.state, context.heap) = (ptr::null_mut(), state.arena.reset());
        failure.map_or(Exit::Returned, Exit::Failed)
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
