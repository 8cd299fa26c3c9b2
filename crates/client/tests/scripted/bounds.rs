//! Back-pressure, and the limits that are kept without asking the server.

use tenon_client::limits::{KEY_BYTES, REQUEST_BYTES, VALUE_BYTES};
use tenon_client::{Error, ErrorKind, Options};

use crate::peer::{SHORT, connect, connect_with, kind, start};

#[tokio::test]
async fn a_request_beyond_the_count_waits_for_a_reply() {
    let options = Options { in_flight_requests: 3, ..Options::default() };
    let (client, mut peer, _listener) = connect_with(options).await;
    let _first = ["a", "b", "c"].map(|key| start(client.get(key)));
    let fourth = start(client.get("d"));
    let frame = peer.frame().await;
    assert_eq!(frame.requests().len(), 3);

    peer.answer_bytes(frame.requests()[1].id, b"").await;
    let serve = async {
        let id = peer.expect("d").await;
        peer.answer_bytes(id, b"at last").await;
    };
    assert_eq!(tokio::join!(fourth, serve).0.unwrap().unwrap(), b"at last");
}

#[tokio::test]
async fn a_request_that_finds_no_room_in_time_is_known_not_to_have_run() {
    let options = Options { in_flight_bytes: 1000, ..Options::default() };
    let (client, mut peer, _listener) = connect_with(options).await;
    let over_the_bound = start(client.put("alone", [0; 5000]));
    let id = peer.expect("alone").await;

    assert_eq!(kind(client.with_timeout(SHORT).put("late", "").await), ErrorKind::Unavailable);
    peer.answer_version(id, 1).await;
    over_the_bound.await.unwrap();
    peer.expect_nothing_more(&client).await;
}

#[tokio::test]
async fn room_comes_back_when_a_connection_is_lost() {
    let options = Options { in_flight_requests: 1, ..Options::default() };
    let (client, mut peer, listener) = connect_with(options).await;
    drop(start(client.put("abandoned", "")));
    peer.expect("abandoned").await;
    drop(peer);
    listener.admit().await.expect_nothing_more(&client).await;
}

#[tokio::test]
async fn what_is_over_a_limit_is_refused_before_anything_is_sent() {
    let (client, mut peer, _listener) = connect().await;
    let bytes = vec![0; REQUEST_BYTES];
    let (key, value) = (&bytes[..KEY_BYTES + 1], &bytes[..VALUE_BYTES + 1]);
    let mut pipeline = client.pipeline();
    pipeline.put("fine", "");
    pipeline.get(key);
    let transaction = client.transaction(|tx| async move {
        tx.put("fine", "");
        tx.put(key, "");
        Ok::<_, Error>(())
    });

    let kinds = [
        kind(client.get(key).await),
        kind(client.delete(key).await),
        kind(client.put("key", value).await),
        kind(client.get_many([b"fine", key]).await),
        kind(client.get_many(std::iter::repeat(&bytes[..KEY_BYTES])).await),
        kind(client.call::<()>("kv.put", (&bytes,)).await),
        kind(pipeline.run().await),
        kind(transaction.await),
    ];
    assert_eq!(kinds, [ErrorKind::Limit; 8]);
    peer.expect_nothing_more(&client).await;
}
