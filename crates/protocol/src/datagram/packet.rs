//! One datagram's bytes, and the tag that authenticates them.
//!
//! ```text
//! 0        2         6         7      8        16     24      32     40       48
//! | worker | channel | version | type | packet | echo | floor | bits | number | a frame ... | tag
//! ```
//!
//! The tag is the one that AES-128-GCM gives all before it. Its nonce is the sender's side and the packet's
//! number, so no nonce is sent twice under one key, and no datagram is good in the other direction.

use arrayvec::ArrayVec;
use ring::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, Tag, UnboundKey};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use super::window::Window;
use super::{Key, MOST_BYTES, Offer};
use crate::frame::VERSION;
use crate::reader::Reader;

const HEADER_BYTES: usize = 48;
const TAG_BYTES: usize = 16;

/// What a datagram has besides its frame, and so the size of the smallest.
pub const OVERHEAD_BYTES: usize = HEADER_BYTES + TAG_BYTES;

/// In the type: the sender wants an answer at once.
const ASKS: u8 = 0x80;

/// Whom a datagram is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    /// The channel's home worker. It is big-endian, as a socket filter loads it.
    pub worker: u16,
    /// The channel's number at the server.
    pub channel: u32,
}

impl Target {
    /// What a datagram claims, before its tag is checked.
    pub fn of(datagram: &[u8]) -> Option<Self> {
        Self::read(&mut Reader(datagram))
    }

    fn read(input: &mut Reader) -> Option<Self> {
        Some(Self { worker: u16::from_be_bytes(input.array()?), channel: input.u32()? })
    }
}

#[derive(Clone, Copy)]
pub enum Side {
    Client,
    Server,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content<'a> {
    /// Only what every datagram says of those that have come.
    Receipt,
    /// A frame, under its message's number.
    Message(u64, &'a [u8]),
    /// A random number that only whoever receives at the datagram's destination can learn.
    Challenge(u64),
    /// That number, sent back.
    Proof(u64),
}

pub struct Packet<'a> {
    /// Each datagram has a new one, from 1 on.
    pub number: u64,
    /// The highest that the sender has received.
    pub echo: u64,
    /// The messages that the sender has taken.
    pub taken: Window,
    pub asks: bool,
    pub content: Content<'a>,
}

/// Writes and reads the datagrams of one end.
pub struct Seal {
    key: LessSafeKey,
    target: Target,
    side: Side,
}

impl Seal {
    pub fn new(key: &Key, target: Target, side: Side) -> Self {
        let key = UnboundKey::new(&AES_128_GCM, &key.0).expect("a key has 128 bits");
        Self { key: LessSafeKey::new(key), target, side }
    }

    pub fn write(&self, packet: &Packet, out: &mut Vec<u8>) {
        let (kind, number, frame) = match packet.content {
            Content::Receipt => (0, 0, &[][..]),
            Content::Message(number, frame) => (1, number, frame),
            Content::Challenge(number) => (2, number, &[][..]),
            Content::Proof(number) => (3, number, &[][..]),
        };
        let start = out.len();
        out.extend_from_slice(&self.target.worker.to_be_bytes());
        out.extend_from_slice(&self.target.channel.to_le_bytes());
        out.extend_from_slice(&[VERSION, kind + u8::from(packet.asks) * ASKS]);
        for field in [packet.number, packet.echo, packet.taken.floor, packet.taken.bits, number] {
            out.extend_from_slice(&field.to_le_bytes());
        }
        out.extend_from_slice(frame);
        let tag = self.tag((self.side, packet.number), &out[start..]);
        out.extend_from_slice(tag.expect("frames are cut to fit").as_ref());
    }

    /// Gives a packet only if the other end has written it.
    pub fn read<'a>(&self, datagram: &'a [u8]) -> Option<Packet<'a>> {
        let (signed, tag) = datagram.split_last_chunk::<TAG_BYTES>()?;
        let mut input = Reader(signed);
        Target::read(&mut input).filter(|target| *target == self.target)?;
        let [VERSION, kind] = input.array()? else { return None };
        let (number, echo) = (input.u64()?, input.u64()?);
        let taken = Window { floor: input.u64()?, bits: input.u64()? };
        let content = match (kind & !ASKS, input.u64()?, input.0) {
            (0, 0, []) => Content::Receipt,
            (1, number, frame) => Content::Message(number, frame),
            (2, number, []) => Content::Challenge(number),
            (3, number, []) => Content::Proof(number),
            _ => return None,
        };
        let sender = match self.side {
            Side::Client => Side::Server,
            Side::Server => Side::Client,
        };
        let is_authentic = bool::from(self.tag((sender, number), signed)?.as_ref().ct_eq(tag));
        is_authentic.then_some(Packet { number, echo, taken, asks: kind & ASKS != 0, content })
    }

    /// Encrypting a copy and throwing it away is three times as fast, for a full datagram, as passing
    /// the bytes as associated data, which ring hashes a block at a time.
    fn tag(&self, (sender, packet): (Side, u64), signed: &[u8]) -> Option<Tag> {
        let (mut nonce, mut copy) = ([0; 12], ArrayVec::<u8, MOST_BYTES>::new());
        nonce[0] = sender as u8;
        nonce[4..].copy_from_slice(&packet.to_le_bytes());
        copy.try_extend_from_slice(signed).ok()?;
        let nonce = Nonce::assume_unique_for_key(nonce);
        self.key.seal_in_place_separate_tag(nonce, Aad::empty(), &mut copy).ok()
    }
}

/// Tells a client's datagrams from forgeries without the channel's state, and so without its lock.
pub struct Verifier(Seal);

impl Verifier {
    /// For the server that has made `offer`.
    pub fn new(offer: &Offer) -> Self {
        Self(Seal::new(&offer.key, offer.target, Side::Server))
    }

    /// Whether the key's holder has written it, now or earlier.
    pub fn accepts(&self, datagram: &[u8]) -> bool {
        self.0.read(datagram).is_some()
    }
}
