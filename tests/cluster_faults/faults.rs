//! Transfers and counters lose and double nothing, whatever happens to the nodes during migrations.

use std::time::Instant;

use tenon_client::blocking::Client;
use tenon_store::TenantId;

use crate::lab::{LEASE, Lab, Move, NODES};
use crate::support::host::Network;
use crate::take_turn;

/// Picks a node by its part in a move.
type Part = (&'static str, fn(&Move) -> usize);

const SOURCE: Part = ("source", |it| it.source);
const TARGET: Part = ("target", |it| it.target);
const BYSTANDER: Part = ("bystander", |it| it.bystander);

/// Does `harm` to a node during a move, and returns that node when it has been taken over.
fn lose(lab: &mut Lab, (_, pick): Part, harm: impl FnOnce(&mut Lab, usize)) -> usize {
    let (before, moving) = (lab.cluster.settle(), lab.begin_move());
    let node = pick(&moving);
    harm(lab, node);
    lab.await_takeover(node, &before);
    node
}

#[test]
#[ignore = "needs etcd, minio and network namespaces"]
fn migrations_cancels_restarts_and_an_outage_of_etcd_show_no_error() {
    let _turn = take_turn();
    Network::around(|network| {
        let mut lab = Lab::start(network);
        for _ in 0..6 {
            lab.unnoticed("a migration", |lab| assert!(lab.begin_move().await_command()));
        }
        for _ in 0..4 {
            lab.unnoticed("a cancel", |lab| {
                let moving = lab.begin_move();
                lab.cancel(moving.bystander);
                moving.await_command();
            });
        }
        for node in 0..NODES {
            lab.unnoticed("a restart", |lab| lab.cluster.stop(node));
        }
        lab.unnoticed("a restart that takes longer than the lease", |lab| {
            lose(lab, SOURCE, |lab, node| lab.cluster.stop(node));
        });

        let stores = |lab: &mut Lab| lab.cluster.settle().members.into_keys().collect::<Vec<_>>();
        let before = stores(&mut lab);
        lab.unnoticed("an outage of etcd", |lab| {
            lab.cluster.etcd.kill();
            let began = Instant::now();
            while began.elapsed() < 2 * LEASE {
                lab.await_progress();
            }
            lab.cluster.etcd.start();
        });
        lab.unnoticed("a migration", |lab| assert!(lab.begin_move().await_command()));
        assert_eq!(stores(&mut lab), before, "the outage has cost a node its store");
        lab.finish();
    });
}

#[test]
#[ignore = "needs etcd, minio and network namespaces"]
fn kills_and_a_lost_disk_lose_and_double_nothing() {
    let _turn = take_turn();
    Network::around(|network| {
        let mut lab = Lab::start(network);
        for part @ (name, pick) in [SOURCE, TARGET, BYSTANDER] {
            lab.survive(&format!("the {name} is killed, and is back at once"), |lab| {
                let moving = lab.begin_move();
                lab.cluster.kill(pick(&moving));
            });
            lab.survive(&format!("the {name} is killed, and is taken over"), |lab| {
                lose(lab, part, |lab, node| lab.cluster.kill(node));
                lab.await_progress();
            });
        }
        lab.survive("both sides are killed during a cancel", |lab| {
            let moving = lab.begin_move();
            lab.cancel(moving.bystander);
            [moving.source, moving.target].into_iter().for_each(|node| lab.cluster.kill(node));
        });
        for (name, pick) in [SOURCE, TARGET] {
            lab.survive(&format!("the {name} is back at once, with an empty disk"), |lab| {
                let node = pick(&lab.begin_move());
                lab.cluster.kill(node);
                std::fs::remove_dir_all(lab.cluster.path(&lab.cluster.nodes[node].name)).unwrap();
            });
        }
        lab.survive("all nodes are killed", |lab| {
            let _moving = lab.begin_move();
            (0..NODES).for_each(|node| lab.cluster.kill(node));
        });
        lab.finish();
    });
}

#[test]
#[ignore = "needs etcd, minio and network namespaces"]
fn pauses_and_partitions_lose_and_double_nothing_and_show_nothing_stale() {
    let _turn = take_turn();
    Network::around(|network| {
        let mut lab = Lab::start(network);
        lab.survive(
            "an owner wakes from a pause, and reaches only clients",
            read_from_the_replaced,
        );
        for part @ (name, _) in [SOURCE, TARGET] {
            lab.survive(&format!("the {name} is paused"), |lab| {
                let node = lose(lab, part, |lab, node| lab.cluster.signal(node, "STOP"));
                lab.await_progress();
                lab.cluster.signal(node, "CONT");
            });
            lab.survive(&format!("the {name} reaches only clients"), |lab| {
                lose(lab, part, Lab::cut_from_all);
                lab.await_burial();
            });
        }
        lab.survive("the source does not reach etcd", |lab| {
            lose(lab, SOURCE, Lab::cut_from_etcd);
            lab.await_burial();
        });
        lab.survive("the target does not reach its peers", |lab| {
            let moving = lab.begin_move();
            let name = lab.cluster.nodes[moving.target].name.clone();
            lab.cut_from_peers(moving.target);
            lab.cluster.await_map("it to give its backup up", |map| {
                map.node(&name)
                    .is_none_or(|(_, it)| it.backup.as_ref().is_none_or(|it| !it.is_whole))
            });
        });
        lab.finish();
    });
}

/// The node cannot learn that it has been replaced, and the idle client has no reason to ask another.
fn read_from_the_replaced(lab: &mut Lab) {
    let before = lab.cluster.settle();
    let owner = lab.node_of(&before, before.tenants[&TenantId::DEFAULT].holdings[0].owner);
    let connect = |lab: &Lab, node: usize| {
        Client::connect(&lab.url_at("default", node % NODES).to_string()).unwrap()
    };
    let idle = connect(lab, owner);
    idle.put("word", "old").unwrap();
    lab.cluster.signal(owner, "STOP");
    lab.cut_from_all(owner);
    lab.await_takeover(owner, &before);
    connect(lab, owner + 1).put("word", "new").unwrap();
    lab.cluster.signal(owner, "CONT");
    assert_eq!(idle.get("word").unwrap().as_deref(), Some(&b"new"[..]));
}
