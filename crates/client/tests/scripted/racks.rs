//! How gets are spread over a rack, and what happens when its nodes decline or fall silent.

use std::time::Duration;

use tenon_client::{Client, Options};
use tenon_protocol::frame::View;

use crate::cluster::Cluster;

/// A rack of three whose first node owns all, and a client that has begun to spread its gets.
async fn rack(shares: [u32; 3], options: Options) -> (Cluster, Client) {
    let cluster = Cluster::start(&["0-16383", "", ""]).await;
    cluster.change(|it| {
        it.routes.nodes.iter_mut().for_each(|route| route.rack = Some("one".into()));
        it.shares = shares.into();
        it.records.insert(b"k".into(), b"v".into());
    });
    let client = Client::connect_with(cluster.url(0), options).await.unwrap();
    // One that makes few connects to no other node.
    assert_eq!(gets(&cluster, &client, 50).await, [0; 3]);
    assert_eq!(cluster.state().connections, [0]);
    while gets(&cluster, &client, 100).await[1..].contains(&0) {}
    (cluster, client)
}

/// Makes gets, and returns how many each node was sent as one of its rack.
async fn gets(cluster: &Cluster, client: &Client, count: usize) -> [usize; 3] {
    cluster.change(|it| it.frames.clear());
    for _ in 0..count {
        assert_eq!(client.get("k").await.unwrap().unwrap(), b"v");
    }
    let frames = &cluster.state().frames;
    [0, 1, 2].map(|node| frames.iter().filter(|it| **it == (node, View::RACK)).count())
}

#[tokio::test]
async fn gets_go_by_the_shares_and_writes_to_the_owner() {
    fastrand::seed(1);
    let (cluster, client) = rack([0, 250, 750], Options::default()).await;
    let [owner, light, heavy] = gets(&cluster, &client, 2000).await;
    assert!(owner == 0 && (350..650).contains(&light) && light + heavy == 2000, "{light} {heavy}");
    client.put("other", "").await.unwrap();
    assert_eq!(cluster.state().puts, [(0, "other".to_owned())]);
}

#[tokio::test]
async fn while_the_rack_declines_few_gets_try_it_and_all_are_answered() {
    let (cluster, client) = rack([0, 500, 500], Options::default()).await;
    cluster.change(|it| it.declines = true);
    while gets(&cluster, &client, 200).await.iter().sum::<usize>() > 50 {}
    cluster.change(|it| it.declines = false);
    while gets(&cluster, &client, 200).await.iter().sum::<usize>() < 200 {}
}

#[tokio::test]
async fn a_peer_that_is_silent_or_dead_fails_no_get() {
    // Shorter than it takes to find a node silent.
    let options = Options { timeout: Duration::from_millis(900), ..Options::default() };
    let (cluster, client) = rack([0, 500, 500], options).await;
    cluster.change(|it| it.paused = vec![1]);
    while gets(&cluster, &client, 1).await[1] == 0 {}
    cluster.kill(2).await;
    gets(&cluster, &client, 5).await;
}
