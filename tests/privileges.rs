//! What `tenon serve` gives up, as the kernel reports it.

#[path = "support/shell.rs"]
#[allow(dead_code, reason = "shared with other tests")]
mod shell;

use std::process::Command;

use procfs::process::{LimitValue, Process};

use crate::shell::Shell;

/// A server that was started with few descriptors allowed.
fn serve(shell: &mut Shell) -> Process {
    let script =
        "ulimit -Sn 200; echo $$ > pid; exec \"$0\" serve --listen 127.0.0.1:0 --workers 1";
    let mut command = Command::new("sh");
    shell.start(
        command.args(["-c", script, env!("CARGO_BIN_EXE_tenon")]).current_dir(shell.path("")),
    );
    let pid = std::fs::read_to_string(shell.path("pid")).unwrap();
    Process::new(pid.trim().parse().unwrap()).unwrap()
}

#[test]
fn no_thread_of_a_server_keeps_a_privilege_and_it_still_builds_and_calls() {
    const SETPCAP: u64 = 1 << 8;
    let mut shell = Shell::new();
    let server = serve(&mut shell);
    shell.write("one.rs", "pub async fn one(_: &tenon_sdk::Db) -> &'static str { \"one\" }");
    shell.ok("ext push one.rs");
    assert!(shell.ok("call one.one").contains("one"));

    let ours = Process::myself().unwrap().status().unwrap();
    let bounding = if ours.capeff & SETPCAP == 0 { ours.capbnd } else { Some(0) };
    let threads = Vec::from_iter(server.tasks().unwrap().flatten().flat_map(|it| it.status()));
    assert!(threads.len() > 1);
    for it in threads {
        assert_eq!([it.capeff, it.capprm, it.capinh], [0; 3], "{}", it.name);
        assert_eq!((it.capamb, it.capbnd), (Some(0), bounding), "{}", it.name);
        assert_eq!((it.nonewprivs, it.seccomp), (Some(1), Some(2)), "{}", it.name);
    }
}

#[test]
fn another_process_of_the_same_user_cannot_look_inside_a_server() {
    let mut shell = Shell::new();
    let server = serve(&mut shell);
    // `setpriv` takes root's capabilities from `cat`, which would let it in.
    let can_read = |file: &str| {
        let mut cat = Command::new("setpriv");
        if server.status().unwrap().euid == 0 {
            cat.args(["--bounding-set=-all", "--inh-caps=-all"]);
        }
        cat.args(["cat", &format!("/proc/{}/{file}", server.pid)])
            .output()
            .unwrap()
            .status
            .success()
    };
    assert!(can_read("statm") && can_read("stat"), "monitoring needs these");
    assert!(!can_read("environ") && !can_read("maps"));
}

#[test]
fn a_server_may_open_as_many_descriptors_as_its_hard_limit() {
    let mut shell = Shell::new();
    let limit = serve(&mut shell).limits().unwrap().max_open_files;
    let (LimitValue::Value(soft), LimitValue::Value(hard)) = (limit.soft_limit, limit.hard_limit)
    else {
        panic!("Linux has no unlimited descriptors");
    };
    assert!(soft == hard && soft > 200);
}
