//! `tenon cluster`.

use std::io::{BufRead, BufReader, Read};
use std::process::Child;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use tenon_client::Url;
use tenon_client::blocking::Client;
use tenon_client::cluster::NodeState;
use tenon_protocol::{ErrorKind, Operation, Table, Value};

use crate::lab::{A, B, C, Lab, fill, keys_on};
use crate::support::host::{Process, eventually};
use crate::support::raw::{Raw, batch};

const BANK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/extensions/bank.rs");

#[test]
#[ignore = "needs etcd"]
fn the_walk_through_with_three_nodes() {
    let mut lab = Lab::start(3);
    let nodes = lab.status("").nodes;
    assert!(nodes.iter().all(|it| it.state == NodeState::Up && it.is_backup_whole), "{nodes:?}");

    let shop: Url = lab.ok("tenant create shop").parse().unwrap();
    std::fs::copy(BANK, lab.path("bank.rs")).unwrap();
    lab.ok_as(&shop, "ext push bank.rs");
    lab.ok_as(&shop, "call bank.open alice 100");
    lab.ok("cluster migrate shop --to c");
    assert_eq!(lab.holdings("shop"), ["c 0-16383"]);
    assert_eq!(lab.ok_as(&shop, "call bank.balance alice"), "100\n");

    let (_, events) = lab.tenant("events --spread", "a");
    fill(&events, 3000, 1000);
    lab.ok("cluster migrate events --to b --slots 0-8191");
    assert_eq!(lab.holdings("events"), ["a 8192-16383", "b 0-8191"]);
    assert!(lab.ok("cluster balance --dry-run").contains("events"));
    assert_eq!(lab.holdings("events").len(), 2);
    lab.ok("cluster balance");
    assert_eq!(lab.holdings("events").len(), 3);
    assert_eq!(lab.ok("cluster balance"), "");

    lab.kill(C);
    assert_ne!(lab.status("").nodes[C].state, NodeState::Up);
    assert_eq!(lab.ok_as(&shop, "call bank.balance alice"), "100\n");
    lab.start(C);
    lab.settle();

    lab.ok("cluster drain a");
    let status = lab.status("");
    assert_eq!((status.nodes[A].tenants, status.nodes[A].is_needed), (0, false));
    assert!(status.nodes.iter().all(|node| node.backup.as_deref() != Some("a")), "{status:?}");
    assert!(lab.ok("cluster status").contains("up, drained"));
    lab.refused("cluster migrate shop --to a", "is drained");
    lab.stop(A);
    lab.ok("cluster forget a");
    assert_eq!(lab.status("").nodes.len(), 2);
    assert_eq!(lab.ok_as(&lab.at(B, &shop), "call bank.balance alice"), "100\n");
    assert_eq!(events.scan_keys().map(Result::unwrap).count(), 3000);
}

#[test]
#[ignore = "needs etcd"]
fn what_cannot_be_done_is_refused_with_the_reason() {
    let mut lab = Lab::start(2);
    lab.refused("cluster migrate nobody --to b", "there is no tenant");
    lab.refused("cluster migrate default --to z", "there is no node");
    lab.refused("cluster migrate default --to b --slots 0-9", "is not spread");
    lab.refused("cluster forget b --lose-data", "is running");
    lab.refused("cluster forget z --lose-data", "there is no node");
    lab.ok("cluster cancel");
    lab.ok("cluster drain b");
    lab.refused("cluster drain a", "no other node");

    lab.etcd.kill();
    assert_eq!(lab.status("").nodes.len(), 2);
    lab.refused("cluster drain b --undo", "etcd");
    lab.ok("tenant update default --weight 2");
}

#[test]
#[ignore = "needs etcd"]
fn a_node_that_plainly_lacks_the_room_gets_nothing() {
    let mut lab = Lab::prepare(2, "--durability off");
    lab.nodes[B].flags = lab.nodes[B].flags.replace("256MiB", "96MiB");
    lab.start_all();
    fill(&lab.tenant("shop --spread", "a").1, 110, 1 << 20);
    lab.refused("cluster migrate shop --to b", "has room for 96 MiB");
    lab.ok("cluster migrate shop --to b --slots 0-999");
}

#[test]
#[ignore = "needs etcd"]
fn a_batch_under_an_earlier_view_is_refused_whole_though_its_keys_have_stayed() {
    let lab = Lab::start(2);
    let (url, shop) = lab.halves("");
    let view = || shop.routes().unwrap().nodes.iter().find(|it| it.name == "a").unwrap().view;
    let (earlier, key) = (view(), keys_on(A).next().unwrap());
    lab.ok("cluster migrate shop --to a");
    let add = Operation::Increment { table: Table::DEFAULT, key: key.as_bytes(), delta: 1 };
    let answers = |view| {
        let mut raw = Raw::signed_in(&lab.at(A, &url));
        raw.send(&batch(view, &[add, add]));
        raw.finish().into_iter().map(|(_, answer)| answer).collect::<Vec<_>>()
    };
    assert_eq!(answers(earlier), vec![Err(ErrorKind::StaleView); 2]);
    assert_eq!(answers(view()), [1, 2].map(|count| Ok(Value::Int(count))));
}

#[test]
#[ignore = "needs etcd"]
fn a_move_waits_for_a_target_that_is_starting_and_is_refused_for_one_that_stays_away() {
    let mut lab = Lab::start_with_long_leases(2, "");
    lab.stop(B);
    lab.refused("cluster migrate default --to b", "the target does not answer");
    let command = lab.begin("cluster migrate default --to b");
    lab.start(B);
    let output = command.wait_with_output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(lab.holdings("default"), ["b 0-16383"]);
}

/// Reads what a command says until a line has these words.
fn await_words(command: &mut Child, words: &str) {
    let said = BufReader::with_capacity(1, command.stderr.as_mut().unwrap());
    assert!(said.lines().any(|line| line.unwrap().contains(words)), "it never said {words:?}");
}

#[test]
#[ignore = "needs etcd"]
fn a_move_that_is_held_up_says_so_outlasts_ctrl_c_and_can_be_cancelled() {
    let mut lab = Lab::start_with_long_leases(3, "--durability off");
    let (_, shop) = lab.tenant("shop", "b");
    fill(&shop, 1000, 100);
    lab.kill(B);

    let mut first = Process(lab.begin("cluster migrate shop --to c"));
    await_words(&mut first.0, "held up: node \"b\"");
    first.signal("INT");
    await_words(&mut first.0, "the moves go on");
    assert!(lab.ok("cluster status").contains("held up"));
    lab.refused("cluster balance", "moves are under way");

    let mut second = Process(lab.begin("cluster migrate shop --to c"));
    await_words(&mut second.0, "held up");
    lab.ok("cluster cancel shop --no-wait");
    let mut rest = String::new();
    second.0.stderr.take().unwrap().read_to_string(&mut rest).unwrap();
    assert!(rest.contains("was cancelled") && rest.contains("on node \"b\""), "{rest}");
    assert_eq!(second.0.wait().unwrap().code(), Some(1));
}

#[test]
#[ignore = "needs etcd"]
fn balance_splits_a_busy_tenant_where_its_requests_go() {
    let lab = Lab::start(2);
    let (_, shop) = lab.tenant("shop --spread", "a");
    fill(&shop, 500, 10);
    let read_all = |shop: &Client| {
        let mut pipeline = shop.pipeline();
        (0..5000).for_each(|number| _ = pipeline.get(format!("key{}", number % 500)));
        pipeline.run().unwrap().check().unwrap();
    };
    let is_over = AtomicBool::new(false);
    let output = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                read_all(&shop);
            }
        });
        let output = lab.begin("cluster balance --json").wait_with_output();
        is_over.store(true, Relaxed);
        output.unwrap()
    });
    assert!(output.status.success(), "{output:?}");
    let plan: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(plan["measure"], "cpu_percent");
    let records = || lab.status("").nodes[B].usage.unwrap().records;
    eventually("about half to have moved", || (200..300).contains(&records()).then_some(()));
}
