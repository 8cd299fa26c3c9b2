//! Extensions through the door: by themselves, and as parts of an `EXEC`.

use std::thread;

use crate::{Line, Served, assert_has, until};

const PARTS: &str = concat!("#!rust name=parts\n", include_str!("../fixtures/parts.rs"));

fn with_parts() -> (Served, Line) {
    let served = Served::new("");
    let mut line = served.line();
    assert_eq!(line.ask_words(&["FUNCTION", "LOAD", PARTS]), "parts");
    (served, line)
}

#[test]
fn a_library_is_loaded_listed_replaced_and_deleted() {
    let (served, mut line) = with_parts();
    assert_eq!(line.ask_words(&["FUNCTION", "LOAD", PARTS]), "-ERR Library 'parts' already exists");
    assert_has(
        &line.ask("FUNCTION LIST"),
        "[[library_name parts engine RUST functions [[name parts.add description Adds to",
    );
    assert!(
        line.ask("FUNCTION LIST WITHCODE LIBRARYNAME P*")
            .ends_with(&format!("library_code {PARTS}]]"))
    );
    assert_has(&served.shell.ok("ext list"), "parts");
    served
        .tenant("shop")
        .check("FUNCTION LIST;FUNCTION DELETE parts", "[]; -ERR Library not found");

    let saved_on_windows = format!("\u{feff}{}", PARTS.replace('\n', "\r\n"));
    assert_eq!(line.ask_words(&["FUNCTION", "LOAD", "replace", &saved_on_windows]), "parts");
    let refused = line.ask_words(&["FUNCTION", "LOAD", "#!rust name=bad\n\nunsafe fn f() {}"]);
    assert!(
        refused.starts_with("-ERR Error compiling function") && refused.contains("bad.rs:3"),
        "{refused}"
    );
    assert_has(&line.ask_words(&["FUNCTION", "LOAD", "#!lua name=x\n"]), "#!rust name=NAME");
    assert_has(&line.ask("FUNCTION DELETE parts;FCALL parts.kinds 0"), "+OK; -NOTFOUND");
}

#[test]
fn a_call_has_typed_results_and_errors_that_can_be_told_apart() {
    let (mut served, mut line) = with_parts();
    line.check("FCALL parts.add 1 n 5;FCALL parts.add 0 n -9;GET n", ":5; -ERR too  low; 5");
    line.check("FCALL parts.kinds 0", "[:1 0.5 $-1 [a]]");
    assert!(line.ask("HELLO 3;FCALL_RO parts.kinds 0").ends_with("[#t ,0.5 _ [a]]"));
    assert_has(&line.ask("FCALL parts.divide 0 0"), "-PANIC");
    assert_has(&line.ask("FCALL parts.divide 0 x"), "-INVALID");
    assert_has(&line.ask("FCALL parts.add 3 n 1"), "-ERR Number of keys can't be greater");
    assert_has(&line.ask("FCALL_RO parts.add 1 n 1"), "-INVALID the function writes");

    line.check(
        "FCALL_ONCE order-1 parts.add 1 n 1;FCALL_ONCE order-1 parts.add 1 n 1;FLUSHALL",
        ":6; :6; +OK",
    );
    served.shell.stop("KILL");
    served.start("");
    served.line().check("FCALL_ONCE order-1 parts.add 1 n 1;GET n", ":6; $-1");
}

#[test]
fn a_call_in_an_exec_sees_its_writes_and_fails_alone() {
    let (served, mut line) = with_parts();
    let exec = line.ask("MULTI;SET n 1;FCALL parts.add 1 n 2;FCALL parts.add 1 n -9;FCALL parts.add 1 new -1;INCR n;EXISTS new;FCALL parts.take 1 none;EXEC");
    assert_has(&exec, "[+OK :3 -ERR too  low -ERR too  low :4 :0 -INVALID a call cannot wait");
    assert_eq!(served.shell.ok("ext logs parts").lines().count(), 3);

    thread::scope(|scope| {
        for slow in ["200000 true", "20000000 false", "0 false"] {
            let mut line = served.line();
            scope.spawn(move || {
                for _ in 0..10 {
                    let exec = line
                        .ask(&format!("MULTI;GET n;FCALL parts.add_slowly 1 n {slow};INCR n;EXEC"));
                    let first: u32 = exec.split(['[', ' ']).nth(5).unwrap().parse().unwrap();
                    assert!(
                        exec.ends_with(&format!("[{first} :{} :{}]", first + 1, first + 2)),
                        "{exec}"
                    );
                }
            });
        }
    });
    line.check("GET n", "64");
}

#[test]
fn a_waiting_call_holds_up_its_own_connection_only_and_ends_with_it() {
    let (served, mut line) = with_parts();
    let (mut other, client) = (served.line(), served.client());
    let calls = || client.tenant_info("default").unwrap().calls;
    line.send("SET before 1;FCALL parts.take 1 job;SET after 1");
    assert_eq!(line.reply(), "+OK");
    until(|| calls() == 1);
    other.check("EXISTS after;SET job work", ":0; +OK");
    assert_eq!([line.reply(), line.reply()], ["work", "+OK"]);

    line.send("FCALL parts.take 1 job");
    until(|| calls() == 1);
    drop(line);
    until(|| calls() == 0);
    other.check("SET job work;GET job", "+OK; work");
}

#[test]
fn killing_a_call_in_an_exec_undoes_all_of_that() {
    let (served, mut line) = with_parts();
    served.shell.ok("tenant update default --call-time 60s");
    line.check(
        "MULTI;SET n 1;FCALL parts.add_slowly 1 n 99999999999999 false",
        "+OK; +QUEUED; +QUEUED",
    );
    line.send("EXEC");
    until(|| served.client().tenant_info("default").unwrap().calls == 1);
    assert_eq!(served.shell.json("calls list")[0]["function"], "parts.add_slowly");
    served.shell.ok(&format!("calls kill {}", served.shell.json("calls list")[0]["id"]));
    assert_has(&line.reply(), "-KILLED");
    line.check("GET n", "$-1");
}

#[test]
fn a_flush_of_functions_tells_a_wrong_mode_from_one_too_many() {
    let served = Served::new("");
    served.line().check(
        "FUNCTION FLUSH soon;FUNCTION flush SYNC SYNC",
        "-ERR FUNCTION FLUSH only supports SYNC|ASYNC option; \
         -ERR unknown subcommand or wrong number of arguments for 'flush'. Try FUNCTION HELP.",
    );
}
