//! Many tenants on one connection.

use tenon_client::{Client, ErrorKind, Url};
use tenon_protocol::{RequestId, Session};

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

#[tokio::test]
async fn a_session_refused_for_a_limit_signs_in_again_with_each_request_until_it_is_admitted() {
    let (client, peer, listener) = connect().await;
    drop(peer);
    let mut peer = listener.accept().await;
    let refuse = async {
        for _ in 0..2 {
            let id = peer.expect_sign_in("shop").await.id;
            peer.refuse(id, ErrorKind::Limit, "too many connections").await;
        }
    };
    let error = tokio::join!(client.put("key", ""), refuse).0.unwrap_err();
    assert_eq!((error.kind(), error.message()), (ErrorKind::Limit, "too many connections"));

    let admit = async {
        peer.admit("shop").await;
        let id = peer.expect("key").await;
        peer.answer_version(id, 7).await;
    };
    assert_eq!(tokio::join!(client.put("key", ""), admit).0, Ok(7));
    peer.expect_nothing_more(&client).await;
}

#[tokio::test]
async fn the_reason_for_hanging_up_on_a_rotated_token_reaches_every_caller() {
    let (client, mut peer, listener) = connect().await;
    let unanswered = start(client.put("key", ""));
    peer.expect("key").await;
    peer.refuse(RequestId::CONNECTION, ErrorKind::Unauthorized, "the token was rotated").await;
    assert!(unanswered.await.unwrap_err().message().contains("the token was rotated"));

    let mut peer = listener.accept().await;
    let id = peer.expect_sign_in("shop").await.id;
    peer.refuse(id, ErrorKind::Unauthorized, "wrong token").await;
    assert_eq!(kind(client.put("key", "").await), ErrorKind::Unauthorized);
}

#[tokio::test]
async fn the_token_of_a_tls_url_is_not_sent_on_a_plain_connection() {
    let (client, mut peer, listener) = connect().await;
    let url = Url { is_tls: true, ..listener.url_of("other") };
    assert_eq!(kind(client.sign_in(&url).await), ErrorKind::Invalid);
    peer.expect_nothing_more(&client).await;
}

#[tokio::test]
async fn debug_output_shows_no_token() {
    let (client, _peer, listener) = connect().await;
    let shown = format!("{client:?} {:?} {:?}", client.pipeline(), listener.url);
    assert!(!shown.contains(&listener.url.token.0), "{shown}");
}
