//! Runs a child process within limits on time, memory and output. Every child starts here.

use std::io::{self, PipeReader, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions};
use rustix::process::{getrlimit, kill_process_group, prlimit, waitid};

use crate::{Error, confine};

const TIME_LIMIT: Duration = Duration::from_secs(60);
const MEMORY_LIMIT_BYTES: u64 = 2 << 30;
const FILE_LIMIT_BYTES: u64 = 256 << 20;
const DESCRIPTOR_LIMIT: u64 = 256;

/// How much of a child's output is kept. The rest is read and dropped.
const OUTPUT_LIMIT_BYTES: usize = 16 << 20;

/// What the processes of one build may use.
#[derive(Clone, Copy)]
pub(crate) struct Budget {
    deadline: Instant,
}

/// A child that ended by itself.
pub(crate) struct Finished {
    pub succeeded: bool,
    /// Its standard output and error together.
    pub output: String,
}

impl Budget {
    pub fn starting_now() -> Self {
        Self { deadline: Instant::now() + TIME_LIMIT }
    }

    /// Runs `command` confined to its working folder.
    pub fn run(self, command: Command) -> Result<Finished, Error> {
        self.supervise(command, confine::spawn)
    }

    /// Runs `command` with the server's files and environment, which a toolchain's proxy needs to
    /// find the toolchain. It must be given nothing of a tenant's.
    pub fn run_unconfined(self, command: Command) -> Result<Finished, Error> {
        self.supervise(command, |command| Ok(command.spawn()?))
    }

    /// Starts `command` with `spawn`, and ends every process that it started.
    fn supervise(
        self,
        mut command: Command,
        spawn: fn(&mut Command) -> Result<Child, Error>,
    ) -> Result<Finished, Error> {
        let (reader, writer) = io::pipe()?;
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).process_group(0);
        let mut child = spawn(&mut command)?;
        drop(command); // It holds the pipe's other end open.
        let pid = Pid::from_child(&child);
        let output = Self::impose(pid).and_then(|()| self.read_to_end(reader));
        if output.is_ok() {
            let exited = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            _ = retry_on_intr(|| waitid(WaitId::Pid(pid), exited));
        }
        // The child is not reaped yet, so the group's number cannot be anyone else's.
        _ = kill_process_group(pid, Signal::KILL);
        let status = child.wait()?;
        let output = String::from_utf8_lossy(&output?).into_owned();
        match status.signal().and_then(Signal::from_named_raw) {
            None => Ok(Finished { succeeded: status.success(), output }),
            Some(Signal::XCPU) => Err(out_of_time()),
            Some(Signal::XFSZ) => {
                Err(over_limit(&format!("{} MiB a file", FILE_LIMIT_BYTES >> 20)))
            }
            Some(_) => Err(out_of_memory()),
        }
    }

    /// Limits a child from outside. Doing it between `fork` and `exec` would rule out `vfork`, and
    /// copy the page tables of a server's whole heap.
    fn impose(pid: Pid) -> Result<(), Error> {
        let limits = [
            (Resource::Data, MEMORY_LIMIT_BYTES),
            (Resource::Fsize, FILE_LIMIT_BYTES),
            (Resource::Nofile, DESCRIPTOR_LIMIT),
            (Resource::Core, 0),
            // Ends a child that outlives us. Otherwise the deadline comes first.
            (Resource::Cpu, 2 * TIME_LIMIT.as_secs()),
        ];
        for (resource, limit) in limits {
            let limit = Some(limit.min(getrlimit(resource).current.unwrap_or(u64::MAX)));
            match prlimit(Some(pid), resource, Rlimit { current: limit, maximum: limit }) {
                Ok(_) | Err(Errno::SRCH) => {}
                Err(errno) => return Err(io::Error::from(errno).into()),
            }
        }
        Ok(())
    }

    fn read_to_end(self, mut reader: PipeReader) -> Result<Vec<u8>, Error> {
        let (mut output, mut chunk) = (Vec::new(), [0; 16 << 10]);
        loop {
            let left = self.deadline.checked_duration_since(Instant::now());
            let left =
                left.and_then(|left| Timespec::try_from(left).ok()).ok_or_else(out_of_time)?;
            match poll(&mut [PollFd::new(&reader, PollFlags::IN)], Some(&left)) {
                Ok(0) | Err(Errno::INTR) => continue,
                ready => ready.map_err(io::Error::from)?,
            };
            match reader.read(&mut chunk)? {
                0 => return Ok(output),
                len => output.extend(&chunk[..len.min(OUTPUT_LIMIT_BYTES - output.len())]),
            }
        }
    }
}

fn out_of_time() -> Error {
    over_limit(&format!("{} s", TIME_LIMIT.as_secs()))
}

/// The error for a compiler that crashed or could not allocate.
pub(crate) fn out_of_memory() -> Error {
    let limit = MEMORY_LIMIT_BYTES >> 30;
    over_limit(&format!("{limit} GiB of memory, or overflowed the compiler's stack"))
}

fn over_limit(limit: &str) -> Error {
    Error::Limit(format!(
        "the build went over its limit of {limit}; simplify its macros, constants and types"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str, folder: &tempfile::TempDir) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script]).current_dir(folder);
        confine::allow_reading(&mut command, ["/bin", "/usr/bin", "/dev/zero"]);
        command
    }

    #[test]
    fn the_deadline_ends_the_child_and_its_children() {
        let folder = tempfile::tempdir().unwrap();
        let command = shell("sleep 600 & echo $! > pid; wait", &folder);
        let deadline = Instant::now() + Duration::from_secs(1);
        let outcome = Budget { deadline }.run(command);
        assert!(matches!(outcome, Err(Error::Limit(text)) if text.contains("60 s")));

        let pid = std::fs::read_to_string(folder.path().join("pid")).unwrap();
        let stat = || std::fs::read_to_string(format!("/proc/{}/stat", pid.trim()));
        while stat().is_ok_and(|stat| !stat.contains(") Z")) {
            assert!(deadline.elapsed() < Duration::from_secs(10), "the grandchild lives on");
            std::thread::yield_now();
        }
    }

    #[test]
    fn a_flood_of_output_is_cut() {
        let folder = tempfile::tempdir().unwrap();
        let flood = shell("head -c 20000000 /dev/zero", &folder);
        let finished = Budget::starting_now().run(flood).unwrap();
        assert!(finished.succeeded);
        assert_eq!(finished.output.len(), OUTPUT_LIMIT_BYTES);
    }

    #[test]
    fn descriptors_and_files_are_held_to_their_limits() {
        let folder = tempfile::tempdir().unwrap();
        let script = "until [ $(ulimit -n) = 256 ]; do :; done; exec truncate -s 257M big";
        let outcome = Budget::starting_now().run(shell(script, &folder));
        assert!(matches!(outcome, Err(Error::Limit(text)) if text.contains("256 MiB a file")));
    }
}
