//! What both ends of a channel do: number, acknowledge, find losses, and keep to a window.

use std::collections::VecDeque;

use super::carried::Carried;
use super::packet::{Content, OVERHEAD_BYTES, Packet, Seal, Side};
use super::window::{SPAN, Window};
use super::{MOST_BYTES, Offer, Output, Rejected, cut};
use crate::frame::{self, HEADER_BYTES, Header};

/// The congestion window, in messages.
const LEAST_WINDOW: usize = 2;
const FIRST_WINDOW: usize = 16;
const MOST_WINDOW: usize = SPAN as usize;

/// A message is lost when a packet this much later has come, and it has not.
const REORDERING: u64 = 3;

/// A path that loses one message this often does not carry it, as when it drops large datagrams.
const MOST_SENDS: u8 = 6;

struct Unacknowledged {
    number: u64,
    frame: Vec<u8>,
    /// The last that carried it.
    packet: u64,
    sends: u8,
}

pub struct End {
    seal: Seal,
    /// The largest body of a frame in a datagram.
    room_bytes: usize,
    /// The last packet sent, and the last that asked for an answer.
    pub packet: u64,
    asked: u64,
    /// The packets that have come, and the highest of them.
    seen: Window,
    pub echo: u64,
    taken: Window,
    next_message: u64,
    /// In the order of their numbers.
    flight: VecDeque<Unacknowledged>,
    pub flight_bytes: usize,
    window: usize,
    /// Messages acknowledged since the window last changed.
    credit: usize,
    /// The last packet sent when the window was halved. Losses up to it are of the same congestion.
    halved_at: u64,
}

impl End {
    pub fn new(offer: &Offer, side: Side) -> Self {
        let most_bytes = MOST_BYTES.min(offer.most_bytes.into());
        Self {
            seal: Seal::new(&offer.key, offer.target, side),
            room_bytes: most_bytes.saturating_sub(OVERHEAD_BYTES + HEADER_BYTES),
            packet: 0,
            asked: 0,
            seen: Window { floor: 1, bits: 0 },
            echo: 0,
            taken: Window::default(),
            next_message: 0,
            flight: VecDeque::new(),
            flight_bytes: 0,
            window: FIRST_WINDOW,
            credit: 0,
            halved_at: 0,
        }
    }

    /// How many messages are unacknowledged.
    pub fn in_flight(&self) -> usize {
        self.flight.len()
    }

    /// The number of the first of them.
    pub fn oldest(&self) -> Option<u64> {
        self.flight.front().map(|message| message.number)
    }

    /// Sends a frame as one message or several. If it cannot send all of it now, it sends none and
    /// returns false.
    pub fn send<P: Copy>(
        &mut self,
        (header, mut body): (Header, &[u8]),
        to: P,
        out: &mut Output<P>,
    ) -> bool {
        if body.len() > MOST_WINDOW * self.room_bytes {
            return false;
        }
        let Some(count) = cut::count(header.kind, body, self.room_bytes) else { return false };
        let span = self.oldest().map_or(0, |oldest| self.next_message - oldest);
        if self.flight.len() + count > self.window || span + count as u64 > SPAN {
            // Or else a window that is too small for any of the frames would never grow again.
            self.window = MOST_WINDOW.min(self.window + usize::from(self.flight.is_empty()));
            return false;
        }
        for _ in 0..count {
            let piece = cut::piece(header.kind, &mut body, self.room_bytes).expect("counted");
            let mut frame = Vec::with_capacity(HEADER_BYTES + piece.len());
            let open = frame::begin(&mut frame, header.kind, header.view);
            frame.extend_from_slice(piece);
            open.finish(&mut frame);
            let number = self.next_message;
            self.emit(Content::Message(number, &frame), false, to, out);
            (self.next_message, self.flight_bytes) = (number + 1, self.flight_bytes + frame.len());
            self.flight.push_back(Unacknowledged { number, frame, packet: self.packet, sends: 1 });
        }
        true
    }

    /// Sends one datagram.
    pub fn emit<P: Copy>(&mut self, content: Content, asks: bool, to: P, out: &mut Output<P>) {
        self.packet += 1;
        if asks {
            self.asked = self.packet;
        }
        let packet =
            Packet { number: self.packet, echo: self.echo, taken: self.taken, asks, content };
        out.burst.push(to, |bytes| self.seal.write(&packet, bytes));
    }

    /// Sends the oldest unacknowledged message again, or else a receipt. Silence may only mean that a
    /// request is slow, so this is no loss yet.
    pub fn probe<P: Copy>(&mut self, asks: bool, to: P, out: &mut Output<P>) {
        match self.flight.is_empty() {
            true => self.emit(Content::Receipt, asks, to, out),
            false => self.resend(0, asks, to, out),
        }
    }

    fn resend<P: Copy>(&mut self, at: usize, asks: bool, to: P, out: &mut Output<P>) {
        let frame = std::mem::take(&mut self.flight[at].frame);
        self.emit(Content::Message(self.flight[at].number, &frame), asks, to, out);
        let message = &mut self.flight[at];
        (message.frame, message.packet) = (frame, self.packet);
        message.sends = message.sends.saturating_add(1);
        out.resent += 1;
    }

    /// Checks a datagram, and forgets the messages that it acknowledges.
    pub fn open<'a>(&mut self, datagram: &'a [u8]) -> Result<Packet<'a>, Rejected> {
        let packet = self.seal.read(datagram).ok_or(Rejected)?;
        self.seen.reach(packet.number);
        if !self.seen.insert(packet.number) {
            return Err(Rejected);
        }
        self.echo = self.echo.max(packet.number);
        let before = self.flight.len();
        self.flight.retain(|message| {
            let has_come = packet.taken.contains(message.number);
            self.flight_bytes -= if has_come { message.frame.len() } else { 0 };
            !has_come
        });
        self.credit += before - self.flight.len();
        // It doubles in a round trip until the first loss, and then grows by one.
        let price = if self.halved_at == 0 { 1 } else { self.window };
        self.window = MOST_WINDOW.min(self.window + self.credit / price);
        self.credit %= price;
        Ok(packet)
    }

    /// Whether this is the first time that a message has come. After that it is acknowledged.
    pub fn take(&mut self, number: u64) -> bool {
        self.taken.insert(number)
    }

    /// Sends again what `packet` shows to be lost. Returns false if that is of no use any more.
    pub fn repair<P: Copy>(&mut self, packet: &Packet, to: P, out: &mut Output<P>) -> bool {
        let answered = if packet.echo >= self.asked { self.asked } else { 0 };
        let lost_below =
            answered.max((packet.echo.min(self.packet) + 1).saturating_sub(REORDERING));
        let mut resent = 0;
        for at in 0..self.flight.len() {
            let Unacknowledged { packet, sends, .. } = self.flight[at];
            if packet >= lost_below || resent >= self.window {
                continue;
            }
            if sends >= MOST_SENDS {
                return false;
            }
            if packet > self.halved_at {
                self.back_off();
            }
            self.resend(at, false, to, out);
            resent += 1;
        }
        true
    }

    pub fn back_off(&mut self) {
        self.window = LEAST_WINDOW.max(self.window / 2);
        (self.halved_at, self.credit) = (self.packet, 0);
    }

    /// Hands all unacknowledged messages to the connection. They go in order, so each is within its
    /// receiver's reach when it comes.
    pub fn retreat<P>(&mut self, out: &mut Output<P>) {
        for Unacknowledged { number, frame, .. } in self.flight.drain(..) {
            Carried::Message(number, &frame).write(&mut out.stream);
        }
        self.flight_bytes = 0;
    }
}
