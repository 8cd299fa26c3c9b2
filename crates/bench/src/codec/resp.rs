//! The Redis protocol, RESP2: commands as arrays of strings, and replies in the order sent.
//!
//! It parses in place and allocates only for an array, so that a peer is driven as hard as Tenon.

use std::collections::VecDeque;

use anyhow::{Context, Result, bail, ensure};
use tenon_protocol::{RequestId, Session, limits};

use super::Codec;
use crate::exchange::{Answer, Function, Request};

/// The digest under which the server knows each function's script.
pub type Scripts = Vec<(&'static Function, Vec<u8>)>;

/// The longest line that a server may send: a status, an error or a length.
const LINE_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct RespCodec {
    scripts: Scripts,
    unanswered: VecDeque<RequestId>,
}

impl RespCodec {
    pub fn new(scripts: Scripts) -> Self {
        Self { scripts, unanswered: VecDeque::new() }
    }

    /// Takes the next reply off the front of `input`, or nothing if it has not all arrived.
    #[inline]
    pub fn answer<'a>(input: &mut &'a [u8]) -> Result<Option<Answer<'a>>> {
        let mut rest = *input;
        let answer = match line(&mut rest)? {
            Some([b'*', count @ ..]) => {
                let items = (0..number(count)?).map(|_| match line(&mut rest)? {
                    Some(line) => scalar(line, &mut rest),
                    None => Ok(None),
                });
                items.collect::<Result<Option<_>>>()?.map(Answer::List)
            }
            Some(line) => scalar(line, &mut rest)?,
            None => None,
        };
        Ok(answer.inspect(|_| *input = rest))
    }
}

impl Codec for RespCodec {
    #[inline]
    fn encode(&mut self, out: &mut Vec<u8>, id: RequestId, _: Session, request: Request) {
        self.unanswered.push_back(id);
        match request {
            Request::Get { key, .. } => write_command(out, &[b"GET", key], [].into_iter()),
            Request::GetMany { keys } => write_command(out, &[b"MGET"], keys),
            Request::Put { key, value, ttl_ms: None, .. } => {
                write_command(out, &[b"SET", key, value], [].into_iter());
            }
            Request::Put { key, value, ttl_ms: Some(ttl_ms), .. } => {
                let mut text = itoa::Buffer::new();
                let words = [b"SET", key, value, b"PX", text.format(ttl_ms).as_bytes()];
                write_command(out, &words, [].into_iter());
            }
            Request::Delete { key } => write_command(out, &[b"DEL", key], [].into_iter()),
            Request::Call { function, args } => {
                let script = self.scripts.iter().find(|(known, _)| std::ptr::eq(*known, function));
                let (_, digest) = script.expect("a dataset lists the functions that are called");
                write_command(out, &[b"EVALSHA", digest, b"1"], args);
            }
        }
    }

    fn seal(&mut self, _: &mut Vec<u8>) {}

    #[inline]
    fn decode<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<(RequestId, Answer<'a>)>> {
        let Some(answer) = Self::answer(input)? else { return Ok(None) };
        let id = self.unanswered.pop_front().context("wrong reply: it answers no request")?;
        Ok(Some((id, answer)))
    }
}

/// Appends the command made of `words` and then `more`.
#[inline]
pub fn write_command<'a>(
    out: &mut Vec<u8>,
    words: &[&'a [u8]],
    more: impl Iterator<Item = &'a [u8]> + Clone,
) {
    write_length(out, b'*', words.len() + more.clone().count());
    for word in words.iter().copied().chain(more) {
        write_length(out, b'$', word.len());
        out.extend_from_slice(word);
        out.extend_from_slice(b"\r\n");
    }
}

#[inline]
fn write_length(out: &mut Vec<u8>, mark: u8, len: usize) {
    out.push(mark);
    itoa::Buffer::new().format(len).bytes().for_each(|digit| out.push(digit));
    out.extend_from_slice(b"\r\n");
}

#[inline]
fn line<'a>(input: &mut &'a [u8]) -> Result<Option<&'a [u8]>> {
    let Some(end) = input.windows(2).position(|pair| pair == b"\r\n") else {
        ensure!(input.len() < LINE_BYTES, "the server does not speak the Redis protocol");
        return Ok(None);
    };
    let line = &input[..end];
    *input = &input[end + 2..];
    Ok(Some(line))
}

/// Reads the reply that `line` starts, and takes the rest of it from `input`.
#[inline]
fn scalar<'a>(line: &[u8], input: &mut &'a [u8]) -> Result<Option<Answer<'a>>> {
    Ok(Some(match line {
        b"$-1" => Answer::Absent,
        [b'$', len @ ..] => {
            let len = number(len)? as usize;
            ensure!(len <= limits::VALUE_BYTES, "wrong reply: a value of {len} bytes");
            let Some((value, rest)) = input.split_at_checked(len + 2) else { return Ok(None) };
            *input = rest;
            Answer::Bytes(value.strip_suffix(b"\r\n").context("wrong reply: a value runs on")?)
        }
        [b'+', ..] => Answer::Done,
        [b':', digits @ ..] => Answer::Number(number(digits)?),
        [b'-', message @ ..] => bail!("the server refused a request: {}", message.escape_ascii()),
        _ => bail!("the server does not speak the Redis protocol"),
    }))
}

#[inline]
fn number(digits: &[u8]) -> Result<u64> {
    let number = str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok());
    number.with_context(|| format!("wrong reply: \"{}\" is not a count", digits.escape_ascii()))
}

#[cfg(test)]
mod tests {
    use tenon_protocol::List;

    use super::*;
    use crate::codec::assert_decodes;

    #[test]
    fn replies_are_paired_in_order_wherever_the_stream_is_cut() {
        let codec =
            || RespCodec { unanswered: [9, 4, 7, 0].map(RequestId).into(), scripts: vec![] };
        let stream = b"$4\r\na\r\nb\r\n+OK\r\n*2\r\n$-1\r\n$1\r\nx\r\n:42\r\n";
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
            (b"+OK\r\n", "answers no request"),
        ] {
            let error = RespCodec::default().decode(&mut { stream }).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }

    #[test]
    fn a_call_runs_its_script_with_one_key() {
        static FUNCTION: Function = Function { name: "", rust: "", lua: "" };
        let (mut codec, mut out) = (RespCodec::new(vec![(&FUNCTION, b"d1".into())]), Vec::new());
        let args = List::new(b"\x01\0\0\0k\x02\0\0\0vv").unwrap();
        codec.encode(
            &mut out,
            RequestId(0),
            Session(0),
            Request::Call { function: &FUNCTION, args },
        );
        assert_eq!(out, b"*5\r\n$7\r\nEVALSHA\r\n$2\r\nd1\r\n$1\r\n1\r\n$1\r\nk\r\n$2\r\nvv\r\n");
    }
}
