//! What a single server makes of all this.

use tenon_client::blocking::Client;
use tenon_client::{ErrorKind, Url};

use crate::support::shell::Shell;

#[test]
fn a_single_server_says_that_it_is_no_cluster() {
    let shell = Shell::serving();
    for command in ["status", "migrate default --to b", "cancel", "drain a", "forget a", "balance"]
    {
        let said = shell.fails(1, &format!("cluster {command}"));
        assert!(said.contains("not a node of a cluster"), "{command}: {said}");
    }
}

#[test]
fn a_spread_tenant_is_held_to_one_slot_a_request_also_after_a_restart() {
    let mut shell = Shell::serving();
    let url: Url = shell.ok("tenant create shop --spread").parse().unwrap();
    shell.stop("TERM");
    shell.serve("");
    assert_eq!(shell.json("tenant show shop")["is_spread"], true);
    let url = Url { address: shell.url("admin").address, ..url };
    let shop = Client::connect(&url.to_string()).unwrap();
    let put_both = |keys: [&str; 2]| {
        shop.transaction(|tx| {
            keys.iter().for_each(|key| tx.put(key, "value"));
            Ok::<_, tenon_client::Error>(())
        })
    };
    assert_eq!(put_both(["{ada}.cart", "{ada}.name"]), Ok(()));
    assert_eq!(put_both(["ada", "bob"]).unwrap_err().kind(), ErrorKind::Invalid);
}
