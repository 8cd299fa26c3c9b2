//! Parsing, patterns, numbers and replies.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tenon_protocol::{Sink, tag};
use tenon_resp::{
    Class, Command, Glob, Parser, Protocol, Refusal, Verb, add_floats, parse_integer,
};

type Words = Vec<Vec<u8>>;

fn encode(words: &Words) -> Vec<u8> {
    let mut out = Vec::new();
    let mut writer = Protocol::Two.writer(&mut out);
    writer.array(words.len());
    words.iter().for_each(|word| writer.bytes(word));
    out
}

/// The commands that the parser finds when it is given `chunk` bytes at a time, and its error.
fn parse(input: &[u8], chunk: usize, limit_bytes: usize) -> (Vec<(Verb, Words)>, String) {
    let (mut parser, mut out) = (Parser::default(), Vec::new());
    let outcome = input.chunks(chunk).try_for_each(|mut chunk| {
        while parser.parse(&mut chunk, &mut out, limit_bytes)?.is_some() {}
        Ok::<_, tenon_protocol::Error>(())
    });
    let (mut rest, mut commands) = (&out[..], Vec::new());
    while !rest.is_empty() {
        let Command { verb, name, args } = Command::decode(&mut rest);
        commands.push((verb, [name].into_iter().chain(args).map(Vec::from).collect()));
    }
    (commands, outcome.err().map(|error| error.to_string()).unwrap_or_default())
}

fn matches_slowly(pattern: &[u8], text: &[u8]) -> bool {
    match (pattern, text) {
        ([b'*', rest @ ..], _) => (0..=text.len()).any(|at| matches_slowly(rest, &text[at..])),
        ([part, rest @ ..], [byte, tail @ ..]) => {
            [b'?', *byte].contains(part) && matches_slowly(rest, tail)
        }
        _ => pattern.is_empty() && text.is_empty(),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::with_cases(1000) })]

    #[test]
    fn commands_come_out_as_they_went_in_however_they_are_cut(
        commands in prop::collection::vec(prop::collection::vec(prop::collection::vec(any::<u8>(), 0..120), 1..5), 0..5),
        chunk in 1..400usize,
    ) {
        let (parsed, error) = parse(&commands.iter().flat_map(encode).collect::<Vec<_>>(), chunk, 1000);
        prop_assert_eq!((Vec::from_iter(parsed.into_iter().map(|(_, words)| words)), error), (commands, String::new()));
    }

    #[test]
    fn any_bytes_mean_the_same_whole_and_one_by_one(
        input in r#"(\*[0-3]\r\n|\$[0-3]\r\n|get\r\n|ab\r\n|\r\n|[-*$01 "'\\\r\nx]){0,12}"#,
        limit_bytes in prop::sample::select(vec![16, 1 << 20]),
    ) {
        prop_assert_eq!(parse(input.as_bytes(), 1, limit_bytes), parse(input.as_bytes(), 999, limit_bytes));
    }

    #[test]
    fn a_pattern_matches_what_trying_every_way_would(
        prefix in 0..140usize, pattern in "[ab?*]{0,7}", text in "[ab]{1,8}",
    ) {
        let [pattern, text] = [pattern, text].map(|it| ("x".repeat(prefix) + &it).into_bytes());
        prop_assert_eq!(Glob::new(&pattern).unwrap().matches(&text), matches_slowly(&pattern, &text));
    }

    #[test]
    fn an_integer_is_read_only_as_it_prints(number: i64, text in "[-+ 0-9]{0,3}|-?922337203685477580[6-9]") {
        prop_assert_eq!(parse_integer(number.to_string().as_bytes()), Some(number));
        prop_assert_eq!(parse_integer(text.as_bytes()), text.parse().ok().filter(|it: &i64| it.to_string() == text));
    }
}

#[test]
fn every_verb_is_found_by_its_name_in_any_case_and_none_of_the_doors_own() {
    for verb in Verb::ALL {
        let spec = verb.spec();
        let mut words: Words = spec.name.to_uppercase().split('|').map(Vec::from).collect();
        words.resize(spec.arity.unsigned_abs().into(), Vec::new());
        let expected = if spec.class == Class::Own { Verb::Refused } else { *verb };
        assert_eq!(parse(&encode(&words), 999, 999).0[0].0, expected);
    }
    assert_eq!(parse(b"client|id x\n", 999, 999).0[0].0, Verb::Refused);
}

#[test]
fn an_inline_command_has_quotes_and_escapes() {
    let (parsed, _) = parse(b"\r\n set  a\"b \\x41\\n\"c 'it\\'s \\n'\r\n", 999, 999);
    assert_eq!(parsed, [(Verb::Set, ["set", "ab A\nc", "it's \\n"].map(Vec::from).into())]);
}

#[test]
fn what_is_malformed_or_too_large_is_refused_before_its_bytes_come() {
    for (input, expected) in [
        (&b"*2\r\n$3\r\nget\r\n$999999\r\n"[..], "over the limit of 100000 bytes"),
        (b"*1\r\n$9999999999\r\n", "invalid bulk length"),
        (b"*01\r\n", "invalid multibulk length"),
        (b"*1\r\n+PING\r\n", "expected '$', got '+'"),
        (b"*1\r\n$4\r\nPINGxx", "invalid CRLF"),
        (b"get \"a\n", "unbalanced quotes"),
        (&[b'x'; 70_000], "too big inline request"),
    ] {
        let (_, error) = parse(input, 4096, 100_000);
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_refusal_is_one_line_whatever_it_quotes() {
    let mut out = Vec::new();
    Protocol::Two.writer(&mut out).refusal(&Refusal::quoting("ERR ", b"a\r\nb \r\n", ""));
    assert_eq!(out, b"-ERR a  b \r\n");
}

#[test]
fn a_pattern_has_classes_and_takes_no_time_to_fail() {
    let matches =
        |pattern: &str, text: &str| Glob::new(pattern.as_bytes()).unwrap().matches(text.as_bytes());
    assert!(matches("h[a-e]l[^x]\\*", "hell*") && matches("[z-a", "m") && matches("*", ""));
    assert!(!matches("h[a-e]l[^x]\\*", "hello") && !matches("[]", "]"));
    assert!(!matches(&("*a".repeat(500) + "b"), &"a".repeat(60_000)));
    assert!(Glob::new(&[b'a'; 1024]).is_err());
}

#[test]
fn floats_add_up_as_redis_prints_them() {
    for (a, b, sum) in [
        ("0.1", "0.2", Some("0.3")),
        ("10.50", "-.5", Some("10")),
        ("5.0e3", "200.", Some("5200")),
        ("0", "-1e-30", Some("0")),
        ("-1", "0x.8", Some("-0.5")),
        ("16", "1e30", Some("1000000000000000000024696061952")),
        ("1", "1e5000", None),
        ("1", "1e", None),
        ("1", " 1", None),
        ("1", "nan", None),
        ("1", "inf", None),
    ] {
        assert_eq!(add_floats(a.as_bytes(), b.as_bytes()).ok().as_deref(), sum, "{a} + {b}");
    }
}

#[test]
fn a_result_takes_the_types_of_its_protocol() {
    let mut result = Vec::new();
    result.start(tag::LIST, 6);
    result.scalar(tag::UNIT, []);
    result.scalar(tag::NONE, []);
    result.scalar(tag::BOOL, [1]);
    result.scalar(tag::UINT, u64::MAX.to_le_bytes());
    result.scalar(tag::FLOAT, 1.5f64.to_le_bytes());
    result.start(tag::LIST, 2);
    result.scalar(tag::INT, (-2i64).to_le_bytes());
    result.string(tag::TEXT, b"a");
    for (protocol, expected) in [
        (Protocol::Two, "*6 +OK $-1 :1 $20 18446744073709551615 $3 1.5 *2 :-2 $1 a "),
        (Protocol::Three, "*6 +OK _ #t (18446744073709551615 ,1.5 *2 :-2 $1 a "),
    ] {
        let mut out = Vec::new();
        protocol.writer(&mut out).result(&result).unwrap();
        assert_eq!(String::from_utf8(out).unwrap().replace("\r\n", " "), expected);
    }
}
