//! What an extension's author does at a shell: a project, pushes on saving, logs and versions.

#[allow(dead_code, reason = "other tests use the rest")]
mod support {
    pub mod shell;
}

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};

use serde_json::json;
use support::shell::{Shell, succeed};

/// A command that runs until it is dropped.
struct Background(Child);

impl Background {
    fn start(mut command: Command) -> (Self, impl BufRead, impl BufRead) {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (stdout, stderr) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        (Self(child), BufReader::new(stdout), BufReader::new(stderr))
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn read_up_to(output: &mut impl BufRead, part: &str) -> String {
    let line = output.by_ref().lines().map(Result::unwrap).find(|line| line.contains(part));
    line.unwrap_or_else(|| panic!("the output ended with no {part:?}"))
}

fn answering(number: u32) -> String {
    format!(
        "use tenon_sdk::prelude::*;
        /// Gives the answer.
        pub async fn get(db: &Db, note: &str) -> Result<u32> {{
            db.log(note);
            if note == \"bad\" {{ Err(\"no\".into()) }} else {{ Ok({number}) }}
        }}"
    )
}

#[test]
fn a_new_project_is_pushed_as_it_is_and_never_made_over_another() {
    let shell = Shell::serving();
    shell.ok("ext new page-visits");
    shell.ok("ext push page-visits/src/page-visits.rs");
    assert_eq!(shell.ok("call page-visits.visit home"), "1\n");
    assert_eq!(shell.ok("call page-visits.visit home --once first"), "2\n");
    assert_eq!(shell.ok("call page-visits.visit home --once first"), "2\n");
    assert!(shell.fails(1, "call page-visits.visit away --once first").contains("arguments"));
    assert!(shell.fails(1, "ext new page-visits").contains("exists"));
    assert!(shell.fails(1, "ext new serde").contains("another name"));
    assert!(shell.fails(1, "ext new other --tenon nowhere").contains("--tenon"));
    assert!(!shell.path("other").exists());
}

#[test]
#[ignore = "runs cargo, which builds the store once more"]
fn a_new_project_passes_its_own_tests() {
    let shell = Shell::new();
    shell.ok("ext new page-visits");
    let project = shell.path("page-visits");
    // The workspace's versions are at hand, so nothing is fetched.
    std::fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.lock"), project.join("Cargo.lock"))
        .unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["test", "--offline", "--target-dir"]);
    cargo.arg(concat!(env!("CARGO_TARGET_TMPDIR"), "/project")).current_dir(project);
    let output = succeed(&mut cargo);
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"));
    assert!(!String::from_utf8_lossy(&output.stderr).contains("warning"));
}

#[test]
fn a_watched_file_is_pushed_on_each_save_and_a_refusal_leaves_the_last_good_one() {
    let shell = Shell::serving();
    shell.write("answer.rs", answering(1));
    let (_watch, mut pushes, mut errors) =
        Background::start(shell.command("ext push --watch answer.rs"));
    read_up_to(&mut pushes, "get(");
    shell.write("answer.rs", answering(2) + " unsafe fn f() {}");
    read_up_to(&mut errors, "unsafe");
    assert_eq!(shell.ok("call answer.get hi"), "1\n");
    // As many editors save.
    shell.write("answer.rs~", answering(3));
    std::fs::rename(shell.path("answer.rs~"), shell.path("answer.rs")).unwrap();
    read_up_to(&mut pushes, "get(");
    assert_eq!(shell.ok("call answer.get hi"), "3\n");
}

#[test]
fn a_followed_log_gives_each_line_once_and_the_listing_counts_calls() {
    let shell = Shell::serving();
    shell.write("answer.rs", answering(1));
    shell.ok("ext push answer.rs");
    shell.ok("call answer.get one");
    let (follow, mut lines, _errors) = Background::start(shell.command("ext logs answer --follow"));
    assert!(read_up_to(&mut lines, "get").ends_with("get: one"));
    shell.ok("call answer.get two");
    assert!(read_up_to(&mut lines, "get").ends_with("get: two"));
    shell.fails(1, "call answer.get bad");
    assert!(read_up_to(&mut lines, "get").ends_with("get: bad"));
    drop(follow);
    assert_eq!(lines.read(&mut [0]).unwrap(), 0);

    let function = &shell.json("ext list")[0]["functions"][0];
    assert_eq!(
        [&function["calls"], &function["errors"], &function["doc"]],
        [&json!(3), &json!(1), &json!("Gives the answer.")]
    );
}

#[test]
fn an_earlier_version_is_put_back_also_after_a_restart() {
    let mut shell = Shell::serving();
    for number in 1..=3 {
        shell.write("answer.rs", answering(number));
        shell.ok("ext push answer.rs");
    }
    shell.ok("ext rollback answer");
    assert_eq!(shell.ok("call answer.get hi"), "2\n");
    shell.stop("TERM");
    shell.serve("");
    assert_eq!(shell.ok("call answer.get hi"), "2\n");
    shell.write("answer.rs", answering(4));
    shell.ok("ext push answer.rs");
    shell.ok("ext rollback answer");
    assert_eq!(shell.ok("call answer.get hi"), "2\n", "3 was rolled back before");
    shell.ok("ext rollback answer --to 1");
    assert_eq!(shell.ok("call answer.get hi"), "1\n");
    assert!(shell.fails(1, "ext rollback answer --to 99").contains("99"));
}

#[test]
fn a_waiting_call_wakes_on_the_present_version_or_not_at_all() {
    let shell = Shell::serving();
    let push = |number: u32| {
        let source = format!(
            "use tenon_sdk::prelude::*;
            pub async fn take(db: &Db, key: &str) -> u32 {{
                if db.get(Table::DEFAULT, key).await.is_none() {{ db.log(key); db.wait() }}
                db.delete(Table::DEFAULT, key);
                {number}
            }}"
        );
        shell.write("mail.rs", source);
        shell.ok("ext push mail.rs");
    };
    push(1);
    let (_follow, mut log, _errors) = Background::start(shell.command("ext logs mail --follow"));
    let mut wait_for = |key: &str| {
        let call = Background::start(shell.command(&format!("call mail.take {key}")));
        read_up_to(&mut log, key);
        call
    };
    let (mut first, mut second, mut third) = (wait_for("one"), wait_for("two"), wait_for("three"));
    push(2);
    shell.ok("put one x");
    assert_eq!(read_up_to(&mut first.1, ""), "2");
    shell.ok("ext rollback mail");
    shell.ok("put two x");
    assert_eq!(read_up_to(&mut second.1, ""), "1");
    shell.ok("ext remove mail");
    shell.ok("put three x");
    read_up_to(&mut third.2, "no extension");
    assert_eq!(shell.ok("get three"), "x");
}

#[test]
fn standard_types_travel_as_json_with_no_derive_in_the_file() {
    let shell = Shell::serving();
    shell.write(
        "sums.rs",
        "use tenon_sdk::prelude::*;
        pub async fn sum(_: &Db, terms: Vec<u64>) -> u64 { terms.iter().sum() }",
    );
    shell.ok("ext push sums.rs");
    assert_eq!(shell.ok("call sums.sum [1,2,3]"), "6\n");
}
