//! A server's process, which ends when its handle is dropped.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

const START_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Process {
    pub child: Child,
    /// Its working folder, with all that it prints in `log`.
    pub dir: TempDir,
    command: Command,
    ready: &'static str,
}

/// A temporary folder under `target`, since the system's own may be in memory.
pub fn scratch_dir() -> Result<TempDir> {
    Ok(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?)
}

/// A loopback address for a server, which then has the same after a restart.
pub fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}

impl Process {
    /// Starts `command`, waits for a line that holds `ready`, and returns what follows that.
    pub fn start(mut command: Command, ready: &'static str) -> Result<(Self, String)> {
        let dir = scratch_dir()?;
        let mut process = Self { child: spawn(&mut command, dir.path())?, dir, command, ready };
        process.wait_until_ready().map(|rest| (process, rest))
    }

    pub fn kill(&mut self) -> Result<()> {
        self.child.kill()?;
        Ok(self.child.wait().map(drop)?)
    }

    /// After a kill, runs the same command in the same folder, and waits until it is ready.
    pub fn restart(&mut self) -> Result<()> {
        self.child = spawn(&mut self.command, self.dir.path())?;
        self.wait_until_ready().map(drop)
    }

    fn wait_until_ready(&mut self) -> Result<String> {
        let start = Instant::now();
        loop {
            let ended = self.child.try_wait()?.is_some();
            let log = fs::read_to_string(self.dir.path().join("log"))?;
            let mut lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            match lines.find_map(|line| line.split_once(self.ready)) {
                Some((_, rest)) if !ended => return Ok(rest.trim().to_owned()),
                _ if ended || start.elapsed() > START_TIMEOUT => {
                    bail!("{} did not start:\n{log}", self.command.get_program().display())
                }
                _ => std::thread::sleep(Duration::from_millis(2)),
            }
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // It fails only if the process has ended already.
        _ = self.kill();
    }
}

fn spawn(command: &mut Command, dir: &Path) -> Result<Child> {
    let log = File::create(dir.join("log"))?;
    command.current_dir(dir).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
    command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))
}
