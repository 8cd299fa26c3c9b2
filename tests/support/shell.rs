//! Runs the `tenon` binary as a user would, in a temporary folder with a server of its own.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};

use tempfile::TempDir;

pub struct Shell {
    server: Option<Child>,
    folder: TempDir,
    /// More variables for each command.
    pub env: Vec<(&'static str, String)>,
}

impl Shell {
    /// An empty folder, with no server.
    pub fn new() -> Self {
        Self { server: None, folder: tempfile::tempdir().unwrap(), env: Vec::new() }
    }

    /// A folder in which `tenon serve` has said that it is ready.
    pub fn serving() -> Self {
        let mut shell = Self::new();
        shell.serve("");
        shell
    }

    /// Starts `tenon serve` with more flags, and returns its first line.
    pub fn serve(&mut self, flags: &str) -> String {
        self.start(&mut self.command(&format!("serve --listen 127.0.0.1:0 --workers 1 {flags}")))
    }

    /// Starts a server by any [`command`](Self::command), and returns its first line.
    pub fn start(&mut self, command: &mut Command) -> String {
        let server = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let stdout = self.server.insert(server).stdout.as_mut().unwrap();
        let mut line = String::new();
        BufReader::new(stdout).read_line(&mut line).unwrap();
        assert!(line.starts_with("ready"), "{}", self.stop("KILL").1);
        line
    }

    pub fn pid(&self) -> u32 {
        self.server.as_ref().unwrap().id()
    }

    pub fn signal(&self, signal: &str) {
        let kill = format!("kill -{signal} {}", self.pid());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Reads the server's log up to a line that has `part`, and returns that line.
    #[allow(dead_code, reason = "not every test follows the log")]
    pub fn await_log(&mut self, part: &str) -> String {
        let log = self.server.as_mut().unwrap().stderr.as_mut().unwrap();
        // A larger buffer would swallow later lines.
        let mut lines = BufReader::with_capacity(1, log).lines().map(Result::unwrap);
        lines.find(|line| line.contains(part)).expect("the server has ended")
    }

    /// Sends the server a signal, and returns its exit status and what it logged.
    pub fn stop(&mut self, signal: &str) -> (Option<i32>, String) {
        self.signal(signal);
        let mut server = self.server.take().unwrap();
        let mut log = String::new();
        server.stderr.take().unwrap().read_to_string(&mut log).unwrap();
        (server.wait().unwrap().code(), log)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The URL that the server keeps for `admin` or `default`.
    #[allow(dead_code, reason = "not every test signs in by itself")]
    pub fn url(&self, name: &str) -> tenon_client::Url {
        let path = self.path(&format!("tenon-data/{name}.url"));
        std::fs::read_to_string(path).unwrap().parse().unwrap()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    /// The binary with the words of `line` as its arguments.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tenon"));
        command.args(line.split_whitespace()).current_dir(&self.folder);
        command.env_remove("TENON_URL").stdin(Stdio::null());
        // No test may reach the user's own object store.
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"AWS_") {
                command.env_remove(name);
            }
        }
        command.envs(self.env.iter().cloned());
        command
    }

    /// Runs a command that must succeed, and returns its standard output.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        String::from_utf8(succeed(&mut self.command(line)).stdout).unwrap()
    }

    /// The same, with more arguments and output that may be any bytes.
    #[track_caller]
    pub fn ok_with(&self, line: &str, more: &[&[u8]]) -> Vec<u8> {
        use std::os::unix::ffi::OsStrExt;
        succeed(self.command(line).args(more.iter().map(|arg| OsStr::from_bytes(arg)))).stdout
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> serde_json::Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    /// Runs a command that must exit with `status` and no result, and returns its standard error.
    #[track_caller]
    pub fn fails(&self, status: i32, line: &str) -> String {
        let output = self.command(line).output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!(
            (output.status.code(), &output.stdout[..]),
            (Some(status), &b""[..]),
            "{stderr}"
        );
        stderr
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        if let Some(server) = &mut self.server {
            _ = server.kill();
            _ = server.wait();
        }
    }
}

#[track_caller]
pub fn succeed(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output
}
