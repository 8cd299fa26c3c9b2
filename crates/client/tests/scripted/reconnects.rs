//! What is sent again after a connection is lost, and what never is.

use tenon_client::{ErrorKind, blocking};
use tenon_protocol::RequestId;
use tenon_protocol::frame::Kind;
use tokio::runtime::Runtime;

use crate::peer::{Listener, SHORT, connect, kind, start};

#[tokio::test]
async fn a_write_whose_reply_is_lost_is_unknown_and_is_not_resent() {
    let (client, mut peer, listener) = connect().await;
    let put = start(client.put("key", "value"));
    let increment = start(client.increment("key", 1));
    let call = start(client.call::<()>("bank.transfer", ()));
    let create = start(client.create_tenant("new"));
    assert_eq!(peer.frame().await.requests().len(), 3);
    assert_eq!(peer.frame().await.kind, Kind::Control);
    drop(peer);

    let kinds = [kind(put.await), kind(increment.await), kind(call.await), kind(create.await)];
    assert_eq!(kinds, [ErrorKind::OutcomeUnknown; 4]);
    listener.admit().await.expect_nothing_more(&client).await;
}

#[tokio::test]
async fn a_read_whose_reply_is_lost_is_resent() {
    let (client, mut peer, listener) = connect().await;
    let serve = async {
        peer.expect("key").await;
        drop(peer);
        let mut peer = listener.admit().await;
        let id = peer.expect("key").await;
        peer.answer_bytes(id, b"value").await;
    };
    assert_eq!(tokio::join!(client.get("key"), serve).0.unwrap().unwrap(), b"value");
}

#[tokio::test]
async fn a_read_that_keeps_ending_the_connection_is_given_up() {
    let (client, mut peer, listener) = connect().await;
    let serve = async {
        for _ in 0..4 {
            peer.expect("key").await;
            drop(peer);
            peer = listener.admit().await;
        }
    };
    assert_eq!(kind(tokio::join!(client.get("key"), serve).0), ErrorKind::OutcomeUnknown);
}

#[tokio::test]
async fn a_write_that_never_left_is_sent_on_the_next_connection() {
    let (client, peer, listener) = connect().await;
    let stuck = start(client.put("large", vec![0; 48 << 20]));
    peer.0.peek(&mut [0]).await.unwrap();
    let queued = start(client.put("queued", ""));
    drop(peer);

    assert_eq!(kind(stuck.await), ErrorKind::OutcomeUnknown);
    let serve = async {
        let mut peer = listener.admit().await;
        let id = peer.expect("queued").await;
        peer.answer_version(id, 7).await;
    };
    assert_eq!(tokio::join!(queued, serve).0.unwrap(), 7);
}

#[tokio::test]
async fn a_write_that_times_out_with_no_connection_never_runs() {
    let (client, peer, listener) = connect().await;
    drop(peer);
    let mut peer = listener.accept().await;

    assert_eq!(kind(client.with_timeout(SHORT).put("key", "").await), ErrorKind::Unavailable);
    peer.admit("shop").await;
    peer.expect_nothing_more(&client).await;
}

#[tokio::test]
async fn a_cut_pipeline_keeps_its_answers_and_is_not_resent() {
    let (client, mut peer, listener) = connect().await;
    let mut pipeline = client.pipeline();
    let (first, second) = (pipeline.put("a", ""), pipeline.put("b", ""));
    pipeline.get("a");
    let run = start(pipeline.run());
    let frame = peer.frame().await;
    assert_eq!((frame.kind, frame.requests().len()), (Kind::Pipeline, 3));
    peer.answer_version(frame.requests()[0].id, 5).await;
    drop(peer);

    let replies = run.await.unwrap();
    assert_eq!(replies.get(first).unwrap(), 5);
    assert_eq!(kind(replies.get(second)), ErrorKind::OutcomeUnknown);
    listener.admit().await.expect_nothing_more(&client).await;
}

#[tokio::test]
async fn a_cut_pipeline_of_reads_is_resent_whole() {
    let (client, mut peer, listener) = connect().await;
    let mut pipeline = client.pipeline();
    let gets = [pipeline.get("a"), pipeline.get("b")];
    let serve = async {
        let id = peer.frame().await.requests()[0].id;
        peer.answer_bytes(id, b"old").await;
        drop(peer);
        let mut peer = listener.admit().await;
        for request in peer.frame().await.requests() {
            peer.answer_bytes(request.id, b"new").await;
        }
    };
    let replies = tokio::join!(pipeline.run(), serve).0.unwrap();
    assert_eq!(gets.map(|get| replies.get(get).unwrap().unwrap()), [b"new"; 2]);
}

#[tokio::test]
async fn the_servers_reason_for_hanging_up_reaches_the_caller() {
    let (client, mut peer, _listener) = connect().await;
    let put = start(client.put("key", ""));
    peer.expect("key").await;
    peer.refuse(RequestId::CONNECTION, ErrorKind::Protocol, "malformed request").await;

    let error = put.await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutcomeUnknown);
    assert!(error.message().contains("malformed request"), "{error}");
}

#[tokio::test]
async fn what_a_stopping_server_has_not_answered_is_sent_again_though_it_writes() {
    let (client, mut peer, listener) = connect().await;
    let mut pipeline = client.pipeline();
    let puts = [pipeline.put("a", ""), pipeline.put("b", "")];
    let serve = async {
        let id = peer.frame().await.requests()[0].id;
        peer.answer_version(id, 1).await;
        peer.refuse(RequestId::CONNECTION, ErrorKind::StaleView, "the server is stopping").await;
        let mut peer = listener.admit().await;
        let id = peer.expect("b").await;
        peer.answer_version(id, 2).await;
    };
    let replies = tokio::join!(pipeline.run(), serve).0.unwrap();
    assert_eq!(puts.map(|put| replies.get(put)), [Ok(1), Ok(2)]);
}

#[tokio::test]
async fn a_reply_to_no_request_ends_the_connection() {
    let (client, mut peer, listener) = connect().await;
    peer.answer_version(RequestId(99), 1).await;
    listener.admit().await.expect_nothing_more(&client).await;
}

#[test]
fn a_blocking_client_notices_a_close_that_came_while_it_was_idle() {
    let runtime = Runtime::new().unwrap();
    let listener = runtime.block_on(Listener::new());
    let url = listener.url.to_string();
    let (closed, is_closed) = std::sync::mpsc::channel();
    runtime.spawn(async move {
        drop(listener.admit_first().await);
        closed.send(()).unwrap();
        let mut peer = listener.admit().await;
        let id = peer.expect("key").await;
        peer.answer_version(id, 7).await;
    });

    let client = blocking::Client::connect(&url).unwrap();
    is_closed.recv().unwrap();
    assert_eq!(client.put("key", "value").unwrap(), 7);
}

#[test]
fn a_client_that_outlives_its_runtime_fails_and_does_not_hang() {
    let (client, _peer, _listener) = Runtime::new().unwrap().block_on(connect());
    let error = Runtime::new().unwrap().block_on(client.get("key")).unwrap_err();
    assert!(error.message().contains("has shut down"), "{error}");
}
