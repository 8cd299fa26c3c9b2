//! The binary interface between the host and an extension's dylib. Nothing else crosses.
//!
//! The dylib exports one [`Manifest`] and imports nothing of the host's. The host runs a
//! [`Function`] on a stack of its making, with a [`Context`] that it owns:
//!
//! ```text
//! base, aligned to STACK_BYTES                                      base + STACK_BYTES
//! | guard pages |          <- frames grow down          | *mut Context | 8 spare bytes |
//! ```
//!
//! Any [`Host`] function may never return: at a limit, the host abandons the call where it stands
//! and runs no destructor. That leaks nothing, since all that a call holds is the host's.
#![allow(unsafe_code)]

use core::ptr;

/// Changes with any layout or meaning in this file. The host loads only its own version.
pub const VERSION: u32 = 2;

/// The name under which a dylib exports its [`Manifest`].
pub const MANIFEST_SYMBOL: &str = "tenon_extension";

/// The size and the alignment of the stack that extension code runs on.
pub const STACK_BYTES: usize = 2 << 20;

/// Where the pointer to the running call's [`Context`] lies, from the base of the stack.
pub const CONTEXT_OFFSET: usize = STACK_BYTES - 16;

/// The expiry time of a record that has none.
pub const NEVER: u64 = u64::MAX;

/// The smallest allocation from a [`Heap`], and the alignment of all of them.
pub const HEAP_UNIT_BYTES: usize = 16;

/// A [`Heap`] serves this many sizes, each twice the one before. Larger ones are host blocks.
pub const HEAP_CLASSES: usize = 8;

/// What a dylib offers.
#[repr(C)]
pub struct Manifest {
    pub version: u32,
    pub function_count: usize,
    pub functions: *const Function,
}

// SAFETY: a manifest points at an immutable static array.
unsafe impl Sync for Manifest {}

impl Manifest {
    pub const fn new(functions: &'static [Function]) -> Self {
        Self { version: VERSION, function_count: functions.len(), functions: functions.as_ptr() }
    }
}

/// Starts a call, or resumes it if [`Context::state`] is set.
pub type Function = unsafe extern "C" fn(*mut Context) -> Status;

/// Why a [`Function`] returned.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// The output holds the result, as one encoded value.
    Returned,
    /// The output holds the text of the function's own error.
    Failed,
    /// The output holds text that says why the arguments do not fit the parameters.
    BadArguments,
    /// The call gave up the core and wants to be resumed.
    Yielded,
}

/// One call, as the extension sees it.
#[repr(C)]
pub struct Context {
    pub host: &'static Host,
    /// The arguments, encoded as a [`List`](crate::wire::List). They outlive the call.
    pub args: Slice,
    /// The suspended coroutine, in the call's heap. Null until the call has started.
    pub state: *mut u8,
    /// Counts down at yield points; at zero the extension asks [`Host::refuel`].
    pub fuel: isize,
    pub output: Buffer,
    pub heap: Heap,
    /// Whether the caller has the type of the result, and so takes postcard in place of JSON.
    pub is_caller_typed: bool,
}

/// Borrowed bytes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Slice {
    pub start: *const u8,
    pub len: usize,
}

impl Slice {
    /// Stands for an absent record.
    pub const NULL: Self = Self { start: ptr::null(), len: 0 };

    #[inline]
    pub fn new(bytes: &[u8]) -> Self {
        Self { start: bytes.as_ptr(), len: bytes.len() }
    }

    /// # Safety
    /// The slice is not null, and its bytes stay alive and unchanged for `'a`.
    #[inline]
    pub unsafe fn get<'a>(self) -> &'a [u8] {
        // SAFETY: the caller's promise.
        unsafe { core::slice::from_raw_parts(self.start, self.len) }
    }
}

/// A record that a call has read.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Found {
    pub value: Slice,
    pub expires_at_ms: u64,
    /// The call's own write stays in place only until its next write; any other record, until the
    /// call ends.
    pub is_own_write: bool,
}

impl Found {
    pub const ABSENT: Self = Self { value: Slice::NULL, expires_at_ms: NEVER, is_own_write: false };
}

/// Host memory that the extension appends to.
#[repr(C)]
pub struct Buffer {
    pub start: *mut u8,
    pub len: usize,
    pub capacity: usize,
}

/// The call's small allocations: a bump range from the host, and a free list for each size.
#[repr(C)]
pub struct Heap {
    pub next: *mut u8,
    pub end: *mut u8,
    pub free: [*mut u8; HEAP_CLASSES],
}

/// All that an extension can ask of the host.
#[repr(C)]
pub struct Host {
    /// This and `get_many` return false if a record is cold. The call then yields, and asks again.
    pub get: unsafe extern "C" fn(*mut Context, table: u32, key: Slice, found: *mut Found) -> bool,
    /// Fills `count` elements of `found` from as many `keys`.
    pub get_many: unsafe extern "C" fn(
        *mut Context,
        table: u32,
        keys: *const Slice,
        count: usize,
        found: *mut Found,
    ) -> bool,
    pub put: unsafe extern "C" fn(
        *mut Context,
        table: u32,
        key: &Slice,
        value: Slice,
        expires_at_ms: u64,
    ),
    pub delete: unsafe extern "C" fn(*mut Context, table: u32, key: Slice),
    pub now_ms: unsafe extern "C" fn(*mut Context) -> u64,
    /// What `now_ms` was when the call first waited, or is now if it has not.
    pub started_ms: unsafe extern "C" fn(*mut Context) -> u64,
    /// Gives the attempt up, until what it has read changes or the time is `until_ms`.
    pub wait: unsafe extern "C" fn(*mut Context, until_ms: u64) -> !,
    pub random: unsafe extern "C" fn(*mut Context) -> u64,
    pub log: unsafe extern "C" fn(*mut Context, text: Slice),
    /// Tops up [`Context::fuel`], and returns whether the time slice is spent.
    pub refuel: unsafe extern "C" fn(*mut Context) -> bool,
    /// Gives [`Context::heap`] a new bump range that fits its largest size.
    pub grow_heap: unsafe extern "C" fn(*mut Context),
    /// Makes room for `additional` more bytes in [`Context::output`].
    pub grow_output: unsafe extern "C" fn(*mut Context, additional: usize),
    /// Allocates a block (`block` is null), frees one (`size` is 0) or resizes one.
    pub resize_block:
        unsafe extern "C" fn(*mut Context, block: *mut u8, size: usize, align: usize) -> *mut u8,
    pub panic: unsafe extern "C" fn(*mut Context, text: Slice) -> !,
}
