//! One connection: making it, signing in on it, and cutting its input into frames.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use tenon_protocol::control::{self, Command};
use tenon_protocol::frame::{HEADER_BYTES, Header, Kind};
use tenon_protocol::limits::REPLY_FRAME_BYTES;
use tenon_protocol::reply::Reply;
use tenon_protocol::{RequestId, Session};
use tokio::io::AsyncReadExt;

use super::endpoint::{Endpoint, Reader, Writer, unavailable};
use super::ledger::stray;
use crate::{Error, ErrorKind, Result};

const READ_BYTES: usize = 64 << 10;

/// The start of the record with which TLS answers what is not TLS.
const TLS_ALERT: [u8; 2] = [0x15, 0x03];

pub(super) struct Socket {
    pub frames: Frames,
    pub writer: Writer,
}

/// The sign-ins that the server refused, and why.
pub(super) type Refusals = HashMap<Session, Error>;

impl Socket {
    /// Connects, sends the sign-ins and waits for all their answers.
    pub async fn open(
        endpoint: &Endpoint,
        sign_ins: &[(Session, Command)],
        timeout: Duration,
    ) -> Result<(Self, Refusals)> {
        let open = async {
            let (reader, writer) = endpoint.connect().await?;
            let mut socket = Self { frames: Frames { reader, buffer: BytesMut::new() }, writer };
            let refusals = socket.sign_in(sign_ins).await;
            if !endpoint.is_tls() && socket.frames.buffer.starts_with(&TLS_ALERT) {
                let message = "the server speaks TLS; start the URL with tenons://";
                return Err(Error::new(ErrorKind::Protocol, message));
            }
            Ok((socket, refusals?))
        };
        let late = |_| Err(unavailable(io::ErrorKind::TimedOut.into()));
        tokio::time::timeout(timeout, open).await.unwrap_or_else(late).map_err(|cause: Error| {
            Error::new(cause.kind(), format!("cannot connect to {}: {cause}", endpoint.address))
        })
    }

    async fn sign_in(&mut self, sign_ins: &[(Session, Command)]) -> Result<Refusals> {
        let mut out = Vec::new();
        let mut unanswered = HashMap::new();
        for (session, command) in sign_ins.iter().cloned() {
            let id = RequestId(session.0.into());
            control::Request { id, session, command }.encode_frame(&mut out);
            unanswered.insert(id, session);
        }
        let write = async { self.writer.send(&out).await.map_err(unavailable) };
        let read = async {
            let mut refusals = Refusals::new();
            while !unanswered.is_empty() {
                let mut rest = &self.frames.next().await?[..];
                while !rest.is_empty() {
                    let reply = Reply::decode(&mut rest)?;
                    let session = unanswered.remove(&reply.id).ok_or_else(|| stray(&reply))?;
                    match reply.result() {
                        Ok(_) => {}
                        Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
                        Err(error) => drop(refusals.insert(session, error)),
                    }
                }
            }
            Ok(refusals)
        };
        Ok(tokio::try_join!(write, read)?.1)
    }
}

pub(super) struct Frames {
    reader: Reader,
    buffer: BytesMut,
}

impl Frames {
    /// Reads the body of the next frame of replies.
    pub async fn next(&mut self) -> Result<Bytes> {
        loop {
            let header = Header::decode(&self.buffer, REPLY_FRAME_BYTES)?;
            if header.is_some_and(|header| header.kind != Kind::Replies) {
                return Err(Error::new(ErrorKind::Protocol, "the peer is not a Tenon server"));
            }
            let frame_bytes = header.map_or(HEADER_BYTES, |header| header.frame_bytes());
            if self.buffer.len() >= frame_bytes {
                let mut frame = self.buffer.split_to(frame_bytes).freeze();
                frame.advance(HEADER_BYTES);
                if frame_bytes > 16 * READ_BYTES {
                    // Lets a large allocation go with its frame.
                    self.buffer = BytesMut::from(&self.buffer[..]);
                }
                return Ok(frame);
            }
            let missing = frame_bytes - self.buffer.len();
            if self.buffer.capacity() - self.buffer.len() < missing.max(READ_BYTES / 4) {
                self.buffer.reserve(missing.max(READ_BYTES));
            }
            match self.reader.read_buf(&mut self.buffer).await {
                Ok(1..) => {}
                // Frames have lengths, so TLS's own farewell adds nothing.
                Err(cause) if cause.kind() != io::ErrorKind::UnexpectedEof => {
                    return Err(unavailable(cause));
                }
                _ => return Err(Error::new(ErrorKind::Unavailable, "the server hung up")),
            }
        }
    }
}
