//! For an echo server: sends each key dressed as a reply of Tenon's, which is about a get's size.

use anyhow::Result;
use tenon_protocol::frame::Kind;
use tenon_protocol::{RequestId, Session, Sink, reply, tag};

use super::{Codec, TenonCodec};
use crate::exchange::{Answer, Request};

#[derive(Default)]
pub struct EchoCodec(TenonCodec);

impl Codec for EchoCodec {
    #[inline(always)]
    fn encode(&mut self, out: &mut Vec<u8>, id: RequestId, _: Session, request: Request) {
        let Request::Get { key, .. } = request else { unreachable!("only keys are echoed") };
        self.0.open_frame(out, Kind::Replies);
        let reply = reply::begin(out, id);
        out.string(tag::BYTES, key);
        reply.finish(out);
    }

    fn seal(&mut self, out: &mut Vec<u8>) {
        self.0.seal(out);
    }

    #[inline(always)]
    fn decode<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<(RequestId, Answer<'a>)>> {
        self.0.decode(input)
    }
}
