//! One connection: making it, signing in on it, and cutting its input into frames.

use std::io;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};
use tenon_protocol::control::{self, Command};
use tenon_protocol::frame::{HEADER_BYTES, Header, Kind};
use tenon_protocol::limits::REPLY_FRAME_BYTES;
use tenon_protocol::reply::Reply;
use tenon_protocol::{RequestId, Session};
use tokio::io::AsyncReadExt;

use super::datagrams::Datagrams;
use super::endpoint::{Endpoint, Reader, Writer, unavailable};
use super::ledger::stray;
use crate::{Error, ErrorKind, Result};

pub(super) const READ_BYTES: usize = 64 << 10;

/// The start of the record with which TLS answers what is not TLS.
const TLS_ALERT: [u8; 2] = [0x15, 0x03];

pub(super) struct Socket {
    pub frames: Frames,
    pub writer: Writer,
    pub datagrams: Option<Box<Datagrams>>,
}

impl Socket {
    /// Connects, sends sign-ins and what may follow them, and returns the answers in their order.
    pub async fn open(
        endpoint: &Endpoint,
        commands: &[(Session, Command)],
        timeout: Duration,
    ) -> Result<(Self, Vec<Result<Bytes>>)> {
        let open = async {
            let ((reader, writer), server) = endpoint.connect().await?;
            let frames = Frames { reader, buffer: BytesMut::new() };
            let (mut socket, began) = (Self { frames, writer, datagrams: None }, Instant::now());
            let opener = endpoint.is_udp.then_some((Session(0), Command::OpenChannel));
            let all: Vec<_> = commands.iter().cloned().chain(opener).collect();
            let answers = socket.greet(&all).await;
            if !endpoint.is_tls() && socket.frames.buffer.starts_with(&TLS_ALERT) {
                let message = "the server speaks TLS; start the URL with tenons://";
                return Err(Error::new(ErrorKind::Protocol, message));
            }
            let mut answers = answers?;
            match answers.drain(commands.len()..).next() {
                // No sign-in has succeeded, and their answers say why.
                Some(Err(refusal)) if refusal.kind() == ErrorKind::Unauthorized => {}
                Some(answer) => {
                    let offer = control::decode_answer(&answer?)?;
                    // With no route for datagrams, as with a firewall, all goes over the connection.
                    let opened = Datagrams::open(&offer, server, began.elapsed()).await;
                    socket.datagrams = opened.ok().map(Box::new);
                }
                None => {}
            }
            Ok((socket, answers))
        };
        let late = |_| Err(unavailable(io::ErrorKind::TimedOut.into()));
        tokio::time::timeout(timeout, open).await.unwrap_or_else(late).map_err(|cause: Error| {
            let is_stale = cause.kind() == ErrorKind::StaleView;
            let kind = if is_stale { ErrorKind::Unavailable } else { cause.kind() };
            Error::new(kind, format!("cannot connect to {}: {cause}", endpoint.address))
        })
    }

    async fn greet(&mut self, commands: &[(Session, Command)]) -> Result<Vec<Result<Bytes>>> {
        let mut out = Vec::new();
        for ((session, command), id) in commands.iter().cloned().zip((0..).map(RequestId)) {
            control::Request { id, session, command }.encode_frame(&mut out);
        }
        let write = async { self.writer.send(&out).await.map_err(unavailable) };
        let read = async {
            let (mut answers, mut unanswered) = (vec![None; commands.len()], commands.len());
            while unanswered > 0 {
                let (_, frame) = self.frames.next(&[Kind::Replies], || {}).await?;
                let mut rest = &frame[..];
                while !rest.is_empty() {
                    let reply = Reply::decode(&mut rest)?;
                    let index = reply.id.0 as usize;
                    let place = answers.get_mut(index).filter(|place| place.is_none());
                    let answer = reply.result().map(|value| frame.slice_ref(value));
                    if let Err(error) = place.ok_or_else(|| stray(&reply))?.insert(answer)
                        && matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::StaleView)
                        && matches!(commands[index].1, Command::SignIn { .. })
                    {
                        return Err(error.clone());
                    }
                    unanswered -= 1;
                }
            }
            Ok(answers.into_iter().flatten().collect())
        };
        Ok(tokio::try_join!(write, read)?.1)
    }
}

pub(super) struct Frames {
    reader: Reader,
    buffer: BytesMut,
}

impl Frames {
    /// Reads the next frame, which must be of one of `kinds`, and calls `on_bytes` whenever some have come.
    pub async fn next(
        &mut self,
        kinds: &[Kind],
        mut on_bytes: impl FnMut(),
    ) -> Result<(Kind, Bytes)> {
        loop {
            let header = Header::decode(&self.buffer, REPLY_FRAME_BYTES)?;
            if header.is_some_and(|header| !kinds.contains(&header.kind)) {
                return Err(Error::new(ErrorKind::Protocol, "the peer is not a Tenon server"));
            }
            let frame_bytes = header.map_or(HEADER_BYTES, |header| header.frame_bytes());
            if let Some(header) = header.filter(|_| self.buffer.len() >= frame_bytes) {
                let mut frame = self.buffer.split_to(frame_bytes).freeze();
                frame.advance(HEADER_BYTES);
                if frame_bytes > 16 * READ_BYTES {
                    // Lets a large allocation go with its frame.
                    self.buffer = BytesMut::from(&self.buffer[..]);
                }
                return Ok((header.kind, frame));
            }
            let missing = frame_bytes - self.buffer.len();
            if self.buffer.capacity() - self.buffer.len() < missing.max(READ_BYTES / 4) {
                self.buffer.reserve(missing.max(READ_BYTES));
            }
            match self.reader.read_buf(&mut self.buffer).await {
                Ok(1..) => on_bytes(),
                // Frames have lengths, so TLS's own farewell adds nothing.
                Err(cause) if cause.kind() != io::ErrorKind::UnexpectedEof => {
                    return Err(unavailable(cause));
                }
                _ => return Err(Error::new(ErrorKind::Unavailable, "the server hung up")),
            }
        }
    }
}
