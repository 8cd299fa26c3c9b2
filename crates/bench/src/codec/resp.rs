//! The Redis protocol, RESP2: commands as arrays of strings, and replies in the order sent.
//!
//! It parses in place and allocates only for an array, so that it costs no more than Tenon's own.

use std::collections::VecDeque;

use anyhow::{Context, Result, bail, ensure};
use tenon_protocol::{RequestId, Session, limits};

use super::Codec;
use crate::exchange::{Answer, Function, Request};

/// The digest under which the server knows each function's script.
pub type Scripts = Vec<(&'static Function, Vec<u8>)>;

/// The longest line that a server may send: a status, an error or a length.
const LINE_BYTES: usize = 64 << 10;

/// By default it calls functions by name, as Tenon's door has them.
#[derive(Default)]
pub struct RespCodec {
    scripts: Option<Scripts>,
    unanswered: VecDeque<RequestId>,
}

impl RespCodec {
    /// A codec that runs a script in place of each function.
    pub fn with_scripts(scripts: Scripts) -> Self {
        Self { scripts: Some(scripts), unanswered: VecDeque::new() }
    }

    /// Takes the next reply off the front of `input`, or nothing if it has not all arrived.
    #[inline(always)]
    pub fn answer<'a>(input: &mut &'a [u8]) -> Result<Option<Answer<'a>>> {
        let mut rest = *input;
        let answer = if rest.first() == Some(&b'*') { list(&mut rest) } else { scalar(&mut rest) }?;
        Ok(answer.inspect(|_| *input = rest))
    }
}

impl Codec for RespCodec {
    #[inline(always)]
    fn encode(&mut self, out: &mut Vec<u8>, id: RequestId, _: Session, request: Request) {
        self.unanswered.push_back(id);
        match request {
            Request::Get { key, .. } => write_after(out, b"*2\r\n$3\r\nGET\r\n", [key]),
            Request::GetMany { keys } => write_command(out, [b"MGET"], keys),
            Request::Put { key, value, ttl_ms: None, .. } => {
                write_after(out, b"*3\r\n$3\r\nSET\r\n", [key, value]);
            }
            Request::Put { key, value, ttl_ms: Some(ttl_ms), .. } => {
                let mut text = itoa::Buffer::new();
                let words = [key, value, b"PX", text.format(ttl_ms).as_bytes()];
                write_after(out, b"*5\r\n$3\r\nSET\r\n", words);
            }
            Request::Delete { key } => write_after(out, b"*2\r\n$3\r\nDEL\r\n", [key]),
            Request::Increment { key } => write_after(out, b"*2\r\n$4\r\nINCR\r\n", [key]),
            Request::Call { function, args } => match &self.scripts {
                None => write_command(out, [b"FCALL", function.name.as_bytes(), b"1"], args),
                Some(scripts) => {
                    let script = scripts.iter().find(|(known, _)| std::ptr::eq(*known, function));
                    let (_, digest) =
                        script.expect("a dataset lists the functions that are called");
                    write_command(out, [b"EVALSHA", digest, b"1"], args);
                }
            },
        }
    }

    fn seal(&mut self, _: &mut Vec<u8>) {}

    #[inline(always)]
    fn decode<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<(RequestId, Answer<'a>)>> {
        let Some(answer) = Self::answer(input)? else { return Ok(None) };
        let id = self.unanswered.pop_front().context("wrong reply: it answers no request")?;
        Ok(Some((id, answer)))
    }
}

/// Appends the command made of `words` and then `more`.
#[inline(always)]
pub fn write_command<'a, const N: usize>(
    out: &mut Vec<u8>,
    words: [&[u8]; N],
    more: impl Iterator<Item = &'a [u8]> + Clone,
) {
    write_length(out, b'*', N + more.clone().count());
    write_after(out, b"", words);
    more.for_each(|word| write_word(out, word));
}

/// Appends `start`, which is encoded already, and then `words`.
#[inline(always)]
fn write_after<const N: usize>(out: &mut Vec<u8>, start: &[u8], words: [&[u8]; N]) {
    out.extend_from_slice(start);
    for word in words {
        write_word(out, word);
    }
}

#[inline(always)]
fn write_word(out: &mut Vec<u8>, word: &[u8]) {
    write_length(out, b'$', word.len());
    out.extend_from_slice(word);
    out.extend_from_slice(b"\r\n");
}

/// A usual length is one copy of a fixed size.
#[inline(always)]
fn write_length(out: &mut Vec<u8>, mark: u8, len: usize) {
    let digit = |place: usize| b'0' + (len / place % 10) as u8;
    match len {
        0..10 => out.extend_from_slice(&[mark, digit(1), b'\r', b'\n']),
        10..100 => out.extend_from_slice(&[mark, digit(10), digit(1), b'\r', b'\n']),
        _ => {
            out.push(mark);
            out.extend_from_slice(itoa::Buffer::new().format(len).as_bytes());
            out.extend_from_slice(b"\r\n");
        }
    }
}

/// Reads an array, and flattens those within it.
fn list<'a>(input: &mut &'a [u8]) -> Result<Option<Answer<'a>>> {
    let (mut items, mut unread) = (Vec::new(), 1u64);
    while unread > 0 {
        unread -= 1;
        if input.first() == Some(&b'*') {
            let Some(count) = number(input)? else { return Ok(None) };
            items.reserve(count.min(32) as usize);
            unread = unread.saturating_add(count);
        } else {
            let Some(item) = scalar(input)? else { return Ok(None) };
            items.push(item);
        }
    }
    Ok(Some(Answer::List(items)))
}

#[inline(always)]
fn scalar<'a>(input: &mut &'a [u8]) -> Result<Option<Answer<'a>>> {
    match *input {
        [b'$', b'0'..=b'9', ..] => {
            let Some(len) = number(input)? else { return Ok(None) };
            ensure!(len <= limits::VALUE_BYTES as u64, "wrong reply: a value of {len} bytes");
            let Some(value) = input.split_off(..len as usize + 2) else { return Ok(None) };
            let value = value.strip_suffix(b"\r\n").context("wrong reply: a value runs on")?;
            Ok(Some(Answer::Bytes(value)))
        }
        [b':', ..] => Ok(number(input)?.map(Answer::Number)),
        [] => Ok(None),
        _ => status(input),
    }
}

/// Reads a reply that is one line, and no number.
fn status<'a>(input: &mut &[u8]) -> Result<Option<Answer<'a>>> {
    let Some(end) = input.windows(2).position(|pair| pair == b"\r\n") else {
        ensure!(input.len() < LINE_BYTES, "the server does not speak the Redis protocol");
        return Ok(None);
    };
    let answer = match &input[..end] {
        b"$-1" => Answer::Absent,
        [b'+', ..] => Answer::Done,
        [b'-', message @ ..] => bail!("the server refused a request: {}", message.escape_ascii()),
        _ => bail!("the server does not speak the Redis protocol"),
    };
    *input = &input[end + 2..];
    Ok(Some(answer))
}

/// Reads a line of a mark and then digits, of which any 19 fit.
#[inline(always)]
fn number(input: &mut &[u8]) -> Result<Option<u64>> {
    let (mut number, mut end) = (0, 1);
    while let (Some(digit @ b'0'..=b'9'), ..20) = (input.get(end), end) {
        (number, end) = (number * 10 + u64::from(digit - b'0'), end + 1);
    }
    match &input[end..] {
        [b'\r', b'\n', rest @ ..] if end > 1 => {
            *input = rest;
            Ok(Some(number))
        }
        [] | [b'\r'] => Ok(None),
        _ => bail!("wrong reply: \"{}\" starts no count", input[..=end].escape_ascii()),
    }
}

#[cfg(test)]
mod tests {
    use tenon_protocol::List;

    use super::*;
    use crate::codec::assert_decodes;

    #[test]
    fn replies_are_paired_in_order_wherever_the_stream_is_cut() {
        let codec = || RespCodec { unanswered: [9, 4, 7, 0].map(RequestId).into(), scripts: None };
        let stream = b"$4\r\na\r\nb\r\n+OK\r\n*2\r\n$-1\r\n*1\r\n$1\r\nx\r\n:42\r\n";
        let list = Answer::List(vec![Answer::Absent, Answer::Bytes(b"x")]);
        let expected =
            [(9, Answer::Bytes(b"a\r\nb")), (4, Answer::Done), (7, list), (0, Answer::Number(42))];
        assert_decodes(codec, stream, &expected);
    }

    #[test]
    fn errors_noise_and_unasked_replies_fail() {
        for (stream, message) in [
            (&b"-OOM no room\r\n"[..], "refused a request: OOM no room"),
            (b"HTTP/1.1 400\r\n", "does not speak"),
            (b"$1\r\nabc\r\n", "runs on"),
            (b":-1\r\n", "starts no count"),
            (b":99999999999999999999\r\n", "starts no count"),
            (b"+OK\r\n", "answers no request"),
        ] {
            let error = RespCodec::default().decode(&mut { stream }).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }

    #[test]
    fn a_call_names_its_function_or_its_script_and_one_key() {
        static FUNCTION: Function = Function { name: "kv.put", rust: "", lua: "" };
        for (mut codec, callee) in [
            (RespCodec::default(), "$5\r\nFCALL\r\n$6\r\nkv.put"),
            (RespCodec::with_scripts(vec![(&FUNCTION, b"d1".into())]), "$7\r\nEVALSHA\r\n$2\r\nd1"),
        ] {
            let args = List::new(b"\x01\0\0\0k\x02\0\0\0vv").unwrap();
            let (call, mut out) = (Request::Call { function: &FUNCTION, args }, Vec::new());
            codec.encode(&mut out, RequestId(0), Session(0), call);
            let expected = format!("*5\r\n{callee}\r\n$1\r\n1\r\n$1\r\nk\r\n$2\r\nvv\r\n");
            assert_eq!(out, expected.as_bytes());
        }
    }

    #[test]
    fn a_length_is_written_in_decimal_at_any_size() {
        for len in [0, 9, 10, 99, 100, 65_536] {
            let mut out = Vec::new();
            write_length(&mut out, b'$', len);
            assert_eq!(out, format!("${len}\r\n").as_bytes());
        }
    }
}
