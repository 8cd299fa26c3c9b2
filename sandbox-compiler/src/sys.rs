//! The system calls that no library of ours wraps. Each changes only the calling thread, and the
//! threads and processes that it starts.
#![allow(unsafe_code)]

use std::io;

use libc::c_long;

/// Gives this thread a copy of the descriptor table, in which all but the standard three close on
/// `exec`. The rest of the process keeps its own, unchanged.
///
/// From here on the thread must not hand a descriptor to another, take one from it, or close one
/// that it had before: the numbers no longer mean the same to both.
pub(crate) fn withhold_descriptors() -> io::Result<()> {
    let flags = libc::CLOSE_RANGE_UNSHARE | libc::CLOSE_RANGE_CLOEXEC;
    // SAFETY: it takes no pointer, and with these flags it closes nothing.
    check(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, flags) })
}

/// Has this thread share a core by its nice value, and never take one from another on waking.
pub(crate) fn schedule_as_batch() -> io::Result<()> {
    let priority: libc::c_int = 0;
    // SAFETY: the kernel's `sched_param` is one `int`, which outlives the call.
    check(unsafe {
        libc::syscall(libc::SYS_sched_setscheduler, 0, libc::SCHED_BATCH, &raw const priority)
    })
}

/// Gives this thread the last level of the best-effort I/O class. The idle class could starve.
pub(crate) fn lower_io_priority() -> io::Result<()> {
    const WHO_THREAD: c_long = 1;
    const BEST_EFFORT_LAST: c_long = 2 << 13 | 7;
    // SAFETY: it takes no pointer.
    check(unsafe { libc::syscall(libc::SYS_ioprio_set, WHO_THREAD, 0, BEST_EFFORT_LAST) })
}

fn check(result: c_long) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
