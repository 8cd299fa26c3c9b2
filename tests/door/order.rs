//! A connection's commands take effect, and are answered, in the order sent.

use std::io::Write;
use std::net::Shutdown;
use std::sync::Barrier;
use std::thread;

use crate::{Served, assert_has};

#[test]
fn replies_keep_their_order_past_syncs_and_other_workers() {
    let served = Served::new("");
    thread::scope(|scope| {
        for key in 0..6 {
            let mut line = served.line();
            scope.spawn(move || {
                let commands =
                    (1..=3000).map(|at| format!("INCR c{key};ECHO {at};GET none;GET c{key}"));
                let replies = (1..=3000).map(|at| format!(":{at}; {at}; $-1; {at}"));
                line.check(
                    &Vec::from_iter(commands).join(";"),
                    &Vec::from_iter(replies).join("; "),
                );
            });
        }
    });
}

#[test]
fn what_was_answered_survives_a_kill() {
    let mut served = Served::new("");
    let mut line = served.line();
    line.send(&vec!["INCR count"; 20_000].join(";"));
    (1..=5000).for_each(|at| assert_eq!(line.reply(), format!(":{at}")));
    served.shell.stop("KILL");
    served.start("");
    assert!(served.line().ask("GET count").parse::<u32>().unwrap() >= 5000);
}

#[test]
fn a_pipeline_that_is_written_whole_before_any_reply_is_read_is_answered() {
    let served = Served::new("--durability off");
    let (mut line, value) = (served.line(), "v".repeat(1000));
    let count = line.send(&vec![format!("ECHO {value}"); 30_000].join(";"));
    line.0.get_ref().shutdown(Shutdown::Write).unwrap();
    (0..count).for_each(|_| assert_eq!(line.reply(), value));
    assert_eq!(line.reply(), "EOF");
}

#[test]
fn a_malformed_command_closes_the_connection_after_the_replies_before_it() {
    let served = Served::new("");
    let mut line = served.line();
    line.0.get_mut().write_all(b"SET a 1\r\n*1\r\n$x\r\nSET a 2\r\n").unwrap();
    assert_eq!(
        [(); 3].map(|()| line.reply()),
        ["+OK", "-ERR Protocol error: invalid bulk length", "EOF"]
    );
    assert_has(&served.line().ask("EVAL x 0"), "Tenon has functions");
    served.line().check("GET a;QUIT;SET a 3", "1; +OK; EOF");
    served.line().check(
        "NOPE h f v;GET a",
        "-ERR unknown command 'NOPE', with args beginning with: 'h' 'f' 'v' ; 1",
    );
}

#[test]
fn what_is_over_a_limit_is_refused_and_changes_nothing() {
    let served = Served::new("--durability off");
    let (mut line, key) = (served.line(), "k".repeat((64 << 10) + 1));
    assert_has(&line.ask_words(&["MSET", "a", "1", &key, "2"]), "-LIMIT a key of 65537 bytes");
    assert_has(&line.ask("SETRANGE a 67108864 x"), "-ERR string exceeds maximum allowed size");
    line.check("MULTI;SET a 1", "+OK; +QUEUED");
    let words = Vec::from_iter(
        ["MSET", "a", "2"].into_iter().chain(["b", "2"].repeat(40)).chain([&*key, "2"]),
    );
    assert_eq!(line.ask_words(&words), "+QUEUED");
    assert_has(&line.ask("EXEC"), "[+OK -LIMIT");
    line.check("MGET a b", "[1 $-1]");
    line.0.get_mut().write_all(b"*3\r\n$3\r\nSET\r\n$1\r\na\r\n$200000000\r\n").unwrap();
    assert_has(&line.reply(), "-LIMIT a command is over the limit");
}

#[test]
fn transactions_and_watches_lose_no_update_and_show_no_half() {
    let served = Served::new("--durability off");
    served.line().check("MSET a 0 b 0", "+OK");
    thread::scope(|scope| {
        for watches in [false, false, true, true] {
            let mut line = served.line();
            scope.spawn(move || {
                let mut done = 0;
                while done < 300 {
                    let reply = if watches {
                        let next = line.ask("WATCH a;GET a")[5..].parse::<u32>().unwrap() + 1;
                        line.ask(&format!("MULTI;SET a {next};DECR b;MGET a b;EXEC"))
                    } else {
                        line.ask("MULTI;INCR a;DECR b;MGET a b;EXEC")
                    };
                    let Some(pair) = reply.strip_suffix("]]") else {
                        assert!(watches && reply.ends_with("*-1"), "{reply}");
                        continue;
                    };
                    let (a, b) = pair.rsplit_once('[').unwrap().1.split_once(" -").unwrap();
                    assert_eq!(a, b);
                    done += 1;
                }
            });
        }
    });
    served.line().check("MGET a b", "[1200 -1200]");
}

#[test]
fn an_exec_that_is_called_off_selects_nothing() {
    let served = Served::new("");
    let (mut line, mut other) = (served.line(), served.line());
    line.check("SET here 0;WATCH gone", "+OK; +OK");
    other.check("SET gone 1;DEL gone", "+OK; :1");
    line.check("MULTI;SELECT 1;EXEC;GET here", "+OK; +QUEUED; *-1; 0");
    line.check("MULTI;SELECT 1;EXEC;GET here", "+OK; +QUEUED; [+OK]; $-1");
}

#[test]
fn large_transactions_that_come_together_do_not_wait_for_one_another() {
    let served = Served::new("--durability off --memory 2GiB");
    let (value, barrier) = ("v".repeat(1 << 20), Barrier::new(8));
    thread::scope(|scope| {
        for _ in 0..8 {
            let (mut line, value, barrier) = (served.line(), &value, &barrier);
            scope.spawn(move || {
                line.check("MULTI", "+OK");
                for count in 0..80 {
                    // By now they have most of their tenant's room, and need twice that.
                    if count == 30 {
                        barrier.wait();
                    }
                    assert_eq!(line.ask_words(&["SET", "a", value]), "+QUEUED");
                }
                assert!(line.ask("EXEC").ends_with("+OK]"));
            });
        }
    });
}
