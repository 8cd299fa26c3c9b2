//! A stand-in for `rustc` tries the test's own files, listeners and process, confined and free.

use std::net::{TcpListener, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::sync::LazyLock;
use std::{env, fs, process};

use rustix::io::{FdFlags, fcntl_getfd, fcntl_setfd};
use tempfile::TempDir;

use super::*;
use crate::process::Budget;

/// How Landlock refuses, and how the seccomp filter does.
const DENIED: &str = "PermissionDenied";
const FILTERED: &str = "Unsupported";

static STAND_IN: LazyLock<PathBuf> = LazyLock::new(|| {
    let program = env::current_exe().unwrap().with_extension("stand-in");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/stand_in.rs");
    let rustc = Command::new("rustc").args([source, "--edition=2024", "-o"]).arg(&program).status();
    assert!(rustc.unwrap().success());
    program
});

/// A data folder with a cache in it, seen from the scratch folder `cache/build-a`.
struct Data(TempDir);

impl Data {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        for folder in [".", "cache/kit", "cache/build-a", "cache/build-b"] {
            fs::create_dir_all(root.path().join(folder)).unwrap();
            fs::write(root.path().join(folder).join("file"), "as it was").unwrap();
        }
        Self(root)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&*STAND_IN);
        command.args(arguments).current_dir(self.path("cache/build-a")).env("SET", "by us");
        allow_reading(&mut command, [&*STAND_IN, &self.path("cache/kit")]);
        command
    }

    fn confined(&self, arguments: &[&str]) -> String {
        Budget::starting_now().run(self.command(arguments)).unwrap().output
    }

    /// Asserts that confinement is what stops an attempt.
    #[track_caller]
    fn assert_stopped(&self, arguments: &[&str], how: &str) {
        assert_eq!(self.confined(arguments), how, "{arguments:?}");
        let free = Budget::starting_now().run_unconfined(self.command(arguments)).unwrap();
        assert_eq!(free.output, "ok", "{arguments:?}, unconfined");
    }

    #[track_caller]
    fn assert_call_stopped(&self, numbers: &[i64], how: &str) {
        let numbers = Vec::from_iter(numbers.iter().map(i64::to_string));
        let arguments = ["call"].into_iter().chain(numbers.iter().map(String::as_str));
        self.assert_stopped(&Vec::from_iter(arguments), how);
    }
}

#[test]
fn a_build_may_change_its_own_folder_and_read_the_kit() {
    let data = Data::new();
    for attempt in [["write", "new"], ["read", "new"], ["remove", "new"], ["read", "../kit/file"]] {
        assert_eq!(data.confined(&attempt), "ok", "{attempt:?}");
    }
}

#[test]
fn a_build_cannot_read_the_data_another_build_or_the_servers_process() {
    let (data, status) = (Data::new(), format!("/proc/{}/status", process::id()));
    for file in ["../../file", "../build-b/file", &status] {
        data.assert_stopped(&["read", file], DENIED);
    }
    for folder in ["..", "../..", "../build-b"] {
        data.assert_stopped(&["list", folder], DENIED);
    }
    data.assert_stopped(&["link", "../../file"], "CrossesDevices");
}

#[test]
fn a_build_changes_no_file_outside_its_folder() {
    let data = Data::new();
    for file in ["../../file", "../build-b/file", "../kit/file"] {
        data.assert_stopped(&["write", file], DENIED);
        data.assert_stopped(&["truncate", file], FILTERED);
        data.assert_stopped(&["chmod", file], FILTERED);
        data.assert_stopped(&["remove", file], DENIED);
        data.assert_stopped(&["write", file], DENIED);
    }
}

#[test]
fn a_build_can_copy_a_file_but_not_change_the_mode_of_one_that_it_has_open() {
    let data = Data::new();
    let mode = || data.path("cache/kit/file").metadata().unwrap().permissions();
    let before = mode();
    assert_eq!(data.confined(&["copy", "../kit/file"]), "ok");
    assert_eq!(data.confined(&["fchmod", "../kit/file"]), "ok");
    assert_eq!(mode(), before);
}

#[test]
fn a_build_cannot_run_a_program_in_its_folder() {
    let data = Data::new();
    std::os::unix::fs::symlink("/bin/sh", data.path("cache/build-a/allowed")).unwrap();
    assert_eq!(data.confined(&["run", "./allowed"]), "ok");
    // Written by another process, or a child of a test beside this one could hold it open.
    let copy = Command::new("cp").arg("/bin/sh").arg(data.path("cache/build-a/own")).status();
    assert!(copy.unwrap().success());
    data.assert_stopped(&["run", "./own"], DENIED);
}

#[test]
fn a_build_has_no_network() {
    let data = Data::new();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let _unix = UnixListener::bind(data.path("cache/build-a/socket")).unwrap();
    data.assert_stopped(&["tcp", &tcp.local_addr().unwrap().to_string()], FILTERED);
    data.assert_stopped(&["udp", &udp.local_addr().unwrap().to_string()], FILTERED);
    data.assert_stopped(&["unix", "socket"], FILTERED);
}

#[test]
fn a_build_cannot_signal_trace_or_limit_the_server() {
    let (data, server) = (Data::new(), process::id().into());
    for call in [
        &[libc::SYS_kill, server, 0][..],
        &[libc::SYS_tgkill, server, server, 0],
        &[libc::SYS_tkill, server, 0],
        &[libc::SYS_pidfd_open, server],
        &[libc::SYS_fcntl, 1, libc::F_SETOWN.into(), server],
        &[libc::SYS_prlimit64, server],
        &[libc::SYS_ptrace, libc::PTRACE_TRACEME.into()],
    ] {
        data.assert_call_stopped(call, FILTERED);
    }
}

#[test]
fn a_build_sees_only_the_variables_that_it_is_given() {
    assert_eq!(Data::new().confined(&["environment"]), "SET=by us ok");
}

#[test]
fn a_build_inherits_no_descriptor_and_the_server_keeps_its_own() {
    let data = Data::new();
    let file = fs::File::open(data.path("file")).unwrap();
    fcntl_setfd(&file, FdFlags::empty()).unwrap();
    let bad_descriptor = format!("{:?}", std::io::Error::from_raw_os_error(libc::EBADF).kind());
    data.assert_call_stopped(&[libc::SYS_dup, file.as_raw_fd().into()], &bad_descriptor);
    assert_eq!(fcntl_getfd(&file), Ok(FdFlags::empty()));
}

#[test]
fn a_build_has_no_capabilities_even_as_root() {
    let data = Data::new();
    fs::set_permissions(data.path("cache/kit/file"), PermissionsExt::from_mode(0o000)).unwrap();
    assert_eq!(data.confined(&["read", "../kit/file"]), DENIED);
}

#[test]
fn a_folder_among_readable_ones_is_known_to_show() {
    let data = Data::new();
    let real = |name| data.path(name).canonicalize().unwrap();
    assert!(would_show(&[data.path("cache")], &real("cache/build-b")));
    assert!(!would_show(&[data.path("cache/kit")], &real("cache")));
}
