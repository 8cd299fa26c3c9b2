//! A connection that never blocks, with its two buffers.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tenon_client::Tls;
use tenon_protocol::datagram::Offer;

use crate::datagrams::Datagrams;
use crate::stream::Stream;

/// The first size of the input buffer. It doubles when one reply or frame does not fit.
const INPUT_BYTES: usize = 64 << 10;

pub struct Socket {
    wire: Wire,
    /// What is to be sent. Only append to it.
    pub output: Vec<u8>,
    datagrams: Option<Box<Datagrams>>,
}

/// The connection itself.
pub struct Wire {
    stream: Stream,
    sent_bytes: usize,
    input: Vec<u8>,
    received_bytes: usize,
}

impl Wire {
    /// Sends as much of `output` as the kernel takes, and says whether it took any.
    pub fn send(&mut self, output: &mut Vec<u8>) -> Result<bool> {
        if output.is_empty() {
            return Ok(false);
        }
        let Some(sent) = ready(self.stream.write(&output[self.sent_bytes..]))? else {
            return Ok(false);
        };
        self.sent_bytes += sent;
        if self.sent_bytes == output.len() {
            output.clear();
            self.sent_bytes = 0;
        }
        Ok(true)
    }

    /// Reads once. If bytes came, `take` consumes what it can of all that wait, and the rest stay.
    #[inline(always)]
    pub fn receive(&mut self, take: impl FnOnce(&mut &[u8]) -> Result<()>) -> Result<bool> {
        if self.received_bytes == self.input.len() {
            self.input.resize(2 * self.input.len(), 0);
        }
        let Some(read) = ready(self.stream.read(&mut self.input[self.received_bytes..]))? else {
            return Ok(false);
        };
        ensure!(read > 0, "the server closed the connection");
        let end = self.received_bytes + read;
        let mut rest = &self.input[..end];
        take(&mut rest)?;
        self.received_bytes = rest.len();
        if self.received_bytes < end {
            self.input.copy_within(end - self.received_bytes..end, 0);
        }
        Ok(true)
    }
}

impl Socket {
    pub fn connect(address: &str, tls: Option<&Tls>, timeout: Duration) -> Result<Self> {
        let stream = Stream::connect(address, tls, timeout)
            .with_context(|| format!("cannot connect to {address}"))?;
        let wire = Wire { stream, sent_bytes: 0, input: vec![0; INPUT_BYTES], received_bytes: 0 };
        Ok(Self { wire, output: Vec::new(), datagrams: None })
    }

    /// From now on the output must be whole frames, which go as datagrams where they can.
    pub fn use_datagrams(&mut self, offer: &Offer, round_trip: Duration) -> Result<()> {
        let server = self.wire.stream.server()?;
        self.datagrams = Some(Box::new(Datagrams::open(offer, server, round_trip)?));
        Ok(())
    }

    /// Sends what it can of the output, and says whether that was any.
    pub fn send(&mut self) -> Result<bool> {
        match &mut self.datagrams {
            Some(datagrams) => datagrams.send(&mut self.output, &mut self.wire),
            None => self.wire.send(&mut self.output),
        }
    }

    /// Like [`Wire::receive`], but `take` also gets the output.
    #[inline(always)]
    pub fn receive(
        &mut self,
        take: impl FnOnce(&mut &[u8], &mut Vec<u8>) -> Result<()>,
    ) -> Result<bool> {
        let take = |input: &mut &[u8]| take(input, &mut self.output);
        match &mut self.datagrams {
            Some(datagrams) => datagrams.receive(&mut self.wire, take),
            None => self.wire.receive(take),
        }
    }

    /// For setting up: sends the output, and waits until `take` has a result.
    pub fn exchange<T>(
        &mut self,
        timeout: Duration,
        mut take: impl FnMut(&mut &[u8]) -> Result<Option<T>>,
    ) -> Result<T> {
        let (start, mut result) = (Instant::now(), None);
        while start.elapsed() < timeout {
            self.send()?;
            self.receive(|input, _| take(input).map(|taken| result = taken))?;
            match result {
                Some(result) => return Ok(result),
                None => std::thread::sleep(Duration::from_micros(50)),
            }
        }
        bail!("the server stalled: no reply for {timeout:?}")
    }
}

fn ready(moved: io::Result<usize>) -> Result<Option<usize>> {
    match moved {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            Ok(None)
        }
        moved => moved.map(Some).context("the connection to the server was lost"),
    }
}
