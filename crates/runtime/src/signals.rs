//! Installs signal handlers in a process that may have its own, and passes on what is not ours.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::{io, mem, ptr};

use memmap2::{MmapOptions, MmapRaw};

/// Rust's own alternate stack has 8 KiB, which the registers of a recent processor nearly fill.
const ALTERNATE_STACK_BYTES: usize = 128 << 10;

pub type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// What each standard signal did before.
static EARLIER: [OnceLock<libc::sigaction>; 32] = [const { OnceLock::new() }; 32];

/// Handles `signal` from now on, with `blocked` held back meanwhile. Call it once for each signal.
pub fn install(signal: c_int, handler: Handler, flags: c_int, blocked: c_int) {
    // SAFETY: both actions are valid. The earlier one is noted first, as ours may run at once.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        EARLIER[signal as usize].set(action).expect("a handler is installed once");
        (action.sa_sigaction, action.sa_mask) = (handler as usize, set_of(&[blocked]));
        action.sa_flags = flags | libc::SA_SIGINFO | libc::SA_RESTART;
        libc::sigaction(signal, &action, ptr::null_mut());
    }
}

/// Calls the handler that `signal` had before. Returns false if it had none.
///
/// # Safety
/// The arguments are those of the handler that calls.
pub unsafe fn pass_on(signal: c_int, info: *mut libc::siginfo_t, registers: *mut c_void) -> bool {
    let is_handler =
        |it: &&libc::sigaction| ![libc::SIG_DFL, libc::SIG_IGN].contains(&it.sa_sigaction);
    let Some(earlier) = EARLIER[signal as usize].get().filter(is_handler) else { return false };
    // SAFETY: its flags say which kind of function it is.
    unsafe {
        match earlier.sa_flags & libc::SA_SIGINFO {
            0 => mem::transmute::<usize, extern "C" fn(c_int)>(earlier.sa_sigaction)(signal),
            _ => mem::transmute::<usize, Handler>(earlier.sa_sigaction)(signal, info, registers),
        }
    }
    true
}

/// Has `signal` do what it does with no handler, once the handler that calls has returned.
pub fn raise_unhandled(signal: c_int) {
    // SAFETY: neither touches memory.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

/// Blocks or unblocks `signals` for this thread, and returns what was blocked before.
pub fn mask(how: c_int, signals: &[c_int]) -> libc::sigset_t {
    let mut before = set_of(&[]);
    // SAFETY: both sets are valid.
    unsafe { libc::pthread_sigmask(how, &set_of(signals), &mut before) };
    before
}

fn set_of(signals: &[c_int]) -> libc::sigset_t {
    // SAFETY: the set is initialized before it is added to.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        signals.iter().for_each(|signal| _ = libc::sigaddset(&mut set, *signal));
        set
    }
}

/// Where this thread handles a signal that its own stack has no room for.
pub struct AlternateStack(MmapRaw);

impl AlternateStack {
    /// Gives this thread one, until it is dropped.
    pub fn install() -> io::Result<Self> {
        let map = MmapRaw::from(MmapOptions::new().len(ALTERNATE_STACK_BYTES).stack().map_anon()?);
        let stack =
            libc::stack_t { ss_sp: map.as_mut_ptr().cast(), ss_flags: 0, ss_size: map.len() };
        // SAFETY: the mapping stays until the thread has been told to leave it.
        match unsafe { libc::sigaltstack(&stack, ptr::null_mut()) } {
            0 => Ok(Self(map)),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// The one that this thread has now.
    pub fn current() -> libc::stack_t {
        let mut stack = libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: 0, ss_size: 0 };
        // SAFETY: it only fills `stack`.
        unsafe { libc::sigaltstack(ptr::null(), &mut stack) };
        stack
    }
}

impl Drop for AlternateStack {
    fn drop(&mut self) {
        let mut stack = Self::current();
        if stack.ss_sp == self.0.as_mut_ptr().cast() {
            stack.ss_flags = libc::SS_DISABLE;
            // SAFETY: the thread goes on with none.
            unsafe { libc::sigaltstack(&stack, ptr::null_mut()) };
        }
    }
}
