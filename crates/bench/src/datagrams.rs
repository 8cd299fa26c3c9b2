//! A connection's datagram channel, which is polled as the connection is.

use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tenon_protocol::datagram::{ClientEnd, MOST_BYTES, Offer, Output};
use tenon_protocol::frame::{self, Kind};

use crate::socket::Wire;

/// While the connection is quiet, it is read only once in so many turns, since that delays datagrams.
const TURNS_PER_READ: u8 = 16;

/// The most datagrams that are read in one turn.
const BURST: usize = 64;

pub struct Datagrams {
    socket: UdpSocket,
    end: ClientEnd,
    out: Output,
    input: [u8; MOST_BYTES],
    /// Whole frames that have come either way.
    replies: Vec<u8>,
    turns_to_read: u8,
}

impl Datagrams {
    pub fn open(offer: &Offer, server: SocketAddr, round_trip: Duration) -> Result<Self> {
        let (own, address) = offer.addresses(server);
        let socket = UdpSocket::bind(own).context("cannot open a UDP socket")?;
        socket.connect(address).with_context(|| format!("cannot send datagrams to {address}"))?;
        socket.set_nonblocking(true)?;
        Ok(Self {
            socket,
            end: ClientEnd::new(offer, round_trip),
            out: Output::default(),
            input: [0; MOST_BYTES],
            replies: Vec::new(),
            turns_to_read: 0,
        })
    }

    /// Takes all of `frames`, and says whether anything has left.
    pub fn send(&mut self, frames: &mut Vec<u8>, wire: &mut Wire) -> Result<bool> {
        if !frames.is_empty() {
            self.end.send(frames, Instant::now(), &mut self.out);
        }
        let has_sent = !self.out.burst.is_empty();
        self.out.send_burst(|datagram| self.socket.send(datagram));
        Ok(wire.send(&mut self.out.stream)? | has_sent)
    }

    /// Like [`Wire::receive`], for what has come either way. Call it only while replies are owed.
    pub fn receive(
        &mut self,
        wire: &mut Wire,
        take: impl FnOnce(&mut &[u8]) -> Result<()>,
    ) -> Result<bool> {
        self.gather(wire)?;
        if self.replies.is_empty() {
            return Ok(false);
        }
        let mut rest = &self.replies[..];
        take(&mut rest)?;
        self.replies.drain(..self.replies.len() - rest.len());
        Ok(true)
    }

    fn gather(&mut self, wire: &mut Wire) -> Result<()> {
        let now = Instant::now();
        for _ in 0..BURST {
            // Any error but that there is none says that an earlier datagram was lost.
            let Ok(count) = self.socket.recv(&mut self.input) else { break };
            if let Ok(Some(frame)) = self.end.receive(&self.input[..count], now, &mut self.out) {
                self.replies.extend_from_slice(frame);
            }
            // A short one is mostly the last of its round, so looking for another would only delay it.
            if count < MOST_BYTES / 2 {
                break;
            }
        }
        self.turns_to_read = self.turns_to_read.saturating_sub(1);
        if self.turns_to_read == 0 {
            let has_read = wire.receive(|input| {
                while let (before, Some((header, body))) = (*input, frame::split(input)) {
                    self.replies.extend_from_slice(match header.kind {
                        Kind::Channel => self.end.receive_carried(body)?.unwrap_or_default(),
                        _ => &before[..header.frame_bytes()],
                    });
                }
                Ok(())
            })?;
            self.turns_to_read = if has_read { 0 } else { TURNS_PER_READ };
        }
        self.end.wake(now, true, &mut self.out);
        Ok(())
    }
}
