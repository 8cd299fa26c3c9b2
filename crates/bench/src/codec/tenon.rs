//! Tenon's own protocol: a batch of requests in each frame, and replies in any order.

use anyhow::{Context, Result, ensure};
use tenon_protocol::frame::{self, HEADER_BYTES, Header, Kind, Open, View};
use tenon_protocol::reply::Reply;
use tenon_protocol::{Expiry, Operation, RequestId, Session, Table, limits, tag};

use super::Codec;
use crate::exchange::{Answer, Request};

/// A frame ends after the request that takes it past this size.
const FRAME_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct TenonCodec {
    pub view: View,
    sending: Option<Open>,
    /// What is left of the frame being decoded, all of which has arrived.
    unread_bytes: usize,
}

impl TenonCodec {
    /// Makes sure that a frame with room is open at the end of `out`.
    #[inline(always)]
    pub(super) fn open_frame(&mut self, out: &mut Vec<u8>, kind: Kind) {
        if self.sending.as_ref().is_none_or(|frame| frame.body_bytes(out) > FRAME_BYTES) {
            self.seal(out);
            self.sending = Some(frame::begin(out, kind, self.view));
        }
    }

    /// Appends a request that [`encode_alone`](Self::encode_alone) has made.
    pub fn append(&mut self, out: &mut Vec<u8>, request: &[u8]) {
        self.open_frame(out, Kind::Batch);
        out.extend_from_slice(request);
    }

    /// Appends a request, in no frame.
    #[inline(always)]
    pub fn encode_alone(out: &mut Vec<u8>, id: RequestId, session: Session, request: Request) {
        let table = Table::DEFAULT;
        let operation = match request {
            Request::Get { table, key } => Operation::Get { table, key },
            Request::GetMany { keys } => Operation::GetMany { table, keys },
            Request::Put { table, key, value, ttl_ms } => {
                let expiry = ttl_ms.map_or(Expiry::Never, Expiry::AfterMs);
                Operation::Put { table, key, value, expiry, if_version: None }
            }
            Request::Delete { key } => Operation::Delete { table, key },
            Request::Increment { key } => Operation::Increment { table, key, delta: 1 },
            Request::Call { function, args } => Operation::Call {
                function: function.name.as_bytes(),
                args,
                manner: Default::default(),
            },
        };
        tenon_protocol::Request { id, session, operation }.encode(out);
    }

    /// A reply that is an error is a failure.
    #[inline(always)]
    pub fn answer(reply: Reply<'_>) -> Result<Answer<'_>> {
        let encoded = reply.result().context("the server refused a request")?;
        // Nearly every reply is one value, which so stays in registers.
        if let [tag::BYTES, a, b, c, d, value @ ..] = encoded
            && u32::from_le_bytes([*a, *b, *c, *d]) as usize == value.len()
        {
            return Ok(Answer::Bytes(value));
        }
        answer(encoded).context("wrong reply: no workload expects its form")
    }

    /// Takes the next reply off the front of `input`, if its whole frame has arrived.
    #[inline(always)]
    pub fn reply<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<Reply<'a>>> {
        while self.unread_bytes == 0 {
            let header = Header::decode(input, limits::REPLY_FRAME_BYTES)?;
            let Some(header) = header.filter(|header| header.frame_bytes() <= input.len()) else {
                return Ok(None);
            };
            ensure!(header.kind == Kind::Replies, "wrong reply: a frame of requests");
            (self.unread_bytes, *input) = (header.body_bytes, &input[HEADER_BYTES..]);
        }
        let mut body = &input[..self.unread_bytes];
        let reply = Reply::decode(&mut body)?;
        *input = &input[self.unread_bytes - body.len()..];
        self.unread_bytes = body.len();
        Ok(Some(reply))
    }
}

impl Codec for TenonCodec {
    #[inline(always)]
    fn encode(&mut self, out: &mut Vec<u8>, id: RequestId, session: Session, request: Request) {
        self.open_frame(out, Kind::Batch);
        Self::encode_alone(out, id, session, request);
    }

    fn seal(&mut self, out: &mut Vec<u8>) {
        if let Some(frame) = self.sending.take() {
            frame.finish(out);
        }
    }

    #[inline(always)]
    fn decode<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<(RequestId, Answer<'a>)>> {
        let Some(reply) = self.reply(input)? else { return Ok(None) };
        Ok(Some((reply.id, Self::answer(reply)?)))
    }
}

/// Reads any answer but a whole value.
fn answer(mut encoded: &[u8]) -> Option<Answer<'_>> {
    if encoded.first() != Some(&tag::LIST) {
        return scalar(&mut encoded);
    }
    // No more than a guess, which spares most lists from growing.
    let mut items = Vec::with_capacity((encoded.len() / 8).min(32));
    let mut unread = 1u64;
    while unread > 0 {
        unread -= 1;
        if let [tag::LIST, rest @ ..] = encoded {
            encoded = rest;
            unread += u64::from(u32::from_le_bytes(take(&mut encoded)?));
        } else {
            items.push(scalar(&mut encoded)?);
        }
    }
    Some(Answer::List(items))
}

#[inline(always)]
fn scalar<'a>(input: &mut &'a [u8]) -> Option<Answer<'a>> {
    Some(match *input.split_off_first()? {
        tag::UNIT => Answer::Done,
        tag::NONE => Answer::Absent,
        tag::BOOL => Answer::Number((*input.split_off_first()?).into()),
        tag::UINT => Answer::Number(u64::from_le_bytes(take(input)?)),
        tag::INT => Answer::Number(i64::from_le_bytes(take(input)?).try_into().ok()?),
        tag::BYTES | tag::TEXT => {
            let len = u32::from_le_bytes(take(input)?) as usize;
            Answer::Bytes(input.split_off(..len)?)
        }
        _ => return None,
    })
}

#[inline(always)]
fn take<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    input.split_off(..N)?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use tenon_protocol::{Error, ErrorKind, Sink, reply};

    use super::*;
    use crate::codec::assert_decodes;

    fn frame_of(out: &mut Vec<u8>, replies: &[(u32, &[u8])]) {
        let frame = frame::begin(out, Kind::Replies, View::ANY);
        for (id, value) in replies {
            let reply = reply::begin(out, RequestId(*id));
            out.write(value);
            reply.finish(out);
        }
        frame.finish(out);
    }

    #[test]
    fn replies_are_decoded_wherever_the_stream_is_cut() {
        let mut stream = Vec::new();
        frame_of(&mut stream, &[(3, b"\x08\x02\0\0\0hi"), (1, b"\x04\x07\0\0\0\0\0\0\0")]);
        frame_of(&mut stream, &[]);
        frame_of(&mut stream, &[(0, b"\0"), (2, b"\x0A\x02\0\0\0\x01\x08\x01\0\0\0x")]);
        let list = Answer::List(vec![Answer::Absent, Answer::Bytes(b"x")]);
        let expected =
            [(3, Answer::Bytes(b"hi")), (1, Answer::Number(7)), (0, Answer::Done), (2, list)];
        assert_decodes(TenonCodec::default, &stream, &expected);
    }

    #[test]
    fn a_list_of_tuples_is_flat_and_one_cut_short_is_refused() {
        let pairs = b"\x0A\x02\0\0\0\x0A\x02\0\0\0\x09\x01\0\0\0x\x02\x01\x0A\x01\0\0\0\x01";
        let flat = vec![Answer::Bytes(b"x"), Answer::Number(1), Answer::Absent];
        assert_eq!(answer(pairs), Some(Answer::List(flat)));
        assert!((0..pairs.len()).all(|len| answer(&pairs[..len]).is_none()));
    }

    #[test]
    fn an_error_fails_with_the_servers_message() {
        let mut stream = Vec::new();
        let frame = frame::begin(&mut stream, Kind::Replies, View::ANY);
        reply::encode_error(&mut stream, RequestId(0), &Error::new(ErrorKind::Limit, "full"));
        frame.finish(&mut stream);
        let error = TenonCodec::default().decode(&mut &stream[..]).unwrap_err();
        assert_eq!(format!("{error:#}"), "the server refused a request: full");
    }

    #[test]
    fn requests_share_a_frame_until_it_is_full() {
        let (mut codec, mut out) = (TenonCodec::default(), Vec::new());
        let value = vec![0; FRAME_BYTES / 2];
        for id in 0..3 {
            let put =
                Request::Put { table: Table::DEFAULT, key: b"k", value: &value, ttl_ms: None };
            codec.encode(&mut out, RequestId(id), Session(0), put);
        }
        codec.seal(&mut out);
        let (mut stream, mut frames) = (&out[..], Vec::new());
        while let Some(header) = Header::decode(stream, usize::MAX).unwrap() {
            let mut body = &stream[HEADER_BYTES..header.frame_bytes()];
            let requests = std::iter::from_fn(|| tenon_protocol::Request::decode(&mut body).ok());
            frames.push(requests.map(|request| request.id.0).collect::<Vec<_>>());
            stream = &stream[header.frame_bytes()..];
        }
        assert_eq!(frames, [vec![0, 1], vec![2]]);
    }
}
