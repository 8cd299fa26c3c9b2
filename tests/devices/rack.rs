//! Two real nodes that answer each other's gets over Soft-RoCE.

use tenon_client::blocking::Client;

use crate::support::cluster::Cluster;
use crate::support::guest::Guest;
use crate::support::host::eventually;
use crate::support::rack::Registers;

#[test]
#[ignore = "needs QEMU and etcd"]
fn a_rack_reads_over_verbs_even_from_an_owner_that_is_stopped() {
    let guest = Guest::new().soft_roce().program(env!("CARGO_BIN_EXE_tenon")).program("etcd");
    guest.limit_s(600).run(|| {
        let rack = format!("--rack one --allow-plaintext --rdma {}", Guest::RDMA_ADDRESS);
        let flags = format!("--workers 1 --memory 128MiB --lease 60s {rack}");
        let mut cluster = Cluster::on_loopback(2, &flags);
        cluster.start_all();
        let url = cluster.url("default");
        let client = Client::connect(&url.to_string()).unwrap();
        client.put("k", "v").unwrap();
        let mut at_b = cluster.raw(1, &url);
        assert_eq!(at_b.await_rack_get("k").unwrap(), b"v");
        assert_eq!(at_b.await_rack_get("none"), None);

        Registers::stress(&url, &[cluster.nodes[1].address], || {
            let written = || client.get("register0.4").ok().flatten();
            eventually("some rounds of writes", written);
            cluster.await_peer_gets(1, 1000);
        });

        cluster.signal(0, "STOP");
        assert_eq!(at_b.await_rack_get("k").unwrap(), b"v");
        cluster.kill(0);
        // Its memory has gone with it, which the peer hears as a failed completion.
        assert_eq!(at_b.rack_get("k"), None);
    });
}
