//! What tenants use, may use and run is seen as a whole, from any node.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;

use tenon_client::ErrorKind;

use crate::lab::{A, B, C, Lab, fill, keys_on};
use crate::support::host::eventually;

const APP: &str = r#"
    use tenon_sdk::prelude::*;
    pub async fn say(db: &Db, text: &str) { db.log(text) }
    pub async fn take(db: &Db, key: &[u8]) -> ReadBuf {
        let Some(record) = db.get(Table::DEFAULT, key).await else { db.wait() };
        record
    }
"#;

#[test]
#[ignore = "needs etcd"]
fn usage_calls_and_logs_are_those_of_all_nodes() {
    let lab = Lab::start(3);
    let (url, shop) = lab.tenant("shop --spread", "a");
    shop.push("app", "app.rs", APP).unwrap();
    fill(&shop, 1000, 100);
    let (operator, outsider) = (lab.operator(C), lab.connect(C, &url).unwrap());
    let whole = operator.tenant_info("shop").unwrap();
    lab.ok("cluster migrate shop --to b --slots 8192-16383");
    let split = operator.list_tenants().unwrap().remove(1);
    assert_eq!((split.records, split.stored_bytes), (1000, whole.stored_bytes));
    assert!(split.is_spread && !split.is_partial && split.requests >= 1000, "{split:?}");

    let keys = [A, B].map(|node| keys_on(node).next().unwrap());
    let say = || keys.iter().for_each(|key| shop.call::<()>("app.say", (key,)).unwrap());
    say();
    assert_eq!(outsider.extension_logs("app").unwrap().len(), 2);
    say();
    let later = outsider.extension_logs_from("app", 2).unwrap();
    assert!(later.iter().map(|line| line.number).eq([2, 3]), "{later:?}");
    assert_eq!(outsider.list_extensions().unwrap()[0].functions[0].calls, 4);

    thread::scope(|scope| {
        let takers =
            keys.each_ref().map(|key| scope.spawn(|| shop.call::<Vec<u8>>("app.take", (&*key,))));
        let both = || Some(operator.list_calls(None).unwrap().calls).filter(|it| it.len() == 2);
        let calls = eventually("both calls to wait", both);
        assert_eq!(outsider.kill_call(calls[0].id).unwrap().id, calls[0].id);
        operator.kill_call(calls[1].id).unwrap();
        assert_eq!(operator.kill_call(calls[1].id).unwrap_err().kind(), ErrorKind::NotFound);
        for taker in takers {
            assert_eq!(taker.join().unwrap().unwrap_err().kind(), ErrorKind::Killed);
        }
    });
}

#[test]
#[ignore = "needs etcd"]
fn the_quota_on_bytes_holds_for_the_sum_and_a_move_does_not_pass_it() {
    let lab = Lab::start(2);
    let (_, shop) = lab.halves("--quota 1MiB");
    let (large, spare) = (vec![0; 400 << 10], keys_on(B).nth(1).unwrap());
    [A, B]
        .into_iter()
        .for_each(|node| _ = shop.put(keys_on(node).next().unwrap(), &large).unwrap());
    let await_refusal = || {
        eventually("the nodes to have told each other", || {
            let refusal = shop.put(&spare, &large).err();
            shop.delete(&spare).unwrap();
            refusal
        })
    };
    assert!(await_refusal().message().contains("quota"));

    let mut migration = lab.begin("cluster migrate shop --to b");
    while migration.try_wait().unwrap().is_none() {
        shop.put(&spare, "small").unwrap();
        shop.delete(&spare).unwrap();
    }
    assert_eq!(lab.holdings("shop"), ["b 0-16383"]);
    shop.put(&spare, "small").unwrap();
    assert_eq!(shop.put(&spare, &large).unwrap_err().kind(), ErrorKind::Limit);
}

#[test]
#[ignore = "needs etcd"]
fn a_node_leaves_the_rate_to_another_that_uses_all_of_it() {
    let lab = Lab::start(2);
    let (_, shop) = lab.halves("--rate 200");
    let passed = |node, count| {
        let (mut pipeline, key) = (shop.pipeline(), keys_on(node).next().unwrap());
        let gets: Vec<_> = (0..count).map(|_| pipeline.get(&key)).collect();
        let replies = pipeline.run().unwrap();
        gets.into_iter().filter(|get| replies.get(*get).is_ok()).count()
    };
    // By itself, b would pass one request in each of these rounds: they are more than 10 ms apart.
    eventually("b to refuse", || {
        passed(A, 1000);
        (passed(B, 1) == 0).then_some(())
    });
}

#[test]
#[ignore = "needs etcd"]
fn a_nodes_metrics_tell_of_the_cluster() {
    let mut lab = Lab::prepare(2, "");
    let address = lab.nodes[A].host.free_address();
    lab.nodes[A].flags += &format!(" --metrics {address}");
    lab.start_all();
    eventually("the metrics of a settled cluster", || {
        let (mut socket, mut page) = (TcpStream::connect(address).unwrap(), String::new());
        socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        socket.read_to_string(&mut page).unwrap();
        let has = |metric: &&str| page.contains(&format!("\ntenon_cluster_{metric}\n"));
        ["nodes 2", "down_nodes 0", "backup_whole 1", "moves 0"].iter().all(has).then_some(())
    });
}
