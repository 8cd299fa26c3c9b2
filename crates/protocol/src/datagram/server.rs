//! The server's end of a channel. It has no clock, and sends only where its client is known to be.

use std::net::SocketAddr;

use ring::rand::{self, SystemRandom};

use super::carried::Carried;
use super::end::End;
use super::packet::{Content, Side};
use super::{Key, MOST_BYTES, Offer, Output, Rejected, Target};
use crate::{Error, frame};

/// How long replies go over the connection after datagrams have failed to deliver one.
const REST_SECONDS: u8 = 5;

/// An address is challenged again after the first, and gets no replies after the second unless it has
/// answered. It may have passed to someone else, and a key holder can acknowledge what it never got.
const RENEWAL_SECONDS: u8 = 8;
const PROOF_SECONDS: u8 = 10;

/// The server's end of a channel. `P` says where a datagram has come from.
pub struct ServerEnd<P> {
    end: End,
    /// Where the client has shown that it receives, and where its newest datagram came from.
    proven: Option<P>,
    newest: Option<P>,
    proof_age_seconds: u8,
    /// The place that has been asked to show it, and the number that it must send back.
    challenged: Option<(P, u64)>,
    /// Whether the client is there to ask for lost replies, and its last packet before it last paused.
    is_listening: bool,
    paused_at: u64,
    unconfirmed_pauses: Vec<u64>,
    /// The oldest unacknowledged message, as of the last whole second.
    lingering: Option<u64>,
    rest_seconds: u8,
}

impl<P: Copy + Eq> ServerEnd<P> {
    /// Makes a channel with a new key, whose client is to send to `address`.
    pub fn open(target: Target, address: SocketAddr, most_bytes: usize) -> (Self, Offer) {
        let offer = Offer {
            target,
            key: Key(random()),
            host: Some(address.ip()).filter(|host| !host.is_unspecified()),
            port: address.port(),
            most_bytes: most_bytes.min(MOST_BYTES) as u16,
        };
        let end = Self {
            end: End::new(&offer, Side::Server),
            proven: None,
            newest: None,
            proof_age_seconds: 0,
            challenged: None,
            is_listening: false,
            paused_at: 0,
            unconfirmed_pauses: Vec::new(),
            lingering: None,
            rest_seconds: 0,
        };
        (end, offer)
    }

    /// The memory of the replies that are kept until they are acknowledged.
    pub fn kept_bytes(&self) -> usize {
        self.end.flight_bytes
    }

    /// Takes a datagram, and gives its frame if that is new. Unless the caller `has_room`, the frame
    /// counts as lost, so that its sender backs off.
    pub fn receive<'a>(
        &mut self,
        (from, datagram): (P, &'a [u8]),
        has_room: bool,
        out: &mut Output<P>,
    ) -> Result<Option<&'a [u8]>, Rejected> {
        let packet = self.end.open(datagram)?;
        if packet.number == self.end.echo {
            self.newest = Some(from);
        }
        let mut new = None;
        match packet.content {
            Content::Message(number, frame) => {
                self.is_listening |= packet.number > self.paused_at;
                new = (has_room && self.end.take(number)).then_some(frame);
            }
            Content::Proof(number) if self.challenged == Some((from, number)) => {
                (self.proven, self.challenged, self.proof_age_seconds) = (Some(from), None, 0);
            }
            _ => {}
        }
        if self.proven != Some(from) || self.proof_age_seconds >= RENEWAL_SECONDS {
            self.challenge(from, out);
        } else if !self.end.repair(&packet, from, out) {
            self.rest_seconds = REST_SECONDS;
            self.end.retreat(out);
        } else if packet.asks {
            // The receipt for this one will show which of the others are lost.
            self.end.probe(self.end.in_flight() > 1, from, out);
        }
        Ok(new)
    }

    /// No datagram is smaller than this one, so a forged source gains its forger nothing.
    fn challenge(&mut self, to: P, out: &mut Output<P>) {
        let known = self.challenged.filter(|(path, _)| *path == to);
        let (_, number) =
            *self.challenged.insert(known.unwrap_or_else(|| (to, u64::from_le_bytes(random()))));
        self.end.emit(Content::Challenge(number), false, to, out);
    }

    /// Takes the body of a [channel frame](frame::Kind::Channel), and gives the frame in it if that is new.
    /// Call [`confirm_pauses`](Self::confirm_pauses) after the last that has come.
    pub fn receive_carried<'a>(
        &mut self,
        body: &'a [u8],
        out: &mut Output<P>,
    ) -> Result<Option<&'a [u8]>, Error> {
        Ok(match Carried::read(body)? {
            Carried::Message(number, frame) => self.end.take(number).then_some(frame),
            Carried::Pause(packet) => {
                (self.is_listening, self.paused_at) = (false, packet);
                self.end.retreat(out);
                self.unconfirmed_pauses.push(packet);
                None
            }
        })
    }

    /// Answers them all together, so that many cost one write.
    pub fn confirm_pauses(&mut self, out: &mut Output<P>) {
        let pauses = std::mem::take(&mut self.unconfirmed_pauses).into_iter();
        pauses.for_each(|packet| Carried::Pause(packet).write(&mut out.stream));
    }

    /// Sends one whole frame of replies, or returns false if it is for the connection to carry.
    pub fn send(&mut self, replies: &[u8], out: &mut Output<P>) -> bool {
        let is_usable = self.is_listening && self.rest_seconds == 0 && self.newest == self.proven;
        match (self.proven, frame::split(&mut &*replies)) {
            (Some(to), Some(frame)) if is_usable => self.end.send(frame, to, out),
            _ => false,
        }
    }

    /// Hands the connection every reply that may not have arrived, as it must before its last word.
    pub fn retreat(&mut self, out: &mut Output<P>) {
        self.end.retreat(out);
    }

    /// Call it once a second, so that no reply is kept for much longer.
    pub fn pass_second(&mut self, out: &mut Output<P>) {
        self.rest_seconds = self.rest_seconds.saturating_sub(1);
        self.proof_age_seconds = self.proof_age_seconds.saturating_add(1);
        self.proven.take_if(|_| self.proof_age_seconds >= PROOF_SECONDS);
        if self.lingering == self.end.oldest() {
            self.end.retreat(out);
        }
        self.lingering = self.end.oldest();
    }
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    rand::SecureRandom::fill(&SystemRandom::new(), &mut bytes).expect("the system has randomness");
    bytes
}
