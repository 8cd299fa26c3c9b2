//! Many tenants on one connection.

use tenon_client::{Client, ErrorKind};
use tenon_protocol::Session;

use crate::peer::{Listener, Peer, connect, kind, start};

async fn sign_in(client: &Client, peer: &mut Peer, at: &Listener, name: &str) -> (Client, Session) {
    let url = at.url_of(name);
    let (client, session) = tokio::join!(client.sign_in(&url), peer.admit(name));
    (client.unwrap(), session)
}

#[tokio::test]
async fn a_number_is_reused_only_when_its_handles_are_gone_and_its_requests_answered() {
    let (client, mut peer, listener) = connect().await;
    let (first, number) = sign_in(&client, &mut peer, &listener, "first").await;
    drop(start(first.put("key", "")));
    let unanswered = peer.expect("key").await;
    drop(first);

    let (_second, other) = sign_in(&client, &mut peer, &listener, "second").await;
    assert_ne!(other, number);
    peer.answer_version(unanswered, 1).await;
    peer.expect_nothing_more(&client).await;
    assert_eq!(sign_in(&client, &mut peer, &listener, "third").await.1, number);
}

#[tokio::test]
async fn a_new_connection_signs_in_every_session_that_is_still_held() {
    let (client, mut peer, listener) = connect().await;
    let (dropped, _) = sign_in(&client, &mut peer, &listener, "dropped").await;
    let (kept, number) = sign_in(&client, &mut peer, &listener, "kept").await;
    drop((dropped, peer));

    let mut peer = listener.admit().await;
    assert_eq!(peer.admit("kept").await, number);
    peer.expect_nothing_more(&kept).await;
}

#[tokio::test]
async fn a_session_refused_on_a_new_connection_fails_alone() {
    let (client, mut peer, listener) = connect().await;
    let (rotated, _) = sign_in(&client, &mut peer, &listener, "rotated").await;
    drop(peer);

    let mut peer = listener.admit().await;
    let id = peer.expect_sign_in("rotated").await.id;
    peer.refuse(id, ErrorKind::Unauthorized, "wrong token").await;
    assert_eq!(kind(rotated.put("key", "").await), ErrorKind::Unauthorized);
    peer.expect_nothing_more(&client).await;
}
