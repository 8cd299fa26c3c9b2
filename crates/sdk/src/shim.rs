//! The trusted side of a dylib: what the compiler's generated glue calls. An extension cannot.
//!
//! For `pub async fn get(db: &Db, key: &[u8])` in the crate `extension`, the glue is:
//!
//! ```text
//! #[global_allocator]
//! static HEAP: shim::Allocator = unsafe { shim::Allocator::new() };
//!
//! #[panic_handler]
//! fn panic(info: &core::panic::PanicInfo) -> ! {
//!     unsafe { shim::panic(info) }
//! }
//!
//! unsafe extern "C" fn get(context: *mut abi::Context) -> abi::Status {
//!     unsafe {
//!         shim::run(context, |db, args| Ok(extension::get(db, shim::Param::take(args, "key")?)))
//!     }
//! }
//!
//! #[unsafe(no_mangle)]
//! static tenon_extension: abi::Manifest = abi::Manifest::new(&[get]);
//! ```
#![allow(unsafe_code)]

use alloc::format;
use core::alloc::{GlobalAlloc, Layout};
use core::fmt::{self, Write};
use core::panic::PanicInfo;
use core::pin::Pin;
use core::ptr;
use core::task::{self, Poll, Waker};

use crate::abi::{CONTEXT_OFFSET, Context, STACK_BYTES, Slice, Status};
pub use crate::output::Output;
pub use crate::param::Param;
use crate::wire::{List, Sink};
use crate::{Args, Db, Error, Result, heap};

/// Starts or resumes a call. `start` takes the arguments and makes the function's coroutine.
///
/// # Safety
/// `context` is a live call's, and every resumption of that call passes the same `start`.
#[inline]
pub unsafe fn run<F: Future<Output: Output>>(
    context: *mut Context,
    start: impl FnOnce(&'static Db, &mut Args) -> Result<F>,
) -> Status {
    // SAFETY: `Db` wraps a context, and the context and its arguments outlive the coroutine, which
    // lies unmoved in the call's heap. It is never dropped: the host takes the whole heap back.
    unsafe {
        let mut output = OutputSink(context);
        if (*context).state.is_null() {
            let mut args = Args(List::checked((*context).args.get()));
            let coroutine = match start(&*context.cast::<Db>(), &mut args) {
                Ok(coroutine) if args.is_empty() => coroutine,
                Ok(_) => return output.fail(Status::BadArguments, &too_many(&args)),
                Err(error) => return output.fail(Status::BadArguments, &error),
            };
            let state = heap::allocate(context, Layout::new::<F>());
            state.cast::<F>().write(coroutine);
            (*context).state = state;
        }
        let coroutine = Pin::new_unchecked(&mut *(*context).state.cast::<F>());
        match coroutine.poll(&mut task::Context::from_waker(Waker::noop())) {
            Poll::Pending => Status::Yielded,
            Poll::Ready(result) => match result.encode(&mut output) {
                Ok(()) => Status::Returned,
                Err(error) => output.fail(Status::Failed, &error),
            },
        }
    }
}

#[cold]
fn too_many(rest: &Args) -> Error {
    format!("too many arguments: {} more than the function takes", rest.len()).into()
}

/// The running call's output buffer.
struct OutputSink(*mut Context);

impl OutputSink {
    /// Replaces the output with the text of `error`.
    #[cold]
    fn fail(&mut self, status: Status, error: &Error) -> Status {
        // SAFETY: the context is the running call's.
        unsafe { (*self.0).output.len = 0 };
        self.write(error.message().as_bytes());
        status
    }
}

impl Sink for OutputSink {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        // SAFETY: the context is the running call's, and `grow_output` returns only with room.
        unsafe {
            let output = &raw mut (*self.0).output;
            if (*output).capacity - (*output).len < bytes.len() {
                ((*self.0).host.grow_output)(self.0, bytes.len());
            }
            let end = (*output).start.add((*output).len);
            ptr::copy_nonoverlapping(bytes.as_ptr(), end, bytes.len());
            (*output).len += bytes.len();
        }
    }
}

/// Finds the running call from the stack's address, so that a dylib needs no writable static.
///
/// # Safety
/// This thread is on an extension stack.
#[inline]
unsafe fn running_call() -> *mut Context {
    let on_stack = 0u8;
    let base = (&raw const on_stack).expose_provenance() & !(STACK_BYTES - 1);
    // SAFETY: the host stores the pointer there before it switches to the stack.
    unsafe { ptr::with_exposed_provenance::<*mut Context>(base + CONTEXT_OFFSET).read_volatile() }
}

/// A dylib's global allocator.
pub struct Allocator(());

impl Allocator {
    /// # Safety
    /// It is used on an extension stack only.
    pub const unsafe fn new() -> Self {
        Self(())
    }
}

// SAFETY: `heap` hands out disjoint memory of the layout asked for, and never null.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: promised to `new`.
        unsafe { heap::allocate(running_call(), layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: promised to `new`; no allocation outlives its call.
        unsafe { heap::free(running_call(), start, layout) }
    }

    unsafe fn realloc(&self, start: *mut u8, old: Layout, size: usize) -> *mut u8 {
        // SAFETY: as for `dealloc`, and `GlobalAlloc` promises that the new layout is valid.
        unsafe {
            let new = Layout::from_size_align_unchecked(size, old.align());
            heap::resize(running_call(), start, old, new)
        }
    }
}

/// Ends the call with the panic's place and message.
///
/// # Safety
/// This thread is on an extension stack.
pub unsafe fn panic(info: &PanicInfo) -> ! {
    let mut text = PanicText { bytes: [0; 1024], len: 0 };
    // An error here means that the text was cut short.
    _ = match info.location() {
        Some(place) => write!(text, "panicked at {place}: {}", info.message()),
        None => write!(text, "panicked: {}", info.message()),
    };
    // SAFETY: the caller's promise; the host copies the text before it leaves this stack.
    unsafe {
        let context = running_call();
        ((*context).host.panic)(context, Slice::new(&text.bytes[..text.len]))
    }
}

/// A bounded message that needs no heap.
struct PanicText {
    bytes: [u8; 1024],
    len: usize,
}

impl Write for PanicText {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = &mut self.bytes[self.len..];
        let taken = text.len().min(room.len());
        room[..taken].copy_from_slice(&text.as_bytes()[..taken]);
        self.len += taken;
        if taken == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}
