//! What the ends of a channel say over its connection, in frames of [`Kind::Channel`].
//!
//! ```text
//! 0        8
//! | number | a whole frame, or nothing
//! ```

use super::MOST_BYTES;
use crate::Error;
use crate::frame::{self, Kind, View};
use crate::reader::Reader;

pub enum Carried<'a> {
    /// A message that datagrams may not have delivered, under the same number.
    Message(u64, &'a [u8]),
    /// From the client: use the connection, until a message comes in a packet after this one.
    /// From the server: all that came before that has been read.
    Pause(u64),
}

impl<'a> Carried<'a> {
    pub fn write(self, out: &mut Vec<u8>) {
        let (number, inner) = match self {
            Self::Message(number, frame) => (number, frame),
            Self::Pause(packet) => (packet, &[][..]),
        };
        let outer = frame::begin(out, Kind::Channel, View::ANY);
        out.extend_from_slice(&number.to_le_bytes());
        out.extend_from_slice(inner);
        outer.finish(out);
    }

    pub fn read(body: &'a [u8]) -> Result<Self, Error> {
        let mut input = Reader(body);
        let number = input.u64().filter(|_| body.len() <= MOST_BYTES);
        let number = number.ok_or_else(|| Error::malformed("channel frame"))?;
        Ok(if input.0.is_empty() { Self::Pause(number) } else { Self::Message(number, input.0) })
    }
}
