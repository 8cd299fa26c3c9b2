//! Requests that get no reply in time.

use std::time::Duration;

use tenon_client::{Client, ErrorKind, Options};
use tenon_protocol::control;

use crate::peer::{Listener, SHORT, connect, connect_with, kind, start};

#[tokio::test]
async fn a_late_reply_reaches_no_other_request() {
    let (client, mut peer, _listener) = connect().await;
    assert_eq!(kind(client.with_timeout(SHORT).put("slow", "").await), ErrorKind::OutcomeUnknown);
    let slow = peer.expect("slow").await;

    let put = start(client.put("next", ""));
    let next = peer.expect("next").await;
    peer.answer_version(slow, 1).await;
    peer.answer_version(next, 2).await;
    assert_eq!(put.await.unwrap(), 2);
}

#[tokio::test]
async fn a_short_timeout_fires_behind_an_endless_one() {
    let (client, mut peer, _listener) = connect().await;
    let patient = client.with_timeout(Duration::MAX);
    let get = start(patient.get("patient"));
    let id = peer.expect("patient").await;

    assert_eq!(kind(client.with_timeout(SHORT).get("hasty").await), ErrorKind::OutcomeUnknown);
    peer.answer_bytes(id, b"value").await;
    assert_eq!(get.await.unwrap().unwrap(), b"value");
}

#[tokio::test]
async fn a_push_outlasts_the_timeout_of_other_requests() {
    let options = Options { timeout: SHORT, ..Options::default() };
    let (client, mut peer, _listener) = connect_with(options).await;
    let push = start(client.push("bank", "bank.rs", ""));
    let id = control::Request::decode(&peer.frame().await.body).unwrap().id;

    assert_eq!(kind(client.get("later").await), ErrorKind::OutcomeUnknown);
    peer.refuse(id, ErrorKind::Build, "no functions").await;
    assert_eq!(kind(push.await), ErrorKind::Build);
}

#[tokio::test]
async fn a_server_that_stays_silent_is_connected_to_again() {
    let options = Options { connect_timeout: Duration::from_secs(2), ..Options::default() };
    let (client, _silent, listener) = connect_with(options).await;
    assert_eq!(kind(client.with_timeout(SHORT).put("key", "").await), ErrorKind::OutcomeUnknown);
    listener.admit().await.expect_nothing_more(&client).await;
}

#[tokio::test]
async fn connecting_gives_up_on_a_server_that_never_answers() {
    let listener = Listener::new().await;
    let options = Options { connect_timeout: SHORT, ..Options::default() };
    assert_eq!(kind(Client::connect_with(&listener.url, options).await), ErrorKind::Unavailable);
}
