//! Every decoder of the protocol takes any bytes without a panic, and what it accepts survives
//! being encoded and decoded again. Each input goes to all of them.
#![no_main]

use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use tenon_protocol::control::{self, Command};
use tenon_protocol::datagram::{ClientEnd, Output, ServerEnd, Target};
use tenon_protocol::frame::{self, HEADER_BYTES, Header, Kind};
use tenon_protocol::reply::Reply;
use tenon_protocol::{FromValue, Operation, Request, Steps, Url, Value, limits};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    frames(input);
    requests(input);
    command(input);
    replies(input);
    value(input);
    url(input);
    datagram(input);
});

fn frames(mut stream: &[u8]) {
    while let Ok(Some(header)) = Header::decode(stream, limits::REQUEST_BYTES) {
        assert!(header.body_bytes <= limits::REQUEST_BYTES);
        let Some((frame, rest)) = stream.split_at_checked(header.frame_bytes()) else { return };
        let body = &frame[HEADER_BYTES..];
        match header.kind {
            Kind::Batch | Kind::Pipeline => requests(body),
            Kind::Control => command(body),
            Kind::Replies => replies(body),
            Kind::Channel => datagram(body),
        }
        stream = rest;
    }
}

fn requests(mut body: &[u8]) {
    while let Ok(request) = Request::decode(&mut body) {
        let mut encoded = Vec::new();
        request.encode(&mut encoded);
        assert_eq!(Request::decode(&mut &encoded[..]), Ok(request));
        match request.operation {
            Operation::GetMany { keys: list, .. } | Operation::Call { args: list, .. } => {
                let item_bytes: usize = list.map(|item| size_of::<u32>() + item.len()).sum();
                assert_eq!(item_bytes, list.as_bytes().len());
            }
            Operation::Commit { steps } => {
                encoded.clear();
                steps.for_each(|step| step.encode(&mut encoded));
                assert_eq!(Steps::new(&encoded), Some(steps));
            }
            _ => {}
        }
    }
}

fn command(body: &[u8]) {
    let Ok(request) = control::Request::decode(body) else { return };
    let mut frame = Vec::new();
    request.encode_frame(&mut frame);
    assert_eq!(control::Request::decode(&frame[HEADER_BYTES..]).as_ref(), Ok(&request));
    if let Command::CreateTenant { quotas, .. } = request.command {
        quotas.into_iter().for_each(|(quota, value)| _ = quota.check(value));
    }
}

fn replies(mut body: &[u8]) {
    while let Ok(reply) = Reply::decode(&mut body) {
        _ = reply.result().map(value);
    }
}

fn value(encoded: &[u8]) {
    type Typed = (Option<Vec<u8>>, Vec<(String, i64)>, Vec<Option<f32>>, bool, (), u128);
    let (any, typed) = (Value::decode(encoded), Typed::decode(encoded));
    assert!(any.is_ok() || typed.is_err(), "what has a type is a value");
    _ = <(Option<u64>, Vec<(Vec<u8>, Option<Vec<u8>>)>)>::decode(encoded);

    fn answer<T: DeserializeOwned>(encoded: &[u8]) {
        _ = control::decode_answer::<T>(encoded);
    }
    answer::<Vec<control::TenantInfo>>(encoded);
    answer::<Vec<control::LogLine>>(encoded);
    answer::<control::Pushed>(encoded);
    answer::<control::ServerInfo>(encoded);
    answer::<control::Backup>(encoded);
    answer::<control::BackupBytes>(encoded);
}

/// No input has a good tag, so it also goes through a client's end, which gives it one.
fn datagram(input: &[u8]) {
    let target = Target::of(input).unwrap_or(Target { worker: 0, channel: 0 });
    let (mut server, offer) = ServerEnd::open(target, ([0; 4], 1).into(), 256);
    let (mut client, now) = (ClientEnd::new(&offer, Duration::ZERO), Instant::now());
    let (mut sent, mut answers) = (Output::default(), Output::default());
    assert!(server.receive(((), input), true, &mut answers).is_err());
    assert!(client.receive(input, now, &mut sent).is_err());
    assert!(answers.burst.is_empty() && sent.burst.is_empty(), "a forgery gets no answer");

    client.send(&mut input.to_vec(), now, &mut sent);
    for datagram in sent.burst.iter() {
        assert!(datagram.1.len() <= 256);
        let message = server.receive(datagram, true, &mut answers).unwrap().unwrap();
        assert!(frame::split(&mut &*message).is_some());
    }
    _ = server.receive_carried(input, &mut answers);
    _ = client.receive_carried(input);
}

fn url(input: &[u8]) {
    if let Ok(Ok(url)) = str::from_utf8(input).map(str::parse::<Url>) {
        assert_eq!(url.to_string().parse(), Ok(url));
    }
}
