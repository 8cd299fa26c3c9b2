//! Tenants, tokens and extensions are the same on every node, whichever nodes come and go.

use std::time::Duration;

use tenon_client::{ErrorKind, Url};

use crate::lab::{A, B, C, Lab};
use crate::support::host::eventually;

fn version(number: u64) -> String {
    format!("use tenon_sdk::prelude::*; pub async fn get(_db: &Db) -> u64 {{ {number} }}")
}

impl Lab {
    /// How each running node refuses the URL, if it does.
    fn refusals(&self, url: &Url) -> Vec<Option<ErrorKind>> {
        let running = (0..self.nodes.len()).filter(|node| self.nodes[*node].process.is_some());
        running.map(|node| self.connect(node, url).err().map(|error| error.kind())).collect()
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_change_holds_on_every_node_once_it_is_answered() {
    let mut lab = Lab::start(3);
    let operator = lab.operator(C);
    let first = operator.create_tenant("shop").unwrap();
    assert_eq!(lab.refusals(&first), [None; 3]);
    assert_eq!(operator.create_tenant("shop").unwrap_err().kind(), ErrorKind::AlreadyExists);

    let session = lab.connect(B, &first).unwrap();
    assert_eq!(session.create_tenant("other").unwrap_err().kind(), ErrorKind::Unauthorized);
    assert_eq!(session.cluster_status(&[]).unwrap_err().kind(), ErrorKind::Unauthorized);
    let second = operator.rotate_token_with_grace("shop", Duration::from_secs(3600)).unwrap();
    assert_eq!([lab.refusals(&first), lab.refusals(&second)], [[None; 3]; 2]);
    session.put("key", "value").unwrap();
    let third = operator.rotate_token_with_grace("shop", Duration::from_millis(200)).unwrap();
    assert_eq!(lab.refusals(&first), [Some(ErrorKind::Unauthorized); 3]);
    assert_eq!(session.get("key").unwrap_err().kind(), ErrorKind::Unauthorized);
    let all_refuse = || lab.refusals(&second) == [Some(ErrorKind::Unauthorized); 3];
    eventually("the grace period to end", || all_refuse().then_some(()));

    operator.suspend_tenant("shop").unwrap();
    assert_eq!(lab.refusals(&third), [Some(ErrorKind::Suspended); 3]);
    operator.resume_tenant("shop").unwrap();
    operator.delete_tenant("shop").unwrap();
    assert_eq!(lab.refusals(&third), [Some(ErrorKind::Unauthorized); 3]);
    assert_eq!(lab.settle().tenants.len(), 1);
    let successor = lab.connect(A, &operator.create_tenant("shop").unwrap()).unwrap();
    assert_eq!(successor.get("key").unwrap(), None);
}

#[test]
#[ignore = "needs etcd"]
fn extensions_are_changed_through_any_node_and_run_on_any() {
    let lab = Lab::start(3);
    let (url, _) = lab.tenant("shop", "c");
    let shop = lab.connect(B, &url).unwrap();
    let call = || shop.call::<u64>("app.get", ()).map_err(|error| error.kind());
    for number in [1, 2] {
        shop.push("app", "app.rs", &version(number)).unwrap();
        assert_eq!(call(), Ok(number));
    }
    assert_eq!(shop.push("app", "app.rs", "nonsense").unwrap_err().kind(), ErrorKind::Build);
    shop.roll_back_extension("app", None).unwrap();
    assert_eq!(call(), Ok(1));
    lab.operator(B).disable_extension(Some("shop"), "app").unwrap();
    assert_eq!(call(), Err(ErrorKind::Unavailable));
    assert_eq!(shop.enable_extension(None, "app").unwrap_err().kind(), ErrorKind::Unauthorized);
    lab.operator(C).enable_extension(Some("shop"), "app").unwrap();
    lab.ok("cluster migrate shop --to b");
    assert_eq!(call(), Ok(1));
    shop.remove_extension("app").unwrap();
    assert_eq!(call(), Err(ErrorKind::NotFound));
}

#[test]
#[ignore = "needs etcd"]
fn every_node_keeps_its_url_files_right_and_none_issues_a_token_by_itself() {
    let mut lab = Lab::start(3);
    let before = lab.filed_url(A, "admin");
    lab.stop(C);
    std::fs::remove_file(lab.path("c/admin.url")).unwrap();
    let default = lab.operator(B).rotate_token("default").unwrap();
    lab.start(C);
    assert_eq!(lab.filed_url(C, "admin"), lab.at(C, &before));

    let after: Url = lab.ok("operator rotate --data b").parse().unwrap();
    for node in [A, B, C] {
        let is_new = || lab.filed_url(node, "admin") == lab.at(node, &after);
        eventually("the new token in each folder", || is_new().then_some(()));
        assert_eq!(lab.filed_url(node, "default"), lab.at(node, &default));
    }
    assert_eq!(lab.refusals(&before), [Some(ErrorKind::Unauthorized); 3]);
}

#[test]
#[ignore = "needs etcd"]
fn changes_wait_for_a_failover_a_restart_and_a_drain_of_the_owner() {
    let mut lab = Lab::start(3);
    let mut urls = vec![lab.operator(C).create_tenant("first").unwrap()];
    lab.connect(C, &urls[0]).unwrap().push("app", "app.rs", &version(1)).unwrap();
    for (round, fault) in ["kill", "restart", "drain"].into_iter().enumerate() {
        let name = lab.status("").catalog_owner;
        let owner = lab.nodes.iter().position(|node| node.name == name).unwrap();
        let operator = lab.operator((owner + 1) % 3).with_timeout(Duration::from_secs(60));
        match fault {
            "kill" => lab.kill(owner),
            "restart" => {
                lab.stop(owner);
                lab.spawn(owner);
            }
            _ => _ = operator.set_draining(&name, true).unwrap(),
        }
        urls.push(operator.create_tenant(&format!("tenant{round}")).unwrap());
        if fault == "kill" {
            lab.spawn(owner);
        }
        lab.await_ready(owner);
        lab.settle();
        urls.iter().for_each(|url| assert_eq!(lab.refusals(url), [None; 3], "after a {fault}"));
        assert_eq!(lab.connect(owner, &urls[0]).unwrap().call::<u64>("app.get", ()), Ok(1));
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_node_that_cannot_catch_up_lets_no_tenant_in_until_the_owner_is_forgotten() {
    let mut lab = Lab::start(3);
    let (url, shop) = lab.tenant("shop", "a");
    shop.put("key", "value").unwrap();
    let last = if lab.status("").nodes[A].backup.as_deref() == Some("b") { C } else { B };
    [A, B, C].into_iter().for_each(|node| lab.kill(node));
    lab.start(last);
    assert_eq!(lab.refusals(&url), [Some(ErrorKind::Unavailable)]);
    lab.refused("tenant list", "has not reached the owner of the catalog");
    lab.refused("cluster forget a", "--lose-data");
    lab.ok("cluster forget a --lose-data");
    let shop = eventually("the node to own the catalog", || lab.connect(last, &url).ok());
    assert_eq!(shop.get("key").unwrap(), None);
}

#[test]
#[ignore = "needs etcd"]
fn without_disks_the_catalog_outlasts_its_owner() {
    let mut lab = Lab::prepare(2, "--durability off");
    lab.start_all();
    let (url, shop) = lab.tenant("shop", "b");
    shop.put("key", "value").unwrap();
    lab.kill(A);
    lab.start(A);
    assert_eq!(lab.refusals(&url), [None; 2]);
    lab.operator(A).create_tenant("other").unwrap();
    assert_eq!(lab.connect(A, &url).unwrap().get("key").unwrap().unwrap(), b"value");
}

#[test]
#[ignore = "needs etcd"]
fn a_node_that_joins_late_gets_more_tenants_than_fit_a_page() {
    let mut lab = Lab::prepare(2, "--durability off");
    lab.start(A);
    let operator = lab.operator(A);
    let urls: Vec<_> =
        (0..1100).map(|number| operator.create_tenant(&format!("t{number}")).unwrap()).collect();
    lab.start(B);
    assert_eq!(lab.operator(B).list_tenants().unwrap().len(), urls.len() + 1);
    assert_eq!(lab.refusals(&urls[999]), [None; 2]);
}

#[test]
#[ignore = "needs etcd"]
fn a_function_loaded_through_one_nodes_door_runs_on_another() {
    let mut lab = Lab::prepare(2, "");
    let door = lab.nodes[B].host.free_address();
    lab.nodes[B].flags += &format!(" --resp {door}");
    lab.start_all();
    let (url, shop) = lab.tenant("shop", "a");
    let redis = redis::Client::open(format!("redis://shop:{}@{door}", url.token.0)).unwrap();
    let mut redis = redis.get_connection().unwrap();
    let code = format!("#!rust name=app\n{}", version(7));
    redis::cmd("FUNCTION").arg("LOAD").arg(code).exec(&mut redis).unwrap();
    assert_eq!(shop.call::<u64>("app.get", ()), Ok(7));
    redis::cmd("FUNCTION").arg("FLUSH").exec(&mut redis).unwrap();
    assert_eq!(shop.call::<u64>("app.get", ()).unwrap_err().kind(), ErrorKind::NotFound);
}
