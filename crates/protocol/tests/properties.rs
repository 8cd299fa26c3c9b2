//! What is encoded decodes to the same, and junk gives an error and never a panic.

use std::time::{Duration, SystemTime};

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tenon_protocol::control::{self, Command, Token};
use tenon_protocol::frame::{self, HEADER_BYTES, Header, Kind, View};
use tenon_protocol::reply::{self, Reply};
use tenon_protocol::{
    Error, ErrorKind, Expiry, FromValue, IntoArgs, List, Operation, Request, RequestId, Session,
    Sink, Step, Steps, Table, Url, Value, limits, tag,
};

/// The fields from which one of each operation is made.
#[derive(Debug)]
struct Fields {
    table: Table,
    key: Vec<u8>,
    value: Vec<u8>,
    expiry: Expiry,
    number: u64,
}

impl Fields {
    fn steps(&self) -> [Step<'_>; 3] {
        let Self { table, ref key, ref value, expiry, number } = *self;
        [
            Step::Check { table, key, version: number },
            Step::Put { table, key, value, expiry },
            Step::Delete { table, key },
        ]
    }

    fn for_each_request(&self, mut check: impl FnMut(Request)) {
        let Self { table, ref key, ref value, expiry, number } = *self;
        let (mut list, mut steps) = (Vec::new(), Vec::new());
        (key, value).encode(&mut list);
        self.steps().iter().for_each(|step| step.encode(&mut steps));
        let list = List::new(&list).unwrap();
        for operation in [
            Operation::Get { table, key },
            Operation::GetRecord { table, key },
            Operation::GetMany { table, keys: list },
            Operation::Put { table, key, value, expiry, if_version: None },
            Operation::Put { table, key, value, expiry, if_version: Some(number) },
            Operation::Delete { table, key },
            Operation::Increment { table, key, delta: number as i64 },
            Operation::Expire { table, key, expiry },
            Operation::Scan {
                slots: &[],
                table: (number & 2 == 0).then_some(table),
                cursor: number,
                limit: !number as u32,
                with_values: number & 1 == 0,
            },
            Operation::Commit { steps: Steps::new(&steps).unwrap() },
            Operation::Call { function: key, args: list, manner: Default::default() },
            Operation::Call {
                function: key,
                args: list,
                manner: tenon_protocol::Manner {
                    is_typed: number & 1 == 0,
                    once: (number & 2 == 0).then_some(key),
                    waited_ms: (number >> 32) as u32,
                },
            },
        ] {
            let (id, session) = (RequestId(number as u32), Session((number >> 32) as u16));
            check(Request { id, session, operation });
        }
    }
}

fn bytes() -> impl Strategy<Value = Vec<u8>> {
    vec(any::<u8>(), 0..24)
}

/// Mostly small bytes, which pass for tags, opcodes and lengths.
fn junk() -> impl Strategy<Value = Vec<u8>> {
    vec(prop_oneof![4 => Just(0), 3 => 0..13u8, 1 => any::<u8>()], 0..64)
}

fn fields() -> impl Strategy<Value = Fields> {
    let expiry = prop_oneof![
        Just(Expiry::Never),
        any::<u64>().prop_map(Expiry::AtMs),
        any::<u64>().prop_map(Expiry::AfterMs),
    ];
    (any::<u32>().prop_map(Table::new), bytes(), bytes(), expiry, any::<u64>()).prop_map(
        |(table, key, value, expiry, number)| Fields { table, key, value, expiry, number },
    )
}

fn value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Unit),
        Just(Value::None),
        any::<bool>().prop_map(Value::Bool),
        prop_oneof![any::<i64>().prop_map(i128::from), any::<i128>()].prop_map(Value::Int),
        prop_oneof![any::<u64>().prop_map(u128::from), any::<u128>()].prop_map(Value::UInt),
        any::<f64>().prop_map(Value::Float),
        bytes().prop_map(Value::Bytes),
        any::<String>().prop_map(Value::Text),
    ];
    leaf.prop_recursive(4, 24, 4, |inner| vec(inner, 0..4).prop_map(Value::List))
}

fn encode_value(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::Unit => out.push(tag::UNIT),
        Value::None => out.push(tag::NONE),
        Value::Bool(truth) => out.scalar(tag::BOOL, [u8::from(*truth)]),
        Value::Int(wide) => match i64::try_from(*wide) {
            Ok(narrow) => out.scalar(tag::INT, narrow.to_le_bytes()),
            Err(_) => out.scalar(tag::WIDE_INT, wide.to_le_bytes()),
        },
        Value::UInt(wide) => match u64::try_from(*wide) {
            Ok(narrow) => out.scalar(tag::UINT, narrow.to_le_bytes()),
            Err(_) => out.scalar(tag::WIDE_UINT, wide.to_le_bytes()),
        },
        Value::Float(number) => out.scalar(tag::FLOAT, number.to_le_bytes()),
        Value::Bytes(bytes) => out.string(tag::BYTES, bytes),
        Value::Json(json) => out.string(tag::JSON, json.as_bytes()),
        Value::Text(text) => out.string(tag::TEXT, text.as_bytes()),
        Value::List(items) => {
            out.start(tag::LIST, items.len());
            items.iter().for_each(|item| encode_value(item, out));
        }
    }
}

fn encoded(request: &Request) -> Vec<u8> {
    let mut out = Vec::new();
    request.encode(&mut out);
    out
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7411),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_request_decodes_to_itself_and_leaves_what_follows(fields in fields(), next in bytes()) {
        fields.for_each_request(|request| {
            let batch = [encoded(&request), next.clone()].concat();
            let mut rest = &batch[..];
            assert_eq!(Request::decode(&mut rest), Ok(request));
            assert_eq!(rest, next);
        });
    }

    #[test]
    fn a_request_cut_anywhere_is_malformed(fields in fields()) {
        fields.for_each_request(|request| {
            let whole = encoded(&request);
            for len in 0..whole.len() {
                let error = Request::decode(&mut &whole[..len]).unwrap_err();
                assert_eq!(error.kind(), ErrorKind::Protocol);
            }
        });
    }

    #[test]
    fn a_damaged_request_is_refused_or_is_another_one(fields in fields(), at: usize, byte: u8) {
        fields.for_each_request(|request| {
            let mut damaged = encoded(&request);
            let at = at % damaged.len();
            damaged[at] = byte;
            match Request::decode(&mut &damaged[..]) {
                Ok(other) => assert_eq!(Request::decode(&mut &encoded(&other)[..]), Ok(other)),
                Err(error) => assert_eq!(error.kind(), ErrorKind::Protocol),
            }
        });
    }

    #[test]
    fn steps_decode_to_themselves_and_only_when_whole(fields in fields()) {
        let mut out = Vec::new();
        fields.steps().iter().for_each(|step| step.encode(&mut out));
        prop_assert_eq!(Steps::new(&out).unwrap().collect::<Vec<_>>(), fields.steps());
        prop_assert_eq!(Steps::new(&out[..out.len() - 1]), None);
    }

    #[test]
    fn a_header_waits_for_its_bytes_and_refuses_a_body_over_the_limit(body in bytes(), view: u32) {
        let mut out = Vec::new();
        let open = frame::begin(&mut out, Kind::Pipeline, View(view));
        out.extend(&body);
        open.finish(&mut out);

        let header = Header { kind: Kind::Pipeline, body_bytes: body.len(), view: View(view) };
        for len in 0..=out.len() {
            let expected = (len >= HEADER_BYTES).then_some(header);
            prop_assert_eq!(Header::decode(&out[..len], body.len()), Ok(expected));
        }
        if let Some(limit) = body.len().checked_sub(1) {
            prop_assert_eq!(Header::decode(&out, limit).unwrap_err().kind(), ErrorKind::Limit);
        }
    }

    #[test]
    fn replies_carry_a_value_or_an_error(value in value(), id: u32, message: String) {
        let (id, error) = (RequestId(id), Error::new(ErrorKind::Conflict, message));
        let mut out = Vec::new();
        let open = reply::begin(&mut out, id);
        encode_value(&value, &mut out);
        open.finish(&mut out);
        reply::encode_error(&mut out, id, &error);

        let mut rest = &out[..];
        for expected in [Ok(value), Err(error)] {
            let reply = Reply::decode(&mut rest).unwrap();
            prop_assert_eq!((reply.id, reply.result().and_then(Value::decode)), (id, expected));
        }
        prop_assert!(rest.is_empty());
    }

    #[test]
    fn a_control_request_decodes_to_itself(name: String, text: String, id: u32, session: u16) {
        for command in [
            Command::SignIn { name: name.clone(), token: Token(text.clone()) },
            Command::Push { name: name.clone(), file_name: name, source: text },
            Command::ShowServer,
        ] {
            let (id, session) = (RequestId(id), Session(session));
            let request = control::Request { id, session, command };
            let mut out = Vec::new();
            request.encode_frame(&mut out);
            prop_assert_eq!(control::Request::decode(&out[HEADER_BYTES..]), Ok(request));
        }
    }

    #[test]
    fn junk_is_a_protocol_error_or_something_whole(junk in junk()) {
        let errors = [
            Header::decode(&[b"Tn", &junk[..]].concat(), usize::MAX).err(),
            Request::decode(&mut &junk[..]).err(),
            control::Request::decode(&junk).err(),
            Reply::decode(&mut &junk[..]).err(),
            Value::decode(&junk).err(),
        ];
        for error in errors.into_iter().flatten() {
            prop_assert_eq!(error.kind(), ErrorKind::Protocol);
        }
    }

    #[test]
    fn a_url_reads_back_and_shows_its_token_only_when_displayed(
        name in "[A-Za-z0-9_-]{1,64}",
        token in "[a-f0-9]{32}",
        host in r"[a-z]{1,9}|127\.0\.0\.1|\[::1\]",
        port in option::of(any::<u16>()),
        tail in "[ /?#@][a-z%]{1,4}[/ ]x",
    ) {
        let written = port.map(|port| format!(":{port}")).unwrap_or_default();
        let url: Url = format!("tenon://{name}:{token}@{host}{written}\n").parse().unwrap();
        prop_assert_eq!(&url.address, &format!("{host}:{}", port.unwrap_or(7411)));
        prop_assert_eq!(url.to_string().parse(), Ok(url.clone()));

        let shown = format!("{url:?} {}", format!("{url}{tail}").parse::<Url>().unwrap_err());
        prop_assert!(!shown.contains(&token));
    }
}

#[test]
fn a_list_cannot_claim_more_than_it_holds_or_nest_without_end() {
    let mut huge = Vec::new();
    huge.start(tag::LIST, u32::MAX as usize);
    assert!(Value::decode(&huge).is_err() && Vec::<u64>::decode(&huge).is_err());

    let nested = |depth| [[tag::LIST, 1, 0, 0, 0].repeat(depth), vec![tag::UNIT]].concat();
    assert!(Value::decode(&nested(limits::VALUE_DEPTH)).is_ok());
    assert!(Value::decode(&nested(limits::VALUE_DEPTH + 1)).is_err());
}

#[test]
fn an_expiry_rounds_up_and_saturates() {
    assert_eq!(Expiry::from(Duration::from_micros(1)), Expiry::AfterMs(1));
    assert_eq!(Expiry::from(Duration::MAX), Expiry::AfterMs(u64::MAX));
    assert_eq!(Expiry::from(SystemTime::UNIX_EPOCH - Duration::from_secs(1)), Expiry::AtMs(0));
}

/// The example in `docs/protocol.md`.
#[test]
fn the_documented_bytes_are_the_ones_sent() {
    let (id, session) = (RequestId(1), Session(0));
    let command = Command::SignIn { name: "shop".into(), token: Token("abc".into()) };
    let mut out = Vec::new();
    control::Request { id, session, command }.encode_frame(&mut out);
    assert_eq!(out, b"Tn\x01\x03\x10\0\0\0\0\0\0\0\0\0\x01\0\0\0\0\x04shop\x03abc");

    out.clear();
    let open = frame::begin(&mut out, Kind::Batch, View::ANY);
    let operation = Operation::Get { table: Table::DEFAULT, key: b"k" };
    Request { id: RequestId(2), session, operation }.encode(&mut out);
    open.finish(&mut out);
    assert_eq!(out, b"Tn\x01\x01\x10\0\0\0\0\0\0\0\x01\0\0\x02\0\0\0\0\0\0\0\x01\0\0\0k");
}
