//! Any bytes, as what a client sends to the Redis door.
#![no_main]

use libfuzzer_sys::fuzz_target;
use tenon_resp::{Command, Glob, Parser, Protocol, Verb, add_floats, parse_integer};

fuzz_target!(|input: &[u8]| {
    let [chunk, limit, input @ ..] = input else { return };
    let limit_bytes = if *limit < 128 { usize::from(*limit) + 16 } else { 1 << 20 };
    let whole = parse(input, usize::MAX, limit_bytes);
    assert_eq!(whole, parse(input, usize::from(*chunk) + 1, limit_bytes));

    let mut rest = &whole.0[..];
    while !rest.is_empty() {
        let start = rest;
        let command = Command::decode(&mut rest);
        let words: Vec<_> = [command.name].into_iter().chain(command.args).collect();
        let mut again = Vec::new();
        let mut writer = Protocol::Two.writer(&mut again);
        writer.array(words.len());
        words.iter().for_each(|word| writer.bytes(word));
        assert_eq!(parse(&again, usize::MAX, 1 << 21).0, start[..start.len() - rest.len()]);
        use_words(command, &words);
    }
});

/// The commands, and the error that ends them.
fn parse(input: &[u8], chunk: usize, limit_bytes: usize) -> (Vec<u8>, Option<String>) {
    let (mut parser, mut out) = (Parser::default(), Vec::new());
    for mut chunk in input.chunks(chunk) {
        while !chunk.is_empty() {
            if let Err(error) = parser.parse(&mut chunk, &mut out, limit_bytes) {
                return (out, Some(error.to_string()));
            }
            assert!(parser.awaited_bytes() <= 2 * limit_bytes + 2);
        }
    }
    (out, None)
}

fn use_words(command: Command, words: &[&[u8]]) {
    if command.verb == Verb::Refused {
        let mut reply = Vec::new();
        Protocol::Two.writer(&mut reply).refusal(&command.refusal().0);
        assert_eq!(reply.iter().filter(|byte| b"\r\n".contains(byte)).count(), 2);
    }
    if let [first, second, ..] = *words {
        parse_integer(first).inspect(|number| assert_eq!(number.to_string().as_bytes(), first));
        _ = Glob::new(first).map(|glob| glob.matches(second));
        _ = add_floats(first, second);
    }
}
