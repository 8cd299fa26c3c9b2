//! Nodes that answer each other's gets, over shared memory.

use std::time::{Duration, Instant};

use tenon_client::Url;
use tenon_client::blocking::Client;
use tenon_protocol::frame::View;
use tenon_protocol::{Expiry, Operation, Table};

use crate::lab::{A, B, C, Lab, fill, keys_on};
use crate::support::host::eventually;
use crate::support::rack::Registers;
use crate::support::raw::batch;

fn some(value: &str) -> Option<Vec<u8>> {
    Some(value.into())
}

/// The tenant `shop` on node `a`, with `v` under the key `k`.
fn shop(lab: &Lab) -> (Url, Client) {
    let (url, client) = lab.tenant("shop", "a");
    client.put("k", "v").unwrap();
    (url, client)
}

/// Gets `k` until node `b` has been sent some of that.
fn get_until_spread(lab: &Lab, client: &Client) {
    let enough = lab.rack_use(B).peer_gets + 100;
    eventually("the client to spread its gets", || {
        (0..100).for_each(|_| assert_eq!(client.get("k").unwrap().unwrap(), b"v"));
        (lab.rack_use(B).peer_gets > enough).then_some(())
    });
}

#[test]
#[ignore = "needs etcd"]
fn only_the_nodes_of_a_rack_answer_each_others_gets_and_tenants_stay_apart() {
    let mut lab = Lab::prepare(3, "--rack one");
    lab.nodes[C].flags = lab.nodes[C].flags.replace("--rack one", "--rack two");
    lab.start_all();
    let ((url, client), (other_url, other)) = (shop(&lab), lab.tenant("other --spread", "a"));
    lab.ok("cluster migrate other --to b --slots 8192-16383");
    let keys: Vec<_> = [A, B].into_iter().flat_map(|node| keys_on(node).take(100)).collect();
    keys.iter().for_each(|key| _ = other.put(key, key).unwrap());
    lab.settle();

    let (mut at_b, mut other_at_b) = (lab.raw(B, &url), lab.raw(B, &other_url));
    assert_eq!(at_b.await_rack_get("k"), some("v"));
    assert_eq!(at_b.rack_get(&keys[0]), Some(None));
    let each_its_own: Vec<_> = keys.iter().map(|key| Some(some(key))).collect();
    eventually("both halves", || other_at_b.rack_gets(&keys).filter(|all| *all == each_its_own));
    assert_eq!(other_at_b.rack_get("k"), Some(None));
    assert_eq!((lab.raw(C, &url).rack_get("k"), lab.rack_use(C).peers), (None, 0));

    get_until_spread(&lab, &client);
    assert_eq!(lab.rack_use(C).declined_gets, 1);
    assert!(lab.ok("cluster status").contains("PEERS' GETS"));

    // A record that only its owner serves reaches the caller all the same.
    let large = vec![7; 100_000];
    client.put("large", &large).unwrap();
    assert_eq!(at_b.rack_get("large"), None);
    (0..20).for_each(|_| assert_eq!(client.get("large").unwrap().unwrap(), large));

    lab.ok("tenant update shop --rate 100000");
    assert_eq!(at_b.rack_get("k"), None);
    assert_eq!(client.get("k").unwrap().unwrap(), b"v");
}

#[test]
#[ignore = "needs etcd"]
fn a_peer_serves_a_stopped_owners_records_while_its_lease_lasts_and_not_after() {
    const LEASE: Duration = Duration::from_secs(8);
    let mut lab = Lab::prepare(2, "--rack one --durability off");
    for (node, lease) in [(A, "--lease 8s"), (B, "--lease 5m")] {
        lab.nodes[node].flags = lab.nodes[node].flags.replace("--lease 3s", lease);
    }
    lab.start_all();
    let (url, client) = shop(&lab);
    get_until_spread(&lab, &client);
    let mut at_b = lab.raw(B, &url);

    lab.signal(A, "STOP");
    let stopped = Instant::now();
    // So that only the owner's memory can tell the peer when to stop.
    lab.etcd.kill();
    assert_eq!(at_b.rack_get("k"), Some(some("v")));
    (0..20).for_each(|_| assert_eq!(client.get("k").unwrap().unwrap(), b"v"));
    eventually("the lease to end", || {
        let (asked, got) = (stopped.elapsed(), at_b.rack_get("k"));
        assert!(got.is_none() || asked < LEASE, "it was answered after {asked:?}");
        got.is_none().then_some(())
    });
    assert_eq!((at_b.rack_get("k"), lab.rack_use(B).peers), (None, 1));
}

#[test]
#[ignore = "needs etcd"]
fn a_node_that_was_killed_waits_until_no_peer_trusts_its_old_memory_and_one_that_was_stopped_does_not()
 {
    let mut lab = Lab::prepare(2, "--rack one");
    lab.nodes[A].flags = lab.nodes[A].flags.replace("--lease 3s", "--lease 8s");
    lab.start_all();
    let (url, client) = shop(&lab);
    let mut at_b = lab.raw(B, &url);
    assert_eq!(at_b.await_rack_get("k"), some("v"));

    lab.stop(A);
    assert_eq!(at_b.rack_get("k"), None);
    lab.start(A);
    assert!(!lab.log(A).contains("waits out its lease"));
    client.put("k", "w").unwrap();
    assert_eq!(at_b.await_rack_get("k"), some("w"));

    // It waits even if it is in no rack any more.
    lab.kill(A);
    let killed = Instant::now();
    lab.nodes[A].flags = lab.nodes[A].flags.replace("--rack one", "");
    lab.start(A);
    assert!(killed.elapsed() >= Duration::from_secs(8));
    client.put("k", "x").unwrap();
    assert_eq!((at_b.rack_get("k"), lab.path("a/rack").exists()), (None, false));
}

#[test]
#[ignore = "needs etcd"]
fn a_peer_shows_no_write_that_the_owners_backup_lacks() {
    let lab = Lab::start_with_long_leases(3, "--rack one");
    let (url, _) = shop(&lab);
    let backup = lab.status("").nodes[A].backup.clone().unwrap();
    let (backup, peer) = if backup == "b" { (B, C) } else { (C, B) };
    let (mut at_peer, mut writer) = (lab.raw(peer, &url), lab.raw(A, &url));
    assert_eq!(at_peer.await_rack_get("k"), some("v"));

    lab.signal(backup, "STOP");
    let (table, expiry) = (Table::DEFAULT, Expiry::Never);
    let put = Operation::Put { table, key: b"k", value: b"w", expiry, if_version: None };
    writer.send(&batch(View::ANY, &[put]));
    let after =
        eventually("the write", || Some(at_peer.rack_get("k")).filter(|it| *it != Some(some("v"))));
    assert_eq!((after, at_peer.rack_get("k")), (None, None));
    lab.signal(backup, "CONT");
    assert_eq!(at_peer.await_rack_get("k"), some("w"));
}

#[test]
#[ignore = "needs etcd"]
fn a_client_that_does_not_read_holds_little_of_a_peer_and_keeps_no_tenant_from_it() {
    const GETS: usize = 30_000;
    let lab = Lab::start_with_long_leases(2, "--rack one");
    let ((url, _), (greedy_url, greedy)) = (shop(&lab), lab.tenant("greedy", "a"));
    greedy.put("large", vec![7; 16_000]).unwrap();
    let (mut at_b, mut deaf) = (lab.raw(B, &url), lab.raw(B, &greedy_url));
    assert!(deaf.await_rack_get("large").is_some() && at_b.await_rack_get("k").is_some());

    let get = Operation::Get { table: Table::DEFAULT, key: b"large" };
    (0..3).for_each(|_| deaf.send(&batch(View::RACK, &vec![get; GETS / 3])));
    (0..1000).for_each(|_| assert_eq!(at_b.rack_get("k"), Some(some("v"))));
    assert!(lab.rack_use(B).peer_gets < 3000);
}

#[test]
#[ignore = "needs etcd"]
fn no_read_is_torn_or_stale_under_cleaning_growth_eviction_moves_and_deaths() {
    let mut lab = Lab::prepare(3, "--rack one");
    lab.nodes.iter_mut().for_each(|it| it.flags = it.flags.replace("256MiB", "48MiB"));
    lab.start_all();
    let (url, client) = lab.tenant("shop --spread", "a");
    let addresses: Vec<_> = lab.nodes.iter().map(|node| node.address).collect();
    Registers::stress(&url, &addresses, || {
        lab.await_peer_gets(B, 10_000);
        // More than fits the memory.
        fill(&client, 4000, 10_000);
        let mut at_b = lab.raw(B, &url);
        eventually("a record to be cold", || at_b.rack_get("key0").is_none().then_some(()));
        lab.await_peer_gets(C, 10_000);

        lab.ok("cluster migrate shop --to b --slots 0-8191");
        lab.await_peer_gets(A, 5000);
        lab.ok("cluster migrate shop --to c");
        lab.await_peer_gets(B, 5000);

        lab.kill(C);
        lab.start(C);
        lab.await_peer_gets(A, 5000);
        lab.ok("cluster migrate shop --to c");
        lab.settle();

        lab.signal(C, "STOP");
        lab.await_map("a takeover", |map| map.node("c").is_none());
        lab.signal(C, "CONT");
        lab.settle();
        lab.ok("cluster migrate shop --to c");
        lab.settle();

        lab.kill(C);
        lab.settle();
        lab.ok("cluster migrate shop --to b");
        lab.await_peer_gets(A, 5000);
    });
}

#[test]
#[ignore = "needs etcd"]
fn a_plan_takes_the_time_of_a_remote_read_from_a_running_rack() {
    let mut lab = Lab::prepare(2, "--rack one --durability off");
    lab.start_all();
    eventually("the peers", || (lab.rack_use(A).peers + lab.rack_use(B).peers == 2).then_some(()));
    let plan = lab.ok("plan --nodes 8 --rack-size 2 --zipf 0.99 --writes 0 --records 1M --measure");
    let line = plan.lines().find(|line| line.starts_with("remote read"));
    assert!(line.unwrap().contains("(measured"), "{plan}");
}
