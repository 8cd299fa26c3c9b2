//! A server's process, which ends when its handle is dropped.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

const START_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Process {
    pub child: Child,
    /// Its working folder, with all that it prints in `log`.
    pub dir: TempDir,
}

impl Process {
    /// Starts `command`, waits for a line that holds `ready`, and returns what follows that.
    pub fn start(command: &mut Command, ready: &str) -> Result<(Self, String)> {
        let (dir, program) = (tempfile::tempdir()?, command.get_program().display().to_string());
        let log = File::create(dir.path().join("log"))?;
        command.current_dir(&dir).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let child = command.spawn().with_context(|| format!("cannot run {program}"))?;
        let (mut process, start) = (Self { child, dir }, Instant::now());
        loop {
            let ended = process.child.try_wait()?.is_some();
            let log = fs::read_to_string(process.dir.path().join("log"))?;
            let mut lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            match lines.find_map(|line| line.split_once(ready)) {
                Some((_, rest)) if !ended => return Ok((process, rest.trim().to_owned())),
                _ if ended || start.elapsed() > START_TIMEOUT => {
                    bail!("{program} did not start:\n{log}")
                }
                _ => std::thread::sleep(Duration::from_millis(2)),
            }
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // It fails only if the process has ended already.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
