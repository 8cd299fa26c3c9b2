//! Replies, as they lie one after another in a frame.
//!
//! ```text
//! 0    4            8
//! | id | body bytes | a value, or 0xFF, an error's kind and its message
//! ```

use crate::frame::Open;
use crate::reader::Reader;
use crate::{Error, ErrorKind, RequestId, Sink, tag};

/// Starts the body of an error. No value has this tag.
const ERROR_TAG: u8 = 0xFF;

/// Appends a reply's header to `out`. Append one value with [`Sink`], then call [`Open::finish`].
#[inline]
pub fn begin(out: &mut Vec<u8>, id: RequestId) -> Open {
    out.write(&id.0.to_le_bytes());
    Open::new(out, &[])
}

/// Appends a whole reply that carries bytes, or none.
#[inline(always)]
pub fn encode_bytes(out: &mut Vec<u8>, id: RequestId, bytes: Option<&[u8]>) {
    let header = |body_bytes: usize| (u64::from(id.0) | (body_bytes as u64) << 32).to_le_bytes();
    out.write(&header(bytes.map_or(1, |bytes| 5 + bytes.len())));
    match bytes {
        Some(bytes) => out.string(tag::BYTES, bytes),
        None => out.scalar(tag::NONE, []),
    }
}

/// Appends a whole reply that carries an error.
#[cold]
pub fn encode_error(out: &mut Vec<u8>, id: RequestId, error: &Error) {
    let reply = begin(out, id);
    out.write(&[ERROR_TAG, error.kind() as u8]);
    out.write(error.message().as_bytes());
    reply.finish(out);
}

/// The answer to one request.
#[derive(Clone, Copy, Debug)]
pub struct Reply<'a> {
    /// The request's id.
    pub id: RequestId,
    body: &'a [u8],
}

impl<'a> Reply<'a> {
    /// Takes the next reply off the front of a frame's body.
    #[inline]
    pub fn decode(frame_body: &mut &'a [u8]) -> Result<Self, Error> {
        let mut input = Reader(frame_body);
        let (Some(id), Some(body)) = (input.u32(), input.bytes()) else {
            return Err(Error::malformed("reply"));
        };
        *frame_body = input.0;
        Ok(Self { id: RequestId(id), body })
    }

    /// The same where only its size matters. Returns false if `body` starts with no whole reply.
    pub(crate) fn skip(body: &mut &'a [u8]) -> bool {
        let mut input = Reader(body);
        input.u32().and_then(|_| input.bytes()).inspect(|_| *body = input.0).is_some()
    }

    /// The encoded value, for [`FromValue::decode`](crate::FromValue::decode), or the error.
    #[inline]
    pub fn result(&self) -> Result<&'a [u8], Error> {
        let [ERROR_TAG, code, message @ ..] = self.body else { return Ok(self.body) };
        let kind = ErrorKind::from_code(*code).ok_or_else(|| Error::malformed("error kind"))?;
        Err(Error::new(kind, String::from_utf8_lossy(message)))
    }
}
