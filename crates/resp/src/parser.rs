//! Turns a client's bytes into commands, however they are cut up, in time that goes by their number.

use std::mem;

use tenon_protocol::{Error, ErrorKind, Sink};

use crate::command::{Command, HEADER_BYTES};
use crate::inline::split_words;
use crate::{Verb, parse_integer};

/// The longest inline command, and the longest line with a count.
const LINE_BYTES: usize = 64 << 10;

/// The longest argument that Redis takes. One over Tenon's own limit gets another error.
const MOST_BULK_BYTES: i64 = 512 << 20;

/// Room for an argument is made at once up to this size, and then as its bytes come.
const EAGER_BYTES: usize = 1 << 20;

/// An argument up to this size is copied with no call.
const SHORT_BYTES: usize = 32;

/// What is known of a command that has not come whole.
#[derive(Debug, Default)]
pub struct Parser {
    /// A line that has not ended.
    line: Vec<u8>,
    /// The command so far.
    partial: Vec<u8>,
    words: usize,
    /// Those that have not begun.
    words_left: usize,
    /// What is missing of the present word, with its CR and LF.
    bytes_left: usize,
}

impl Parser {
    /// The memory that the command which has begun is known to need.
    pub fn awaited_bytes(&self) -> usize {
        self.line.len() + self.partial.len() + self.bytes_left
    }

    /// Takes bytes off the front of `input` until a command is whole, appends that to `out`, and returns
    /// its verb. After an error, such as a command over `limit_bytes`, the rest of the input means nothing.
    #[inline(always)]
    pub fn parse(
        &mut self,
        input: &mut &[u8],
        out: &mut Vec<u8>,
        limit_bytes: usize,
    ) -> Result<Option<Verb>, Error> {
        if self.line.is_empty() && self.partial.is_empty() {
            let start = out.len();
            match parse_whole(input, out, start + limit_bytes) {
                Some((verb, rest)) => {
                    *input = rest;
                    return Ok(Some(verb));
                }
                None => out.truncate(start),
            }
        }
        self.parse_pieces(input, out, limit_bytes)
    }

    #[inline(never)]
    fn parse_pieces(
        &mut self,
        input: &mut &[u8],
        out: &mut Vec<u8>,
        limit_bytes: usize,
    ) -> Result<Option<Verb>, Error> {
        while !input.is_empty() {
            if self.bytes_left > 0 {
                self.take_word(input)?;
            } else if self.take_line(input, limit_bytes)? {
                let line = mem::take(&mut self.line);
                self.read_line(&line)?;
                if self.partial.len() + self.bytes_left.saturating_sub(2) > limit_bytes {
                    return Err(too_large(limit_bytes));
                }
                self.partial.reserve(self.bytes_left.min(EAGER_BYTES));
            }
            if !self.partial.is_empty() && self.words_left == 0 && self.bytes_left == 0 {
                let mut whole = mem::take(&mut self.partial);
                let verb = Command::finish(&mut whole, self.words, None);
                if out.is_empty() {
                    *out = whole
                } else {
                    out.append(&mut whole)
                }
                return Ok(Some(verb));
            }
        }
        Ok(None)
    }

    fn take_word(&mut self, input: &mut &[u8]) -> Result<(), Error> {
        let taken = input.split_off(..self.bytes_left.min(input.len())).unwrap_or_default();
        self.partial.extend_from_slice(taken);
        self.bytes_left -= taken.len();
        if self.bytes_left == 0 {
            let len = self
                .partial
                .strip_suffix(b"\r\n")
                .ok_or_else(|| malformed("invalid CRLF in request"))?
                .len();
            self.partial.truncate(len);
        }
        Ok(())
    }

    /// Returns whether the line has ended: an inline one with LF, and any other with the byte after CR.
    fn take_line(&mut self, input: &mut &[u8], limit_bytes: usize) -> Result<bool, Error> {
        let is_inline =
            self.partial.is_empty() && self.line.first().or(input.first()) != Some(&b'*');
        let position = |byte: u8| input.iter().take(LINE_BYTES + 1).position(|it| *it == byte);
        let end = match is_inline {
            true => position(b'\n').map(|at| at + 1),
            false if self.line.last() == Some(&b'\r') => Some(1),
            false => position(b'\r').map(|at| at + 2).filter(|end| *end <= input.len()),
        };
        let len = end.unwrap_or(input.len());
        match self.line.len() + len {
            bytes if bytes <= LINE_BYTES.min(limit_bytes) => {}
            _ if limit_bytes < LINE_BYTES => return Err(too_large(limit_bytes)),
            _ if is_inline => return Err(malformed("too big inline request")),
            _ if self.partial.is_empty() => return Err(malformed("too big mbulk count string")),
            _ => return Err(malformed("too big bulk count string")),
        }
        self.line.extend_from_slice(input.split_off(..len).unwrap_or_default());
        Ok(end.is_some())
    }

    fn read_line(&mut self, line: &[u8]) -> Result<(), Error> {
        let count = || {
            let digits =
                line.strip_suffix(b"\r\n").ok_or_else(|| malformed("invalid CRLF in request"))?;
            Ok::<_, Error>(digits.get(1..).and_then(parse_integer))
        };
        match (self.partial.is_empty(), line[0]) {
            (true, b'*') => {
                let words = count()?.filter(|words| *words <= i32::MAX.into());
                let words = words.ok_or_else(|| malformed("invalid multibulk length"))?;
                self.begin(words.max(0) as usize);
                self.words_left = self.words;
            }
            (true, _) => {
                let words =
                    split_words(line).ok_or_else(|| malformed("unbalanced quotes in request"))?;
                self.begin(words.len());
                words.iter().for_each(|word| self.partial.item(word));
            }
            (false, b'$') => {
                let len = count()?.filter(|len| (0..=MOST_BULK_BYTES).contains(len));
                let len = len.ok_or_else(|| malformed("invalid bulk length"))?;
                self.partial.write(&(len as u32).to_le_bytes());
                (self.words_left, self.bytes_left) = (self.words_left - 1, len as usize + 2);
            }
            (false, other) => {
                count()?;
                return Err(malformed(&format!("expected '$', got '{}'", char::from(other))));
            }
        }
        Ok(())
    }

    /// A command of no words is skipped.
    fn begin(&mut self, words: usize) {
        self.words = words;
        self.partial.resize(if words == 0 { 0 } else { HEADER_BYTES }, 0);
    }
}

/// The same as [`Parser::parse_pieces`] for an ordinary command that `input` has whole. It returns the
/// rest, or gives up. `out` may grow to `most_bytes`.
#[inline(always)]
fn parse_whole<'i>(
    input: &'i [u8],
    out: &mut Vec<u8>,
    most_bytes: usize,
) -> Option<(Verb, &'i [u8])> {
    let (words, mut rest) =
        split_count(input.strip_prefix(b"*")?).filter(|(words, _)| *words > 0)?;
    let start = out.len();
    out.write(&[0; HEADER_BYTES]);
    let name = split_count(rest.strip_prefix(b"$")?)?;
    for _ in 0..words {
        let (len, word) = split_count(rest.strip_prefix(b"$")?)?;
        let end = out.len() + 4 + len;
        rest = word.get(len..)?.strip_prefix(b"\r\n").filter(|_| end <= most_bytes)?;
        match word.first_chunk::<SHORT_BYTES>() {
            Some(chunk) if len <= SHORT_BYTES => {
                out.write(&(len as u32).to_le_bytes());
                out.write(chunk);
                out.truncate(end);
            }
            _ => out.item(&word[..len]),
        }
    }
    Some((Command::finish(&mut out[start..], words, Verb::short(name.0, name.1)), rest))
}

/// Splits a number of up to 6 digits, and the end of its line, off the front.
#[inline(always)]
fn split_count(input: &[u8]) -> Option<(usize, &[u8])> {
    let digit = |byte: u8| usize::from(byte - b'0');
    match *input {
        [one @ b'0'..=b'9', b'\r', b'\n', ref rest @ ..] => Some((digit(one), rest)),
        [ten @ b'1'..=b'9', one @ b'0'..=b'9', b'\r', b'\n', ref rest @ ..] => {
            Some((digit(ten) * 10 + digit(one), rest))
        }
        [b'1'..=b'9', ..] => {
            let (digits, rest) =
                input.split_at(input.iter().take(6).take_while(|it| it.is_ascii_digit()).count());
            Some((
                digits.iter().fold(0, |sum, byte| sum * 10 + digit(*byte)),
                rest.strip_prefix(b"\r\n")?,
            ))
        }
        _ => None,
    }
}

fn malformed(what: &str) -> Error {
    Error::new(ErrorKind::Protocol, what)
}

fn too_large(limit_bytes: usize) -> Error {
    Error::new(ErrorKind::Limit, format!("a command is over the limit of {limit_bytes} bytes"))
}
