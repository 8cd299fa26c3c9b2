//! The client's end of a channel. Its one timer drives the resending of both ends.

use std::time::{Duration, Instant};

use super::carried::Carried;
use super::end::End;
use super::packet::{Content, Side};
use super::{Offer, Output, Rejected};
use crate::Error;
use crate::frame::{self, Kind};

/// The bounds of the time to the first probe. Each further one waits twice as long.
const LEAST_WAIT: Duration = Duration::from_millis(5);
const MOST_WAIT: Duration = Duration::from_millis(500);

/// The least while no probe has been needed for this long. A thread that sleeps with a timer due within
/// a few of the kernel's ticks wakes about a microsecond later, under a hypervisor.
const CALM_WAIT: Duration = Duration::from_millis(25);
const CALM_AFTER: Duration = Duration::from_secs(10);

/// After this long with no progress, and this many probes, the connection takes over.
const PATIENCE: Duration = Duration::from_millis(150);
const LEAST_PROBES: u32 = 2;

/// How long it then stays on the connection if datagrams were failing. It doubles while they go on failing.
const LEAST_REST: Duration = Duration::from_secs(1);
const MOST_REST: Duration = Duration::from_secs(64);

/// A time without progress, in which something may have been lost.
#[derive(Clone, Copy)]
struct Lull {
    since: Instant,
    ends: Instant,
    probes: u32,
    is_answered: bool,
}

/// The client's end of a channel.
pub struct ClientEnd {
    end: End,
    /// Whether the server may answer by datagram: a message has left since the last pause.
    is_listening: bool,
    /// No message leaves as a datagram until the server has confirmed them all.
    open_pauses: u32,
    lull: Option<Lull>,
    /// Whether a message has come since the last datagram left.
    owes_receipt: bool,
    /// The smoothed round trip and its variation, and the packet that is being timed for them.
    round_trip: Duration,
    variation: Duration,
    timed: Option<(u64, Instant)>,
    last_probe: Option<Instant>,
    /// The end and the length of the last rest.
    rest: Option<(Instant, Duration)>,
}

impl ClientEnd {
    /// `round_trip` is a first guess, such as the time that the offer took to come.
    pub fn new(offer: &Offer, round_trip: Duration) -> Self {
        Self {
            end: End::new(offer, Side::Client),
            is_listening: false,
            open_pauses: 0,
            lull: None,
            owes_receipt: false,
            round_trip,
            variation: round_trip / 2,
            timed: None,
            last_probe: None,
            rest: None,
        }
    }

    /// Sends whole frames, each as datagrams or else for the connection, and leaves `frames` empty.
    ///
    /// A control frame keeps its place among all others, as a sign-in and a cancel must: unacknowledged
    /// messages go over the connection ahead of it, and no datagram leaves until the server has read it.
    pub fn send(&mut self, frames: &mut Vec<u8>, now: Instant, out: &mut Output) {
        let is_resting = self.rest.is_some_and(|(until, _)| now < until);
        let (was_settled, last_packet) = (self.end.in_flight() == 0, self.end.packet);
        let (mut rest, mut passed, mut has_control) = (&frames[..], 0, false);
        while let Some((header, body)) = frame::split(&mut rest) {
            let end = frames.len() - rest.len();
            let start = end - header.frame_bytes();
            if header.kind == Kind::Control {
                has_control = true;
                self.end.retreat(out);
            } else if !(has_control || is_resting || self.open_pauses > 0)
                && self.end.send((header, body), (), out)
            {
                out.stream.extend_from_slice(&frames[passed..start]);
                passed = end;
            }
        }
        if passed == 0 && out.stream.is_empty() {
            std::mem::swap(frames, &mut out.stream);
        } else {
            out.stream.extend_from_slice(&frames[passed..]);
            frames.clear();
        }
        let has_sent = self.end.packet > last_packet;
        if has_sent {
            (self.is_listening, self.owes_receipt) = (true, false);
            self.timed.get_or_insert((self.end.packet, now));
        }
        if has_control {
            self.pause(out);
        } else if self.lull.is_none() || (has_sent && was_settled) {
            self.begin_lull(now);
        }
    }

    /// Takes a datagram, and gives its frame if that is new.
    pub fn receive<'a>(
        &mut self,
        datagram: &'a [u8],
        now: Instant,
        out: &mut Output,
    ) -> Result<Option<&'a [u8]>, Rejected> {
        let in_flight = self.end.in_flight();
        let packet = self.end.open(datagram)?;
        if let Some((_, sent)) = self.timed.take_if(|(timed, _)| *timed <= packet.echo) {
            let sample = now.saturating_duration_since(sent);
            self.variation = (self.variation * 3 + self.round_trip.abs_diff(sample)) / 4;
            self.round_trip = (self.round_trip * 7 + sample) / 8;
        }
        let new = match packet.content {
            Content::Message(number, frame) => self.end.take(number).then_some(frame),
            _ => None,
        };
        self.owes_receipt |= new.is_some();
        if new.is_some() || self.end.in_flight() < in_flight {
            self.begin_lull(now);
        } else if let Some(lull) = &mut self.lull {
            lull.is_answered = true;
        }
        match packet.content {
            Content::Challenge(number) => self.end.emit(Content::Proof(number), false, (), out),
            _ if packet.asks => self.send_receipt(out),
            _ => {}
        }
        if !self.end.repair(&packet, (), out) {
            self.give_up(now, out);
        }
        Ok(new)
    }

    /// Takes the body of a [channel frame](Kind::Channel), and gives the frame in it if that is new.
    pub fn receive_carried<'a>(&mut self, body: &'a [u8]) -> Result<Option<&'a [u8]>, Error> {
        Ok(match Carried::read(body)? {
            Carried::Message(number, frame) => self.end.take(number).then_some(frame),
            Carried::Pause(_) => {
                self.open_pauses = self.open_pauses.saturating_sub(1);
                None
            }
        })
    }

    /// When [`wake`](Self::wake) next has something to do. Any other method may change it.
    pub fn alarm(&self) -> Option<Instant> {
        self.lull.map(|lull| lull.ends)
    }

    /// Does what is due. `is_owed` says whether any request is unanswered, however it was sent.
    pub fn wake(&mut self, now: Instant, is_owed: bool, out: &mut Output) {
        let Some(lull) = self.lull.take_if(|lull| lull.ends <= now) else { return };
        let is_settled = self.end.in_flight() == 0;
        if is_settled && !is_owed {
            if self.owes_receipt {
                self.send_receipt(out);
            }
        } else if lull.probes < LEAST_PROBES || now - lull.since < PATIENCE {
            self.end.probe(true, (), out);
            (self.timed, self.owes_receipt) = (Some((self.end.packet, now)), false);
            self.last_probe = Some(now);
            let probes = lull.probes + 1;
            self.lull = Some(Lull { ends: now + self.wait(now) * (1 << probes), probes, ..lull });
        } else if is_settled && lull.is_answered {
            // A request is slow, or waits. Its reply will come over the connection, unasked.
            self.pause(out);
        } else {
            self.give_up(now, out);
        }
    }

    fn wait(&self, now: Instant) -> Duration {
        let is_calm = self.last_probe.is_none_or(|at| now > at + CALM_AFTER);
        let least = if is_calm { CALM_WAIT } else { LEAST_WAIT };
        (self.round_trip + self.variation * 4).clamp(least, MOST_WAIT)
    }

    fn begin_lull(&mut self, now: Instant) {
        let lull = Lull { since: now, ends: now + self.wait(now), probes: 0, is_answered: false };
        self.lull = self.is_listening.then_some(lull);
    }

    fn send_receipt(&mut self, out: &mut Output) {
        self.end.emit(Content::Receipt, false, (), out);
        self.owes_receipt = false;
    }

    fn give_up(&mut self, now: Instant, out: &mut Output) {
        let recent = self.rest.filter(|(until, _)| now < *until + MOST_REST);
        let length = recent.map_or(LEAST_REST, |(_, last)| MOST_REST.min(last * 2));
        self.rest = Some((now + length, length));
        self.end.back_off();
        self.pause(out);
    }

    /// Moves all that is under way, in both directions, to the connection.
    fn pause(&mut self, out: &mut Output) {
        self.end.retreat(out);
        Carried::Pause(self.end.packet).write(&mut out.stream);
        (self.is_listening, self.lull, self.timed) = (false, None, None);
        self.open_pauses += 1;
    }
}
