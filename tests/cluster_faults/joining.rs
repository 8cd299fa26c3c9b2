//! Who may join a cluster, with which folder, and who may talk to its nodes.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tenon_client::Url;
use tenon_server::{ClusterConfig, Config, Server};

use crate::support::cluster::Cluster;
use crate::support::host::{Host, eventually};
use crate::support::shell::Shell;
use crate::take_turn;

const SMALL: &str = "--workers 1 --memory 64MiB";

/// Starts a node with other flags for once.
fn spawn_with(cluster: &mut Cluster, node: usize, flags: &str) {
    let usual = std::mem::replace(&mut cluster.nodes[node].flags, flags.to_owned());
    cluster.spawn(node);
    cluster.nodes[node].flags = usual;
}

#[track_caller]
fn assert_refused(cluster: &mut Cluster, node: usize, flags: &str, reason: &str) {
    spawn_with(cluster, node, flags);
    assert_eq!(cluster.await_exit(node), Some(1));
    let log = cluster.log(node);
    assert!(log.lines().last().unwrap().contains(reason), "{log}");
}

/// Runs a node's folder as a single server for one command, as `default`.
fn alone(cluster: &mut Cluster, node: usize, line: &str) -> String {
    spawn_with(cluster, node, SMALL);
    cluster.await_ready(node);
    let url = fs::read_to_string(cluster.path(&cluster.nodes[node].name).join("default.url"));
    let output = cluster.ok_as(&url.unwrap().parse().unwrap(), line);
    cluster.stop(node);
    output
}

fn await_log(cluster: &Cluster, node: usize, part: &str) {
    eventually(part, || cluster.log(node).contains(part).then_some(()));
}

#[test]
#[ignore = "needs etcd"]
fn a_single_servers_folder_founds_a_cluster_and_a_second_is_refused_untouched() {
    let (_turn, mut cluster) = (take_turn(), Cluster::on_loopback(3, SMALL));
    alone(&mut cluster, 0, "put fruit apple");
    alone(&mut cluster, 2, "put fruit cherry");
    let url = fs::read(cluster.path("a/default.url")).unwrap();
    cluster.start(0);
    cluster.start(1);
    cluster.ok("cluster migrate default --to b");
    assert_eq!(fs::read(cluster.path("a/default.url")).unwrap(), url);
    assert_eq!(cluster.ok_as(&cluster.url("default"), "get fruit").trim(), "apple");

    let (store, flags) =
        (fs::read(cluster.path("c/store/log")).unwrap(), cluster.nodes[2].flags.clone());
    assert_refused(&mut cluster, 2, &flags, "only the first node can bring data");
    assert!(fs::read(cluster.path("c/store/log")).unwrap() == store);
    assert_eq!(alone(&mut cluster, 2, "get fruit").trim(), "cherry");
}

#[test]
#[ignore = "needs etcd"]
fn a_nodes_folder_serves_only_its_cluster_under_its_name() {
    let (_turn, mut cluster) = (take_turn(), Cluster::on_loopback(2, SMALL));
    let etcd = cluster.etcd.url();
    cluster.start(0);
    cluster.stop(0);
    assert_refused(&mut cluster, 0, SMALL, "give --etcd and --node as before");
    assert_refused(&mut cluster, 0, &format!("--etcd {etcd} --node z"), "is that of node \"a\"");

    let other = format!("{SMALL} --etcd {etcd}/other --node");
    assert_refused(&mut cluster, 0, &format!("{other} a"), "a cluster that etcd does not know");
    spawn_with(&mut cluster, 1, &format!("{other} b"));
    cluster.await_ready(1);
    assert_refused(&mut cluster, 0, &format!("{other} a"), "is not of this cluster");
    cluster.start(0);
}

#[test]
#[ignore = "needs etcd"]
fn all_nodes_have_the_same_tier_and_the_same_need_of_disks() {
    let (_turn, mut cluster) = (take_turn(), Cluster::on_loopback(3, SMALL));
    let [first, second] = [0, 1].map(|node| cluster.nodes[node].flags.clone());
    spawn_with(&mut cluster, 0, &format!("{first} --shared-tier one"));
    cluster.await_ready(0);
    assert_refused(&mut cluster, 1, &second, "give this node the same with --shared-tier");
    assert_refused(&mut cluster, 1, &format!("{second} --shared-tier two"), "is not the cluster's");

    let other = format!("{SMALL} --etcd {}/other --node", cluster.etcd.url());
    spawn_with(&mut cluster, 2, &format!("{other} c --durability off"));
    cluster.await_ready(2);
    assert_refused(&mut cluster, 1, &format!("{other} b --shared-tier one"), "has no shared tier");
    assert_refused(&mut cluster, 1, &format!("{other} b"), "--durability off, or none");
    spawn_with(&mut cluster, 1, &format!("{second} --shared-tier one"));
    cluster.await_ready(1);
}

#[test]
#[ignore = "needs etcd"]
fn with_durability_off_records_move_and_go_with_their_node() {
    let flags = format!("{SMALL} --durability off --lease 2s");
    let (_turn, mut cluster) = (take_turn(), Cluster::on_loopback(2, &flags));
    cluster.start_all();
    let url = cluster.url("default");
    cluster.ok_as(&url, "put fruit apple");
    cluster.ok("cluster migrate default --to b");
    assert_eq!(cluster.ok_as(&url, "get fruit").trim(), "apple");
    cluster.kill(1);
    cluster.start(1);
    cluster.settle();
    cluster.ok_as(&url, "put nut hazel");
    assert_eq!(cluster.ok_as(&url, "scan").lines().count(), 1);
}

#[test]
#[ignore = "needs etcd"]
fn a_node_that_waits_for_its_backup_can_be_stopped() {
    let (_turn, mut cluster) =
        (take_turn(), Cluster::on_loopback(2, &format!("{SMALL} --lease 5m")));
    cluster.start_all();
    (0..2).for_each(|node| cluster.kill(node));
    cluster.spawn(0);
    eventually("a second start", || cluster.log(0).matches("is in the cluster").nth(1).map(drop));
    cluster.stop(0);
    assert_eq!(fs::read(cluster.path("a.out")).unwrap(), b"");
}

#[test]
#[ignore = "needs etcd"]
fn nodes_wait_for_etcd_until_they_are_stopped_and_then_found_one_cluster() {
    let (_turn, mut cluster) = (take_turn(), Cluster::on_loopback(4, SMALL));
    cluster.etcd.kill();
    for node in 0..4 {
        cluster.spawn(node);
        await_log(&cluster, node, "waiting for etcd");
    }
    cluster.stop(3);
    assert_eq!(fs::read(cluster.path("d.out")).unwrap(), b"");
    cluster.etcd.start();
    (0..3).for_each(|node| _ = cluster.await_ready(node));
    cluster.settle();

    (0..3).for_each(|node| cluster.signal(node, "TERM"));
    (0..3).for_each(|node| assert_eq!(cluster.await_exit(node), Some(0)));
}

#[test]
#[ignore = "needs etcd"]
fn a_node_is_not_ready_while_it_reaches_neither_etcd_nor_a_backup() {
    let metrics = Host::loopback().free_address();
    let flags = format!("{SMALL} --lease 1s --metrics {metrics}");
    let (_turn, mut cluster) = (take_turn(), Cluster::on_loopback(1, &flags));
    let await_status = |status| {
        eventually(status, || {
            let answer = exchange(&metrics.to_string(), b"GET /readyz HTTP/1.0\r\n\r\n");
            String::from_utf8(answer).unwrap().contains(status).then_some(())
        });
    };
    cluster.start(0);
    await_status("200 OK");
    cluster.etcd.kill();
    await_status("neither etcd nor its backup");
    cluster.etcd.start();
    await_status("200 OK");
}

#[test]
#[ignore = "needs etcd"]
fn a_stranger_gets_no_answer_on_the_peer_port() {
    let (_turn, mut cluster) =
        (take_turn(), Cluster::on_loopback(2, &format!("{SMALL} --log-level debug")));
    cluster.start(0);
    let address = cluster.settle().node("a").unwrap().1.card.peer_address.clone();
    // A hello and an empty message, as a node sends them after the handshake.
    let answer = exchange(&address, &[1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
    const TLS_ALERT: u8 = 21;
    assert!(matches!(answer[..], [] | [TLS_ALERT, _, _, _, _, _, _]), "{answer:?}");
    await_log(&cluster, 0, "refused a link");
    cluster.start(1);
    cluster.settle();
}

#[test]
#[ignore = "needs etcd"]
fn a_node_goes_on_to_the_next_endpoint_and_speaks_tls_to_etcd_and_its_peers() {
    let (_turn, mut cluster) = (take_turn(), Cluster::on_loopback(2, SMALL));
    write_certificates(&cluster);
    let [ca, cert, key] =
        ["ca.pem", "cert.pem", "key.pem"].map(|it| cluster.path(it).display().to_string());
    cluster.etcd.kill();
    let secure = (cluster.etcd).add_tls(format!(
        "--client-cert-auth --trusted-ca-file {ca} --cert-file {cert} --key-file {key}"
    ));
    cluster.etcd.start();
    // An endpoint that takes connections, and never answers.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let etcd = format!(
        "{SMALL} --etcd https://{},{secure} --etcd-ca ca.pem",
        silent.local_addr().unwrap()
    );

    spawn_with(&mut cluster, 1, &format!("{etcd} --node b"));
    await_log(&cluster, 1, "waiting for etcd");
    cluster.stop(1);
    assert!(cluster.etcd.map().is_none());
    let etcd = format!("{etcd} --etcd-cert cert.pem --etcd-key key.pem");
    cluster.nodes[0].flags = format!("{etcd} --node a --tls-cert cert.pem --tls-key key.pem");
    cluster.nodes[1].flags = format!("{etcd} --node b");
    cluster.start_all();
}

#[test]
#[ignore = "needs etcd"]
fn an_embedded_node_that_is_taken_over_joins_again_at_the_same_address() {
    let (_turn, mut cluster) = (take_turn(), Cluster::on_loopback(1, SMALL));
    let mut config = Config::new(cluster.path("z"));
    (config.listen, config.workers) = (Host::loopback().free_address(), 1.try_into().ok());
    config.cluster = Some(ClusterConfig::new(cluster.etcd.url(), "z"));
    config.cluster.as_mut().unwrap().lease = Duration::from_secs(2);
    let server = Server::start(config.clone()).unwrap();
    let url: Url = server.default_url().clone();
    cluster.ok_as(&url, "put fruit apple");
    cluster.start(0);
    let is_copied = |it: &tenon_cluster::Member| it.backup.as_ref().is_some_and(|it| it.is_whole);
    let old =
        cluster.await_map("backups", |map| map.members.values().all(is_copied)).find("z").unwrap();
    server.stop().unwrap();
    cluster.await_map("a takeover", |map| map.node("z").is_none());

    let _server = Server::start(config).unwrap();
    assert_ne!(cluster.etcd.map().unwrap().find("z").unwrap(), old);
    assert_eq!(cluster.ok_as(&url, "get fruit").trim(), "apple");
    let copy = cluster.path(&format!("z/replicas/{old}"));
    eventually("the old store to be deleted", || (!copy.exists()).then_some(()));
}

#[test]
fn settings_that_cannot_make_a_node_are_wrong_usage() {
    let (shell, node) = (Shell::new(), "--node a --etcd 127.0.0.1:1");
    for (flags, reason) in [
        ("--node a", "node needs etcd too"),
        ("--lease 2s", "lease needs etcd too"),
        ("--etcd 127.0.0.1:1", "etcd needs node too"),
        ("--etcd 127.0.0.1:1 --node a/b", "--node: \"a/b\" cannot name a node"),
        ("--node a --etcd ftp://localhost", "neither http nor https"),
        ("--node a --etcd http://etcd.invalid:1", "--etcd: without TLS, the cluster's key"),
        (&format!("{node} --etcd-ca ca.pem"), "use https://, or leave them out"),
        (&format!("{node} --lease 10ms"), "--lease: a lease lasts from"),
        (&format!("{node} --listen 0.0.0.0:0 --allow-plaintext"), "give --advertise"),
        (&format!("{node} --peer-listen 0.0.0.0:0"), "--peer-listen: without TLS"),
        (&format!("{node} --peer-listen 127.0.0.1:7411"), "cannot both listen"),
    ] {
        let said = shell.fails(2, &format!("serve --check {flags}"));
        assert!(said.contains(reason), "{flags}: {said}");
    }
    shell.ok(&format!("serve --check {node}"));
}

/// All that comes back until the other side closes.
fn exchange(address: &str, request: &[u8]) -> Vec<u8> {
    let (mut socket, mut answer) = (TcpStream::connect(address).unwrap(), Vec::new());
    socket.write_all(request).unwrap();
    _ = socket.read_to_end(&mut answer);
    answer
}

/// One certificate for loopback, which serves every side, and its root.
fn write_certificates(cluster: &Cluster) {
    let mut root = CertificateParams::default();
    root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    root.distinguished_name.push(rcgen::DnType::CommonName, "root");
    let root = CertifiedIssuer::self_signed(root, KeyPair::generate().unwrap()).unwrap();
    let (key, leaf) =
        (KeyPair::generate().unwrap(), CertificateParams::new(["127.0.0.1".to_owned()]));
    let leaf = leaf.unwrap().signed_by(&key, &root).unwrap();
    for (name, pem) in
        [("ca.pem", root.pem()), ("cert.pem", leaf.pem()), ("key.pem", key.serialize_pem())]
    {
        fs::write(cluster.path(name), pem).unwrap();
    }
}
