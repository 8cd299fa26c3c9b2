//! The server's side of the protocol, with a client that writes frames by hand and may misbehave.

mod support {
    pub mod raw;
}

use std::net::Shutdown;
use std::num::NonZeroUsize;

use support::raw::{Answer, Raw, batch, sign_in};
use tempfile::TempDir;
use tenon_client::blocking::Client;
use tenon_protocol::frame::View;
use tenon_protocol::{ErrorKind, Expiry, List, Operation, RequestId, Table, Url, Value};
use tenon_server::{Config, Server};

const T: Table = Table::DEFAULT;
const GET: Operation = Operation::Get { table: T, key: b"key" };

fn start() -> (Server, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let mut config = Config::new(folder.path());
    (config.listen, config.workers) = (([127, 0, 0, 1], 0).into(), Some(NonZeroUsize::MIN));
    (Server::start(config).unwrap(), folder)
}

fn client(url: &Url) -> Client {
    Client::connect(&url.to_string()).unwrap()
}

#[test]
fn frames_may_come_a_byte_at_a_time_and_are_answered_after_a_half_close() {
    let (server, _folder) = start();
    let mut raw = Raw::connect(server.default_url());
    let frames = [sign_in(server.default_url()), batch(View::ANY, &[]), batch(View::ANY, &[GET])];
    frames.concat().chunks(1).for_each(|byte| raw.send(byte));
    assert_eq!(raw.finish()[1..], [(1, Ok(Value::None))]);
}

#[test]
fn nothing_runs_without_a_sign_in() {
    let (server, _folder) = start();
    let put = Operation::Put {
        table: T,
        key: b"key",
        value: b"",
        expiry: Expiry::Never,
        if_version: None,
    };
    let wrong = Url { token: server.admin_url().token.clone(), ..server.default_url().clone() };
    let twice = [sign_in(server.default_url()), sign_in(&wrong)].concat();
    for first in [vec![], sign_in(&wrong), twice, sign_in(server.admin_url())] {
        let mut raw = Raw::connect(server.default_url());
        raw.send(&[first, batch(View::ANY, &[put])].concat());
        assert_eq!(raw.finish().last(), Some(&(1, Err(ErrorKind::Unauthorized))));
    }
    assert_eq!(client(server.default_url()).get("key"), Ok(None));
}

#[test]
fn a_frame_keeps_the_tenant_that_its_session_had_when_it_came() {
    let (server, _folder) = start();
    let other = client(server.admin_url()).create_tenant("other").unwrap();
    client(&other).put("key", "the other's").unwrap();
    let mut raw = Raw::signed_in(server.default_url());
    raw.send(&[batch(View::ANY, &[GET]), sign_in(&other)].concat());
    assert!(raw.finish().contains(&(1, Ok(Value::None))));
}

#[test]
fn junk_and_oversized_frames_get_a_reason_and_a_close() {
    let (server, _folder) = start();
    let claiming = |bytes: u32| [&b"Tn\x01\x01"[..], &bytes.to_le_bytes(), &[0; 4]].concat();
    let cases = [
        (Raw::connect(server.default_url()), b"PING\r\n".to_vec(), ErrorKind::Protocol),
        (Raw::connect(server.default_url()), claiming(4097), ErrorKind::Limit),
        (Raw::signed_in(server.default_url()), claiming((128 << 20) + 1), ErrorKind::Limit),
        (
            Raw::signed_in(server.default_url()),
            [claiming(3), vec![99; 3]].concat(),
            ErrorKind::Protocol,
        ),
    ];
    for (mut raw, bytes, kind) in cases {
        raw.send(&bytes);
        assert_eq!(raw.until_closed(), [(RequestId::CONNECTION.0, Err(kind))]);
    }
}

#[test]
fn a_slow_call_does_not_hold_up_the_rest_of_its_batch() {
    let (server, _folder) = start();
    let source =
        "use tenon_sdk::prelude::*; pub async fn run(db: &Db) { loop { db.yield_now().await } }";
    client(server.default_url()).push("endless", "endless.rs", source).unwrap();
    let mut raw = Raw::signed_in(server.default_url());
    raw.send(&batch(
        View::ANY,
        &[
            Operation::Call {
                function: b"endless.run",
                args: List::default(),
                manner: Default::default(),
            },
            GET,
        ],
    ));
    assert_eq!(raw.finish(), [(2, Ok(Value::None)), (1, Err(ErrorKind::Limit))]);
}

#[test]
fn a_client_that_does_not_read_is_held_back_harms_nobody_and_loses_no_reply() {
    const COUNT: usize = 400;
    let (server, _folder) = start();
    let (other, value) = (client(server.default_url()), vec![7; 1 << 20]);
    other.put("key", &value).unwrap();
    let mut stalled = Raw::signed_in(server.default_url());
    let pair = [GET, Operation::Increment { table: T, key: b"run", delta: 1 }];
    stalled.send(&batch(View::ANY, &pair.repeat(COUNT)));

    // With one worker, each of these round trips gives the stalled batch a chance to go on.
    let run = || other.increment("run", 0).unwrap() as usize;
    (0..2 * COUNT).for_each(|_| assert!(run() < COUNT / 4));
    stalled.0.shutdown(Shutdown::Write).unwrap();
    let is_value =
        |answer: &Answer| matches!(&answer.1, Ok(Value::Bytes(bytes)) if *bytes == value);
    assert_eq!(
        std::iter::from_fn(|| stalled.next_frame()).flatten().filter(is_value).count(),
        COUNT
    );
    assert_eq!(run(), COUNT);
}

#[test]
fn a_flood_of_small_frames_is_answered_in_full() {
    const COUNT: usize = 50_000;
    let (server, _folder) = start();
    let mut raw = Raw::signed_in(server.default_url());
    let mut writer = Raw(raw.0.try_clone().unwrap());
    std::thread::scope(|scope| {
        scope.spawn(move || {
            writer.send(&batch(View::ANY, &[GET]).repeat(COUNT));
            writer.0.shutdown(Shutdown::Write).unwrap();
        });
        assert_eq!(raw.until_closed().len(), COUNT);
    });
}

#[test]
fn long_calls_of_a_client_that_does_not_read_are_held_back_too() {
    const COUNT: usize = 200;
    let (server, _folder) = start();
    let other = client(server.default_url());
    let source = "use tenon_sdk::prelude::*;
        pub async fn run(db: &Db, key: &[u8]) -> Vec<u8> {
            for _ in 0..300_000 { db.yield_now().await }
            db.set(Table::new(1), key, key);
            vec![7; 1 << 20]
        }";
    other.push("long", "long.rs", source).unwrap();
    let keys: Vec<_> = (0..COUNT as u8).map(|key| [1, 0, 0, 0, key]).collect();
    let call = |key| Operation::Call {
        function: b"long.run",
        args: List::checked(key),
        manner: Default::default(),
    };
    let mut stalled = Raw::signed_in(server.default_url());
    stalled.send(&batch(View::ANY, &keys.iter().map(|key| call(key)).collect::<Vec<_>>()));

    let ended = || other.tenant_info("default").unwrap().records as usize;
    while ended() == 0 {
        other.get("key").unwrap();
    }
    (0..5000).for_each(|_| _ = other.get("key").unwrap());
    assert!(ended() < COUNT / 4);
    assert_eq!(stalled.finish().len(), COUNT);
}

#[test]
fn a_request_with_too_many_keys_is_refused() {
    let (server, _folder) = start();
    let get_many =
        |count| client(server.default_url()).get_many(vec!["k"; count]).map(|all| all.len());
    assert_eq!(get_many(100_000), Ok(100_000));
    assert_eq!(get_many(100_001).unwrap_err().kind(), ErrorKind::Limit);
}
