//! How requests are batched, and how replies find their callers.

use tenon_client::{Client, ErrorKind};
use tenon_protocol::frame::Kind;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;

use crate::peer::{Listener, connect, key_of, kind, start};

#[tokio::test]
async fn requests_made_together_share_a_frame_and_are_answered_in_any_order() {
    let (client, mut peer, _listener) = connect().await;
    let gets: Vec<_> = (0..100).map(|n| start(client.get(n.to_string()))).collect();

    let frame = peer.frame().await;
    assert_eq!((frame.kind, frame.requests().len()), (Kind::Batch, 100));
    for request in frame.requests().iter().rev() {
        peer.answer_bytes(request.id, key_of(request)).await;
    }
    for (n, get) in gets.into_iter().enumerate() {
        assert_eq!(get.await.unwrap().unwrap(), n.to_string().as_bytes());
    }
}

#[tokio::test]
async fn a_batch_ends_at_256_kib_unless_one_request_is_larger() {
    let (client, mut peer, _listener) = connect().await;
    let _puts = [100, 100, 100, 300, 1].map(|kib| start(client.put("key", vec![0; kib << 10])));
    for expected in [2, 1, 1, 1] {
        assert_eq!(peer.frame().await.requests().len(), expected);
    }
}

#[tokio::test]
async fn replies_are_read_while_a_write_is_stuck() {
    let (client, mut peer, _listener) = connect().await;
    let get = start(client.get("first"));
    let id = peer.expect("first").await;
    let _stuck = start(client.put("large", vec![0; 48 << 20]));
    peer.0.readable().await.unwrap();

    let large = vec![7; 48 << 20];
    let (value, ()) = tokio::join!(get, peer.answer_bytes(id, &large));
    assert!(value.unwrap() == Some(large));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn tasks_on_many_threads_each_get_their_own_replies() {
    let (client, mut peer, _listener) = connect().await;
    peer.0.set_nodelay(true).unwrap();
    let _echo = tokio::spawn(async move {
        while peer.0.peek(&mut [0]).await.is_ok_and(|bytes| bytes > 0) {
            for request in peer.frame().await.requests() {
                peer.answer_bytes(request.id, key_of(&request)).await;
            }
        }
    });
    let mut tasks = JoinSet::new();
    for task in 0..64 {
        let client = client.clone();
        tasks.spawn(async move {
            for round in 0..200 {
                let key = format!("{task}/{round}");
                assert_eq!(client.get(&key).await.unwrap().unwrap(), key.as_bytes());
            }
        });
    }
    tasks.join_all().await;
}

#[tokio::test]
async fn an_unreadable_result_still_says_that_the_request_succeeded() {
    let (client, mut peer, _listener) = connect().await;
    let put = start(client.put("key", "value"));
    let id = peer.expect("key").await;
    peer.answer(id, |out| out.push(0xEE)).await;
    assert_eq!(kind(put.await), ErrorKind::UnexpectedType);
}

#[tokio::test]
async fn another_kind_of_server_is_named_as_such() {
    let listener = Listener::new().await;
    let serve = async {
        let mut peer = listener.accept().await;
        peer.0.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").await.unwrap();
        peer
    };
    let url = listener.url.to_string();
    let error = tokio::join!(Client::connect(&url), serve).0.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Protocol);
    assert!(error.message().contains(&listener.url.address) && !error.message().contains("secret"));
}

#[tokio::test]
async fn the_connection_closes_with_its_last_handle() {
    let (client, mut peer, _listener) = connect().await;
    let clone = client.clone();
    drop(client);
    peer.expect_nothing_more(&clone).await;
    drop(clone);
    assert_eq!(peer.0.read(&mut [0]).await.unwrap(), 0);
}
