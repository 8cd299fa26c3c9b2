//! Starts DPDK's environment layer (EAL), and makes our own threads known to it.

use std::ffi::{CString, c_int};
use std::io::{self, ErrorKind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{ptr, slice};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::*;
use crate::{Config, Error};

/// Returns how many devices EAL has found. It succeeds at most once in a process.
pub fn start(config: &Config) -> Result<u32, Error> {
    static HAS_STARTED: AtomicBool = AtomicBool::new(false);
    if HAS_STARTED.swap(true, Relaxed) {
        return Err(Error::Again);
    }
    let cores = sched_getaffinity(None).map_err(io::Error::from).map_err(Error::Process)?;
    let core = (0..CpuSet::MAX_CPU).find(|&core| cores.is_set(core)).unwrap_or(0);
    let arguments = config.eal_command_line(core).into_iter().map(CString::new);
    let arguments: Vec<_> =
        arguments.collect::<Result<_, _>>().map_err(|cause| Error::Eal(cause.into()))?;
    let count = arguments.len() as c_int;
    let pointers = arguments.into_iter().map(CString::into_raw).chain([ptr::null_mut()]);

    // SAFETY: no other thread is in DPDK yet. The arguments are C strings that EAL may change and
    // keep, since they are never freed.
    let outcome =
        unsafe { tenon_eal_start(count, Vec::from_iter(pointers).leak().as_mut_ptr(), log) };
    // EAL has pinned this thread, and every thread that it started would inherit that.
    sched_setaffinity(None, &cores).map_err(io::Error::from).map_err(Error::Process)?;
    check(outcome).map_err(|cause| match cause.kind() {
        ErrorKind::PermissionDenied | ErrorKind::OutOfMemory if config.uses_huge_pages() => {
            Error::HugePages
        }
        _ => Error::Eal(cause),
    })
}

/// # Safety
///
/// `text` must point to `len` bytes.
unsafe extern "C" fn log(is_warning: bool, text: *const u8, len: usize) {
    // SAFETY: the caller's promise.
    let text = String::from_utf8_lossy(unsafe { slice::from_raw_parts(text, len) });
    match text.trim() {
        "" => {}
        said if is_warning => tracing::warn!(said, "DPDK reports trouble"),
        said => tracing::debug!(said, "DPDK reports"),
    }
}

/// Gives this thread a cache of buffers, until it ends. A thread past DPDK's limit goes without.
pub fn enlist_thread() {
    struct Enlisted;
    impl Drop for Enlisted {
        fn drop(&mut self) {
            rte_thread_unregister();
        }
    }
    thread_local!(static ENLISTED: Enlisted = {
        // The TAP driver raises a signal for each frame, which must not land on an extension's stack.
        tenon_block_driver_signals();
        rte_thread_register();
        Enlisted
    });
    ENLISTED.with(|_| {});
}
