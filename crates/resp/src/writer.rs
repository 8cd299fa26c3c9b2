//! Encodes replies, in RESP2 or RESP3.

use tenon_protocol::{Error, Piece, Sink, ValueReader};

use crate::Refusal;

/// The version of RESP that a connection has asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    /// RESP2, with which every connection starts.
    #[default]
    Two = 2,
    /// RESP3.
    Three = 3,
}

impl Protocol {
    /// Appends replies to `out`.
    #[inline(always)]
    pub fn writer(self, out: &mut Vec<u8>) -> Writer<'_> {
        Writer { out, protocol: self }
    }
}

/// Each method appends one reply, or the start of one that has others in it.
pub struct Writer<'a> {
    /// Where they go.
    pub out: &'a mut Vec<u8>,
    /// How they are written.
    pub protocol: Protocol,
}

impl Writer<'_> {
    /// `OK`.
    #[inline]
    pub fn ok(&mut self) {
        self.out.write(b"+OK\r\n");
    }

    /// A short text with no line break.
    pub fn status(&mut self, text: &str) {
        self.line(b'+', text.as_bytes());
    }

    /// An error.
    #[cold]
    pub fn refusal(&mut self, refusal: &Refusal) {
        let plain = |byte: &u8| if matches!(byte, b'\r' | b'\n') { b' ' } else { *byte };
        self.line(b'-', &Vec::from_iter(refusal.text().iter().map(plain)));
    }

    /// An integer.
    #[inline]
    pub fn integer(&mut self, number: impl Into<i64>) {
        self.digits(itoa::Buffer::new().format(number.into()).as_bytes());
    }

    /// The same, if it has been printed already.
    #[inline]
    pub fn digits(&mut self, digits: &[u8]) {
        self.line(b':', digits);
    }

    /// A bulk string.
    #[inline(always)]
    pub fn bytes(&mut self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        self.start(b'$', bytes.len());
        self.out.write(bytes);
        self.out.write(b"\r\n");
    }

    /// A bulk string, or null.
    #[inline(always)]
    pub fn optional(&mut self, bytes: Option<&[u8]>) {
        match bytes {
            Some(bytes) => self.bytes(bytes),
            None => self.out.write(self.either(b"$-1\r\n", b"_\r\n")),
        }
    }

    /// The null that stands for an array.
    pub fn no_array(&mut self) {
        self.out.write(self.either(b"*-1\r\n", b"_\r\n"));
    }

    /// Lines for people.
    pub fn text(&mut self, text: &str) {
        let format = self.either("", "txt:");
        self.start(self.either(b'$', b'='), format.len() + text.len());
        [format, text, "\r\n"].into_iter().for_each(|part| self.out.write(part.as_bytes()));
    }

    /// The start of an array.
    #[inline]
    pub fn array(&mut self, len: usize) {
        self.start(b'*', len);
    }

    /// The start of a set.
    pub fn set(&mut self, len: usize) {
        self.start(self.either(b'*', b'~'), len);
    }

    /// The start of a map of this many pairs.
    pub fn map(&mut self, pairs: usize) {
        self.start(self.either(b'*', b'%'), self.either(2 * pairs, pairs));
    }

    /// A function's result, from its encoding in Tenon's own protocol.
    #[inline(always)]
    pub fn result(&mut self, encoded: &[u8]) -> Result<(), Error> {
        let (mut input, mut pieces) = (ValueReader::new(encoded), 1);
        while pieces > 0 {
            pieces -= 1;
            match input.piece()? {
                Piece::Bytes(bytes) => self.bytes(bytes),
                Piece::Unit => self.ok(),
                Piece::List(len) => {
                    self.array(len);
                    pieces += len;
                }
                other => self.scalar(other),
            }
        }
        Ok(())
    }

    fn scalar(&mut self, piece: Piece) {
        match (piece, self.protocol) {
            (Piece::Text(text) | Piece::Json(text), _) => self.bytes(text),
            (Piece::Bool(value), Protocol::Two) => self.integer(value),
            (Piece::Bool(value), _) => self.line(b'#', if value { b"t" } else { b"f" }),
            (Piece::Int(value), _) => self.any_integer(value),
            (Piece::UInt(value), _) => self.any_integer(value),
            (Piece::Float(value), _) => self.number(b',', &format!("{value:?}").to_lowercase()),
            _ => self.optional(None),
        }
    }

    fn any_integer(&mut self, number: impl TryInto<i64> + itoa::Integer) {
        match number.try_into() {
            Ok(number) => self.integer(number),
            Err(_) => self.number(b'(', itoa::Buffer::new().format(number)),
        }
    }

    /// A number of a kind that only RESP3 has.
    fn number(&mut self, kind: u8, text: &str) {
        match self.protocol {
            Protocol::Two => self.bytes(text),
            Protocol::Three => self.line(kind, text.as_bytes()),
        }
    }

    #[inline(always)]
    fn either<T>(&self, in_two: T, in_three: T) -> T {
        if self.protocol == Protocol::Two { in_two } else { in_three }
    }

    /// The commonest lengths are written with no call.
    #[inline(always)]
    fn start(&mut self, kind: u8, len: usize) {
        let digit = |unit: usize| b'0' + (len / unit % 10) as u8;
        match len {
            0..10 => self.out.write(&[kind, digit(1), b'\r', b'\n']),
            10..100 => self.out.write(&[kind, digit(10), digit(1), b'\r', b'\n']),
            100..1000 => self.out.write(&[kind, digit(100), digit(10), digit(1), b'\r', b'\n']),
            _ => self.line(kind, itoa::Buffer::new().format(len).as_bytes()),
        }
    }

    #[inline]
    fn line(&mut self, kind: u8, text: &[u8]) {
        self.out.push(kind);
        self.out.write(text);
        self.out.write(b"\r\n");
    }
}
