//! The reading side of a connection: hands its frames, or its bytes, to the service.

use std::io::{ErrorKind, Read};
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tenon_protocol::datagram::ServerEnd;
use tenon_protocol::frame::Kind;
use tenon_protocol::{Error, RequestId};

use crate::channels::Registration;
use crate::connection::{Connection, STEP_BYTES};
use crate::frames::Frames;
use crate::linger::Linger;
use crate::patience::Patience;
use crate::socket::Socket;
use crate::{Account, Buffer, Intake, Service, Task, Wire};

/// The most that is read of one large frame before other connections get their turn.
const BODY_STEP_BYTES: usize = 1 << 20;

pub struct Inbound<S: Service> {
    pub connection: Arc<Connection<S>>,
    pub account: Arc<S::Account>,
    /// A worker that takes one of the connection's datagrams locks it too.
    pub peer: Arc<Mutex<S::Peer>>,
    /// The request for a datagram channel that is yet to be answered, and then the channel.
    pub opener: Option<RequestId>,
    pub channel: Option<Registration<S>>,
    pub patience: Patience,
    pub linger: Linger,
    /// Whether the socket may have bytes, or its end, to read.
    pub is_readable: bool,
    /// Whether the client has shut its side, so that a short read does not mean all is read.
    pub is_ending: bool,
    /// Whether it is in one of its worker's lists of connections to attend to.
    pub is_listed: bool,
    /// Whether it has just been given its account, and should move to that one's home worker.
    pub is_moving: bool,
    frames: Frames,
    /// The memory that the request which is still coming needs, as far as that is known.
    awaited_bytes: usize,
    /// What the account has been charged for that in advance, so that it can be finished.
    reserved_bytes: usize,
    is_overdrawing: bool,
}

impl<S: Service> Inbound<S> {
    pub fn new(socket: Socket, wire: Wire, account: &Arc<S::Account>) -> Self {
        Self {
            connection: Connection::new(socket, wire, account.clone()),
            account: account.clone(),
            peer: Arc::default(),
            opener: None,
            channel: None,
            patience: Patience::default(),
            linger: Linger::default(),
            is_readable: true,
            is_ending: false,
            is_listed: false,
            is_moving: false,
            frames: Frames::default(),
            awaited_bytes: 0,
            reserved_bytes: 0,
            is_overdrawing: false,
        }
    }

    /// Whether a large frame is on its way, with room set aside for it.
    pub fn has_reserved(&self) -> bool {
        self.reserved_bytes > 0
    }

    /// Whether that has turned out to need more, which its account does not have.
    pub fn has_outgrown(&self) -> bool {
        self.has_reserved() && self.awaited_bytes > self.reserved_bytes
    }

    /// Sets room aside if a large frame has begun. Returns false if its account has none.
    pub fn try_reserve(&mut self) -> bool {
        if self.awaited_bytes >= STEP_BYTES && self.awaited_bytes > self.reserved_bytes {
            let bytes = self.awaited_bytes - self.reserved_bytes;
            if !self.account.has_room(Buffer::Requests, bytes) {
                if !(self.has_reserved() && self.account.try_overdraw(bytes, self.is_overdrawing)) {
                    return false;
                }
                self.is_overdrawing = true;
            }
            self.set_reserved(self.awaited_bytes);
        }
        true
    }

    /// Reads once, through the worker's `scratch`, and adds a task for each whole frame that needs one.
    pub fn receive(&mut self, service: &S, scratch: &mut [u8], tasks: &mut Vec<Task<S>>) {
        let missing = self.frames.awaited_bytes().saturating_sub(self.frames.partial.len());
        let mut socket = &self.connection.socket;
        // TLS may find nothing in what it reads for as long as the peer likes, so it reads once.
        let (read, wanted, in_scratch) = if missing >= scratch.len() && socket.is_plain() {
            // The buffer grows with what has come, not with what the header claims.
            let wanted = missing.min(BODY_STEP_BYTES);
            (socket.take(wanted as u64).read_to_end(&mut self.frames.partial), wanted, false)
        } else {
            (socket.read(scratch), scratch.len(), true)
        };
        self.patience.note_bytes();
        match read {
            Ok(0) => {
                self.is_readable = false;
                self.connection.drain(None);
            }
            Ok(count) => {
                self.is_readable =
                    count == wanted || self.is_ending || !in_scratch || !socket.is_plain();
                let (bytes, mut answers) =
                    (if in_scratch { &scratch[..count] } else { &[] }, Vec::new());
                let outcome = self.cut(service, bytes, tasks, &mut answers);
                self.connection.conclude(answers, outcome);
            }
            Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => self.is_readable = false,
            Err(_) => self.connection.close(),
        }
    }

    fn cut(
        &mut self,
        service: &S,
        mut bytes: &[u8],
        tasks: &mut Vec<Task<S>>,
        answers: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let connection = &self.connection;
        let (mut intake, mut peer) = (Intake::new(connection, tasks, answers), self.peer.lock());
        let outcome = match connection.wire {
            Wire::Stream => service.receive_bytes(&mut peer, bytes, &mut intake),
            Wire::Frames => loop {
                let frame = match self.frames.next(&mut bytes, service.frame_limit_bytes(&peer)) {
                    Ok(Some(frame)) => frame,
                    other => break other.map(|_| self.frames.awaited_bytes()),
                };
                intake.frame_bytes = frame.0.frame_bytes();
                let taken = match frame.0.kind {
                    Kind::Channel => connection.receive_carried(&frame.1).and_then(|message| {
                        message.map_or(Ok(()), |it| intake.take_message((service, &mut peer), it))
                    }),
                    _ => service.receive(&mut peer, frame, &mut intake),
                };
                if let Err(error) = taken {
                    break Err(error);
                }
            },
        };
        drop(peer);
        if self.channel.is_some() {
            connection.tend_channel(ServerEnd::confirm_pauses);
        }
        self.opener = intake.opener;
        let (account, has_ended) = (intake.account, intake.frame_bytes != 0);
        self.awaited_bytes = *outcome.as_ref().unwrap_or(&0);
        let keeps_room = self.awaited_bytes >= STEP_BYTES && !has_ended && account.is_none();
        self.set_reserved(if keeps_room { self.reserved_bytes.min(self.awaited_bytes) } else { 0 });
        if let Some(account) = account {
            self.connection.set_account(account.clone());
            (self.account, self.is_moving) = (account, true);
        }
        outcome.map(drop)
    }

    /// Reads no more, since the server stops.
    pub fn stop(&self, by: Instant) {
        // A datagram that another worker has accepted has its claim by then, so the farewell waits for it.
        let _peer = self.peer.lock();
        self.connection.stop(by);
    }

    fn set_reserved(&mut self, bytes: usize) {
        let before = mem::replace(&mut self.reserved_bytes, bytes);
        // What a request needs may fall a little before its end.
        if bytes <= before / 2 && mem::take(&mut self.is_overdrawing) {
            self.account.end_overdraft();
        }
        if bytes != before {
            self.account.add_buffered(Buffer::Requests, bytes as i64 - before as i64);
        }
    }
}

impl<S: Service> Drop for Inbound<S> {
    fn drop(&mut self) {
        self.set_reserved(0);
        self.connection.close();
    }
}
