//! Codecs: a workload's requests and answers in one server's protocol, with no I/O.

mod echo;
mod resp;
mod tenon;

use anyhow::Result;
pub use echo::EchoCodec;
pub use resp::{RespCodec, Scripts, write_command};
pub use tenon::TenonCodec;
use tenon_protocol::{RequestId, Session};

use crate::exchange::{Answer, Request};

/// One connection's side of a protocol.
pub trait Codec: Send {
    /// Appends a request to `out`, of which nothing may be sent before [`seal`](Self::seal).
    fn encode(&mut self, out: &mut Vec<u8>, id: RequestId, session: Session, request: Request);

    /// Ends the batch.
    fn seal(&mut self, out: &mut Vec<u8>);

    /// Takes the next reply off the front of `input`, or `None` if more bytes must come first.
    /// A reply that is an error is a failure.
    fn decode<'a>(&mut self, input: &mut &'a [u8]) -> Result<Option<(RequestId, Answer<'a>)>>;
}

#[cfg(test)]
/// Checks that `stream` decodes to `expected` wherever it is cut in two.
fn assert_decodes<C: Codec>(codec: impl Fn() -> C, stream: &[u8], expected: &[(u32, Answer)]) {
    for cut in 0..=stream.len() {
        let (mut codec, mut answers, mut taken) = (codec(), Vec::new(), 0);
        for end in [cut, stream.len()] {
            let mut input = &stream[taken..end];
            while let Some((id, answer)) = codec.decode(&mut input).unwrap() {
                answers.push((id.0, answer));
            }
            taken = end - input.len();
        }
        assert_eq!((&answers[..], taken), (expected, stream.len()), "cut at {cut}");
    }
}
