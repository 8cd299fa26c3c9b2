//! Makes harmless what DPDK leaves in the process: descriptors that a child would inherit, and
//! threads that would keep their capabilities after the server has dropped its own.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::time::{Duration, Instant};
use std::{fs, io, process, thread};

use rustix::thread::{CapabilitySet, CapabilitySets, Pid, capabilities, set_capabilities};

const DESCRIPTORS: &str = "/proc/self/fd";
const THREADS: &str = "/proc/self/task";

/// How long DPDK's threads get to answer a signal.
const PATIENCE: Duration = Duration::from_secs(10);

/// What the process had before DPDK started.
pub struct Inventory {
    descriptors: BTreeSet<c_int>,
    threads: BTreeSet<c_int>,
}

impl Inventory {
    pub fn take() -> io::Result<Self> {
        Ok(Self { descriptors: list(DESCRIPTORS)?, threads: list(THREADS)? })
    }

    /// Has each newer descriptor close on `exec`, and each newer thread drop its capabilities.
    pub fn confine_the_rest(self) -> io::Result<()> {
        for &descriptor in list(DESCRIPTORS)?.difference(&self.descriptors) {
            // SAFETY: it takes no pointer, and closes nothing in this process.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }

        // Only a thread itself can drop its capabilities, and these run no code of ours but a handler.
        let (signal, deadline) = (libc::SIGRTMAX(), Instant::now() + PATIENCE);
        // SAFETY: the handler makes one system call, and leaves `errno` alone.
        let earlier = unsafe { libc::signal(signal, disarm as extern "C" fn(_) as usize) };
        // A thread may start another before its signal comes.
        while let Some(&armed) = list(THREADS)?.difference(&self.threads).find(|it| is_armed(**it))
        {
            // SAFETY: it takes no pointer, and the signal has a handler.
            unsafe { libc::syscall(libc::SYS_tgkill, process::id(), armed, signal) };
            while is_armed(armed) {
                if deadline < Instant::now() {
                    return Err(io::Error::other("a driver's thread keeps its capabilities"));
                }
                thread::sleep(Duration::from_millis(1));
            }
        }
        // SAFETY: it is the handler that was there, and none of our signals is pending.
        unsafe { libc::signal(signal, earlier) };
        Ok(())
    }
}

extern "C" fn disarm(_signal: c_int) {
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    // The thread that waits for this sees a failure.
    _ = set_capabilities(None, sets);
}

fn is_armed(thread: c_int) -> bool {
    capabilities(Pid::from_raw(thread)).is_ok_and(|sets| !sets.permitted.is_empty())
}

/// The numbers in a folder of `/proc`.
fn list(folder: &str) -> io::Result<BTreeSet<c_int>> {
    let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let paths: Vec<_> = entries.collect::<io::Result<_>>()?;
    // The descriptor that read the folder is closed by now, and its number free for DPDK.
    let lasting = paths.iter().filter(|path| path.symlink_metadata().is_ok());
    Ok(lasting.filter_map(|path| path.file_name()?.to_str()?.parse().ok()).collect())
}
