//! Runs a build on a thread of its own that gives way to the server's work. The threads and
//! processes that it starts inherit its priority, and the caller's is left alone.

use std::{io, panic, thread};

use rustix::process::{getpid, getpriority_process, setpriority_process};
use rustix::thread::{sched_getaffinity, sched_setaffinity};

use crate::{Error, sys};

/// Worth a tenth of a core that a worker saturates, so a build still gets 6 s of CPU time before
/// its deadline. At 19 it would get under 1 s, and an ordinary push could fail.
const NICE: i32 = 10;

/// Runs `work` at low priority, and waits for it.
pub(crate) fn in_background<T: Send>(
    work: impl FnOnce() -> Result<T, Error> + Send,
) -> Result<T, Error> {
    on_own_thread("tenon-build", || {
        give_way()?;
        work()
    })
}

/// Runs `work` on a new thread, so that what it does to that thread ends with it.
pub(crate) fn on_own_thread<T: Send>(
    name: &str,
    work: impl FnOnce() -> Result<T, Error> + Send,
) -> Result<T, Error> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().name(name.into()).spawn_scoped(scope, work)?;
        thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
    })
}

fn give_way() -> io::Result<()> {
    // The caller may be pinned to a busy core. The main thread's cores are the process's.
    _ = sched_getaffinity(Some(getpid())).and_then(|cores| sched_setaffinity(None, &cores));
    // These fail for a thread that is lower already, and where a container forbids them.
    _ = sys::schedule_as_batch();
    _ = sys::lower_io_priority();
    if getpriority_process(None)? < NICE {
        setpriority_process(None, NICE)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use rustix::thread::{CpuSet, sched_getcpu};

    use super::*;

    #[test]
    fn a_build_runs_low_and_unpinned_and_its_caller_stays_as_it_was() {
        let (cores, nice) = (sched_getaffinity(None).unwrap(), getpriority_process(None).unwrap());
        let mut pinned = CpuSet::new();
        pinned.set(sched_getcpu());
        sched_setaffinity(None, &pinned).unwrap();

        let script = "nice; ionice; chrt -p $$ | grep -o 'SCHED_.*'; nproc";
        let child = in_background(|| Ok(Command::new("sh").args(["-c", script]).output()?));
        assert_eq!(
            String::from_utf8(child.unwrap().stdout).unwrap(),
            format!("{}\nbest-effort: prio 7\nSCHED_BATCH\n{}\n", nice.max(NICE), cores.count())
        );
        assert_eq!(sched_getaffinity(None).unwrap(), pinned);
        assert_eq!(getpriority_process(None).unwrap(), nice);
    }

    #[test]
    fn a_caller_that_is_lower_already_can_build() {
        setpriority_process(None, 19).unwrap();
        assert_eq!(in_background(|| Ok(getpriority_process(None))).unwrap(), Ok(19));
    }
}
