//! Nodes that die, fall silent or are cut off.

use std::time::Duration;

use tenon_client::{Client, ErrorKind, Url};
use tokio::time::timeout;

use crate::cluster::{Cluster, key_in};
use crate::peer::kind;

/// Far less than the timeout of the clients here.
const SOON: Duration = Duration::from_secs(30);

async fn patient_client(slots: &[&str]) -> (Cluster, Client) {
    let cluster = Cluster::start(slots).await;
    let client = cluster.connect(0).await.with_timeout(Duration::MAX);
    (cluster, client)
}

#[tokio::test]
async fn writes_commands_and_sign_ins_outlive_the_node_in_the_url() {
    let (cluster, client) = patient_client(&["0-16383", ""]).await;
    cluster.kill(0).await;
    client.routes().await.unwrap();
    let asked = cluster.state().questions;
    let take_over = async {
        cluster.until(|it| it.questions > asked + 2).await;
        cluster.change(|it| it.fail_over(0, 1));
    };
    tokio::join!(client.put("a", ""), take_over).0.unwrap();
    client.remove_extension("bank").await.unwrap();
    let other = client.sign_in(&Url { name: "other".into(), ..cluster.url(0).clone() }).await;
    other.unwrap().put("b", "").await.unwrap();
    assert_eq!(cluster.state().puts, [(1, "a".into()), (1, "b".into())]);
}

#[tokio::test]
async fn a_node_that_is_cut_off_is_not_the_only_one_asked() {
    let (cluster, client) = patient_client(&["0-16383", ""]).await;
    cluster.change(|it| {
        it.cut_off.insert(0, it.routes.clone());
        it.fail_over(0, 1);
    });
    timeout(SOON, client.put("a", "")).await.unwrap().unwrap();
}

#[tokio::test]
async fn of_what_a_silent_node_holds_only_reads_and_keyed_calls_go_to_its_successor() {
    let (cluster, client) = patient_client(&["0-16383", ""]).await;
    cluster.change(|it| {
        it.paused.push(0);
        it.fail_over(0, 1);
    });
    let all = async {
        tokio::join!(
            client.get("a"),
            client.call_once::<()>("order", "bank.pay", ()),
            client.put("a", ""),
            client.call::<()>("bank.pay", ()),
        )
    };
    let (get, keyed, put, call) = timeout(SOON, all).await.unwrap();
    assert_eq!((get, keyed), (Ok(None), Ok(())));
    assert_eq!([kind(put), kind(call)], [ErrorKind::OutcomeUnknown; 2]);
    assert_eq!((cluster.state().puts.len(), cluster.state().calls.len()), (0, 1));
}

#[tokio::test]
async fn a_write_waits_for_a_silent_node_that_is_still_a_member() {
    let (cluster, client) = patient_client(&["0-16383", ""]).await;
    cluster.change(|it| {
        it.paused.push(0);
        it.migrate("0-16383", 1);
    });
    let wake = async {
        client.get("a").await.unwrap();
        let asked = cluster.state().questions;
        cluster.until(|it| it.questions > asked + 25).await;
        cluster.change(|it| it.paused.clear());
    };
    timeout(SOON, async { tokio::join!(client.put("a", ""), wake) }).await.unwrap().0.unwrap();
    assert_eq!(cluster.state().puts, [(1, "a".into())]);
}

#[tokio::test]
async fn a_write_is_kept_from_a_node_that_is_known_to_be_silent() {
    let (cluster, client) = patient_client(&["0-16383", ""]).await;
    cluster.change(|it| it.paused.push(0));
    let write = async {
        cluster.until(|it| it.connections.contains(&1)).await;
        cluster.change(|it| it.fail_over(0, 1));
        client.put("a", "").await
    };
    let (get, put) = timeout(SOON, async { tokio::join!(client.get("b"), write) }).await.unwrap();
    assert_eq!((get, put), (Ok(None), Ok(1)));
}

#[tokio::test]
async fn a_pipeline_stops_behind_a_write_whose_outcome_is_unknown() {
    let (cluster, client) = patient_client(&["0-99", "100-16383"]).await;
    cluster.change(|it| it.paused.push(0));
    let mut pipeline = client.pipeline();
    let puts = [100, 0, 100].map(|slot| pipeline.put(key_in(slot, "a"), ""));
    let kill = async {
        cluster.until(|it| it.frames.len() == 2).await;
        cluster.kill(0).await;
    };
    let replies = tokio::join!(pipeline.run(), kill).0.unwrap();
    let kinds = puts.map(|put| replies.get(put).map_err(|error| error.kind()));
    assert_eq!(kinds, [Ok(1), Err(ErrorKind::OutcomeUnknown), Err(ErrorKind::Unavailable)]);
}
