//! Frames: how a stream is cut into messages.
//!
//! ```text
//! 0       2         3      4            8      12
//! | "Tn"  | version | kind | body bytes | view | body ...
//! ```

use serde::{Deserialize, Serialize};

use crate::reader::Reader;
use crate::{Error, ErrorKind};

/// The version of the protocol that this crate speaks.
pub const VERSION: u8 = 1;

/// The size of a frame's header.
pub const HEADER_BYTES: usize = 12;

const MAGIC: [u8; 2] = *b"Tn";

/// What a frame's body holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// Requests that are concurrent: a slow one does not hold up the rest.
    Batch = 1,
    /// Requests that take effect in the order given.
    Pipeline,
    /// One [control request](crate::control).
    Control,
    /// [Replies](crate::reply), to requests of any earlier frames.
    Replies,
    /// What one end of a [datagram channel](crate::datagram) has to say to the other.
    Channel,
}

/// Names the set of keys that a node owns. A batch routed by another view is refused whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct View(pub u32);

impl View {
    /// That of a sender who has no map. Every server takes it, and refuses only the requests for keys
    /// that it does not own.
    pub const ANY: Self = Self(0);

    /// The same, but a node may also answer the gets of a batch for the other nodes of its rack.
    pub const RACK: Self = Self(u32::MAX);
}

/// The start of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// What the body holds.
    pub kind: Kind,
    /// The size of the body.
    pub body_bytes: usize,
    /// The view that the sender holds.
    pub view: View,
}

impl Header {
    /// Reads the header at the start of `input`, or `None` if more bytes must come first.
    /// A body over `limit_bytes` is refused before any of it has arrived.
    #[inline]
    pub fn decode(input: &[u8], limit_bytes: usize) -> Result<Option<Self>, Error> {
        if input.first_chunk().is_some_and(|magic| *magic != MAGIC) {
            return Err(Error::new(
                ErrorKind::Protocol,
                "the peer does not speak Tenon's protocol",
            ));
        }
        let mut input = Reader(input);
        let (Some([_, _, version, kind]), Some(body_bytes), Some(view)) =
            (input.array(), input.u32(), input.u32())
        else {
            return Ok(None);
        };
        if version != VERSION {
            let message =
                format!("protocol version {version} met version {VERSION}; upgrade one end");
            return Err(Error::new(ErrorKind::Protocol, message));
        }
        let kind = [Kind::Batch, Kind::Pipeline, Kind::Control, Kind::Replies, Kind::Channel]
            .into_iter()
            .find(|known| *known as u8 == kind)
            .ok_or_else(|| Error::malformed("frame kind"))?;
        let body_bytes = body_bytes as usize;
        if body_bytes > limit_bytes {
            let message =
                format!("a frame of {body_bytes} bytes is over the limit of {limit_bytes}");
            return Err(Error::new(ErrorKind::Limit, message));
        }
        Ok(Some(Self { kind, body_bytes, view: View(view) }))
    }

    /// The size of the whole frame.
    #[inline]
    pub fn frame_bytes(&self) -> usize {
        HEADER_BYTES + self.body_bytes
    }
}

/// Takes a whole frame off the front of `input`, if one is there.
#[inline]
pub fn split<'a>(input: &mut &'a [u8]) -> Option<(Header, &'a [u8])> {
    let header = Header::decode(input, input.len()).ok()??;
    Some((header, &input.split_off(..header.frame_bytes())?[HEADER_BYTES..]))
}

/// Reads `input` as exactly one frame, of one of these kinds.
#[inline]
pub fn whole<'a>(mut input: &'a [u8], kinds: &[Kind]) -> Result<(Header, &'a [u8]), Error> {
    let frame = split(&mut input).filter(|(header, _)| kinds.contains(&header.kind));
    frame.filter(|_| input.is_empty()).ok_or_else(|| Error::malformed("message"))
}

/// A frame or a reply whose length is still to be filled in.
#[derive(Debug)]
#[must_use = "the length is wrong until `finish` is called"]
pub struct Open {
    length_at: usize,
    body_at: usize,
}

impl Open {
    /// Appends a length of zero and then `more` of a header.
    #[inline]
    pub(crate) fn new(out: &mut Vec<u8>, more: &[u8]) -> Self {
        let length_at = out.len();
        out.extend_from_slice(&[0; 4]);
        out.extend_from_slice(more);
        Self { length_at, body_at: out.len() }
    }

    /// The bytes appended to `out` since the header.
    #[inline]
    pub fn body_bytes(&self, out: &[u8]) -> usize {
        out.len() - self.body_at
    }

    /// Makes all that was appended to `out` since the header its body.
    #[inline]
    pub fn finish(self, out: &mut [u8]) {
        let len = u32::try_from(self.body_bytes(out)).expect("sizes are checked before encoding");
        out[self.length_at..][..4].copy_from_slice(&len.to_le_bytes());
    }
}

/// Appends a frame's header to `out`. Append the body, then call [`Open::finish`].
#[inline]
pub fn begin(out: &mut Vec<u8>, kind: Kind, view: View) -> Open {
    out.extend_from_slice(&[MAGIC[0], MAGIC[1], VERSION, kind as u8]);
    Open::new(out, &view.0.to_le_bytes())
}
