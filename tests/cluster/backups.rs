//! A cluster's backup, and what can be made of it.

use tenon_client::Url;
use tenon_client::blocking::Client;

use crate::lab::{A, B, Lab, fill, keys_on};

const RECORDS: u64 = 2000;

#[track_caller]
fn assert_whole(shop: &Client) {
    assert_eq!(shop.scan_keys().map(Result::unwrap).count() as u64, RECORDS);
    fill(shop, RECORDS, 10);
}

#[test]
#[ignore = "needs etcd"]
fn a_split_tenant_is_restored_whole_into_the_running_cluster() {
    let lab = Lab::start(2);
    fill(&lab.halves("").1, RECORDS, 100);
    lab.ok("backup saved");
    let url: Url = lab.ok("restore saved --tenant shop --as copy").parse().unwrap();
    assert!(lab.operator(A).tenant_info("copy").unwrap().is_spread);
    assert_whole(&lab.connect(B, &url).unwrap());
}

#[test]
#[ignore = "needs etcd"]
fn a_connected_client_goes_on_with_a_server_or_a_cluster_restored_in_the_place_of_its_own() {
    let mut lab = Lab::start(2);
    let (url, shop) = lab.halves("");
    fill(&shop, RECORDS, 100);
    let idle = lab.connect(A, &url).unwrap();
    lab.ok("backup saved");
    let mut restore = lab.command(&url, "restore saved --data a");
    for (node, folder) in [(A, "a"), (B, "b")] {
        lab.kill(node);
        std::fs::remove_dir_all(lab.path(folder)).unwrap();
    }
    assert!(restore.env_remove("TENON_URL").status().unwrap().success());

    let flags = std::mem::replace(&mut lab.nodes[A].flags, "--workers 1 --memory 256MiB".into());
    lab.start(A);
    assert_whole(&shop);
    lab.stop(A);

    lab.nodes[A].flags = flags;
    let etcd = lab.etcd.url();
    for node in [A, B] {
        lab.nodes[node].flags = lab.nodes[node].flags.replace(&etcd, &format!("{etcd}/new"));
        lab.start(node);
    }
    for client in [&idle, &shop] {
        assert_eq!(client.get(keys_on(B).next().unwrap()), Ok(None));
    }
    lab.ok("cluster migrate shop --to b --slots 0-99");
    assert_whole(&idle);
}
