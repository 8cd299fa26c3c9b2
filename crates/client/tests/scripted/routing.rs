//! Which node gets a request, and what happens when slots move.

use std::time::Duration;

use tenon_client::{Error, ErrorKind, Url};
use tenon_protocol::frame::View;
use tokio::task::JoinSet;

use crate::cluster::{Cluster, key_in};
use crate::peer::kind;

const HALVES: [&str; 3] = ["0-8191", "8192-16383", ""];

fn puts(cluster: &Cluster) -> String {
    let puts = &cluster.state().puts;
    puts.iter().map(|(node, key)| format!("{key}{node}")).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn each_request_goes_straight_to_its_owner_under_that_ones_view() {
    let cluster = Cluster::start(&HALVES).await;
    let client = cluster.connect(2).await;
    client.put(key_in(8191, "a"), "").await.unwrap();
    client.put(key_in(8192, "b"), "").await.unwrap();
    client.call::<()>("bank.open", (key_in(9000, ""), key_in(1, ""))).await.unwrap();
    client.call::<()>("bank.audit", ()).await.unwrap();
    let (lower, upper) = ((0, View(1)), (1, View(101)));
    assert_eq!(cluster.state().frames, [lower, upper, upper, lower]);
}

#[tokio::test]
async fn sign_ins_share_one_connection_a_node_made_when_it_is_needed() {
    let cluster = Cluster::start(&["", "0-16383", ""]).await;
    let client = cluster.connect(0).await;
    let other = client.sign_in(&Url { name: "other".into(), ..cluster.url(0).clone() }).await;
    assert_eq!(cluster.state().connections, [0]);
    client.put("a", "").await.unwrap();
    other.unwrap().put("b", "").await.unwrap();
    assert_eq!((puts(&cluster).as_str(), cluster.state().refusals), ("a1 b1", 0));
    assert_eq!(cluster.state().connections, [0, 1]);
}

#[tokio::test]
async fn a_migration_under_many_requests_takes_one_question_and_runs_each_once() {
    let cluster = Cluster::start(&["0-16383", ""]).await;
    let client = cluster.connect(0).await;
    cluster.change(|it| it.migrate("0-16383", 1));
    let mut tasks = JoinSet::new();
    for key in 0..40 {
        let client = client.clone();
        tasks.spawn(async move { client.put(key.to_string(), "").await.unwrap() });
    }
    tasks.join_all().await;
    let state = cluster.state();
    assert_eq!((state.puts.len(), state.records.len()), (40, 40));
    assert!(state.refusals >= 40 && state.questions < 10, "{} questions", state.questions);
}

#[tokio::test]
async fn a_request_that_no_node_takes_in_time_is_known_not_to_have_run() {
    let cluster = Cluster::start(&["0-16383"]).await;
    let client = cluster.connect(0).await.with_timeout(Duration::from_millis(600));
    cluster.change(|it| _ = it.cut_off.insert(0, it.routes.clone()));
    assert_eq!(kind(client.put("a", "").await), ErrorKind::Unavailable);
    let refusals = cluster.state().refusals;
    assert!((3..60).contains(&refusals), "{refusals} refusals");
}

#[tokio::test]
async fn an_earlier_map_does_not_replace_a_later_one() {
    let cluster = Cluster::start(&["0-16383", ""]).await;
    let early = cluster.state().routes.clone();
    cluster.change(|it| it.migrate("0-16383", 1));
    let client = cluster.connect(0).await;
    cluster.change(|it| _ = it.cut_off.insert(1, early));
    let catch_up = async {
        cluster.until(|it| it.refusals > 5).await;
        cluster.change(|it| it.cut_off.clear());
    };
    tokio::join!(client.put("a", ""), catch_up).0.unwrap();
    assert!(cluster.state().frames.iter().all(|(node, _)| *node == 1));
}

#[tokio::test]
async fn a_call_that_is_sent_again_says_how_long_ago_it_began() {
    let cluster = Cluster::start(&["0-16383"]).await;
    let client = cluster.connect(0).await;
    client.call::<()>("mail.receive", ()).await.unwrap();
    cluster.change(|it| _ = it.cut_off.insert(0, it.routes.clone()));
    let began = std::time::Instant::now();
    let serve_again = async {
        cluster.until(|it| it.refusals > 1 && began.elapsed().as_millis() > 50).await;
        cluster.change(|it| it.cut_off.clear());
    };
    tokio::join!(client.call::<()>("mail.receive", ()), serve_again).0.unwrap();
    let [first, again] = cluster.state().calls[..] else { panic!("two calls ran") };
    assert!(first == 0 && (25..=began.elapsed().as_millis()).contains(&again.into()), "{again}");
}

#[tokio::test]
async fn a_pipeline_keeps_its_order_across_nodes_and_a_move_in_its_middle() {
    let cluster = Cluster::start(&HALVES).await;
    let mut pipeline = cluster.connect(0).await.pipeline();
    cluster.change(|it| it.trap = Some(("c", "9001", 2)));
    let slots = [(1, "a"), (2, "b"), (9000, "c"), (9001, "d"), (9000, "e"), (1, "f")];
    let handles = slots.map(|(slot, name)| pipeline.put(key_in(slot, name), ""));
    let replies = pipeline.run().await.unwrap();
    assert_eq!(handles.map(|put| replies.get(put).unwrap()), [1, 2, 3, 4, 5, 6]);
    assert_eq!(puts(&cluster), "a0 b0 c1 d2 e1 f0");
    let mut runs = cluster.state().frames.clone();
    // A refused run may be sent again before the routes have come.
    runs.dedup();
    assert_eq!(runs.iter().map(|(node, _)| *node).collect::<Vec<_>>(), [0, 1, 2, 1, 0]);
}

#[tokio::test]
async fn a_pipeline_that_is_run_by_node_takes_one_frame_for_each() {
    let cluster = Cluster::start(&HALVES).await;
    let mut pipeline = cluster.connect(0).await.pipeline();
    let slots = [(9000, "a"), (1, "b"), (9000, "c"), (1, "d")];
    let handles = slots.map(|(slot, name)| pipeline.put(key_in(slot, name), ""));
    let replies = pipeline.run_by_node().await.unwrap();
    assert_eq!(handles.map(|put| replies.get(put).unwrap()), [3, 1, 4, 2]);
    assert_eq!(cluster.state().frames.len(), 2);
}

#[tokio::test]
async fn a_spread_tenants_request_for_two_slots_is_refused_with_the_remedy() {
    let cluster = Cluster::start(&HALVES).await;
    let client = cluster.connect(0).await;
    let put_both = |keys: [&'static str; 2]| {
        client.transaction(move |tx| async move {
            keys.iter().for_each(|key| tx.put(key, ""));
            Ok::<_, Error>(())
        })
    };
    let mut pipeline = client.pipeline();
    pipeline.put("a", "");
    let get_many = pipeline.get_many(["a", "b"]);
    pipeline.put("c", "");
    for error in [
        client.get_many(["a", "b"]).await.unwrap_err(),
        put_both(["a", "b"]).await.unwrap_err(),
        pipeline.run().await.unwrap().get(get_many).unwrap_err(),
    ] {
        assert!(
            error.kind() == ErrorKind::Invalid && error.message().contains("{tags}"),
            "{error}"
        );
    }
    put_both(["{a}1", "{a}2"]).await.unwrap();
    assert_eq!((puts(&cluster).as_str(), cluster.state().refusals), ("a1 c0", 0));
}
