//! The reading side of a connection: cuts its bytes into frames for the service.

use std::io::{ErrorKind, Read};
use std::mem;
use std::sync::Arc;

use tenon_protocol::Error;
use tenon_protocol::frame::{HEADER_BYTES, Header};

use crate::connection::{Connection, STEP_BYTES};
use crate::patience::Patience;
use crate::socket::Socket;
use crate::{Account, Buffer, Intake, Service, Task};

/// The most that is read of one large frame before other connections get their turn.
const BODY_STEP_BYTES: usize = 1 << 20;

pub struct Inbound<S: Service> {
    pub connection: Arc<Connection<S>>,
    pub account: Arc<S::Account>,
    pub peer: S::Peer,
    pub patience: Patience,
    /// Whether the socket may have bytes, or its end, to read.
    pub is_readable: bool,
    /// Whether the client has shut its side, so that a short read does not mean all is read.
    pub is_ending: bool,
    /// Whether it is in one of its worker's lists of connections to attend to.
    pub is_listed: bool,
    /// Whether it has just been given its account, and should move to that one's home worker.
    pub is_moving: bool,
    /// The header of a frame whose body is still coming.
    header: Option<Header>,
    /// What has come of that body or, with no header, of the next header.
    partial: Vec<u8>,
    /// What the account has been charged for that body in advance, so that it can be finished.
    reserved_bytes: usize,
}

impl<S: Service> Inbound<S> {
    pub fn new(socket: Socket, account: &Arc<S::Account>) -> Self {
        Self {
            connection: Connection::new(socket, account.clone()),
            account: account.clone(),
            peer: S::Peer::default(),
            patience: Patience::default(),
            is_readable: true,
            is_ending: false,
            is_listed: false,
            is_moving: false,
            header: None,
            partial: Vec::new(),
            reserved_bytes: 0,
        }
    }

    /// Whether a large frame is on its way, with room set aside for it.
    pub fn has_reserved(&self) -> bool {
        self.reserved_bytes > 0
    }

    /// Sets room aside if a large frame has begun. Returns false if its account has none.
    pub fn try_reserve(&mut self) -> bool {
        let bytes = self.header.map_or(0, |header| header.body_bytes);
        if bytes >= STEP_BYTES && !self.has_reserved() {
            if !self.account.has_room(Buffer::Requests, bytes) {
                return false;
            }
            self.account.add_buffered(Buffer::Requests, bytes as i64);
            self.reserved_bytes = bytes;
        }
        true
    }

    /// Reads once, through the worker's `scratch`, and adds a task for each whole frame that needs one.
    pub fn receive(&mut self, service: &S, scratch: &mut [u8], tasks: &mut Vec<Task<S>>) {
        let missing = self.header.map_or(0, |header| header.body_bytes - self.partial.len());
        let mut socket = &self.connection.socket;
        // TLS may find nothing in what it reads for as long as the peer likes, so it reads once.
        let (read, wanted, in_scratch) = if missing >= scratch.len() && socket.is_plain() {
            // The buffer grows with what has come, not with what the header claims.
            let wanted = missing.min(BODY_STEP_BYTES);
            (socket.take(wanted as u64).read_to_end(&mut self.partial), wanted, false)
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
                if !answers.is_empty() {
                    self.connection.answer(|out| out.append(&mut answers));
                }
                outcome.unwrap_or_else(|error| self.connection.drain(Some(&error)));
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
        loop {
            let wanted = self.header.map_or(HEADER_BYTES, |header| header.body_bytes);
            let (taken, rest) = bytes.split_at(bytes.len().min(wanted - self.partial.len()));
            bytes = rest;
            let Some(header) = self.header else {
                let limit_bytes = service.frame_limit_bytes(&self.peer);
                if self.partial.is_empty() && taken.len() == HEADER_BYTES {
                    self.header = Header::decode(taken, limit_bytes)?;
                    continue;
                }
                self.partial.extend_from_slice(taken);
                self.header = Header::decode(&self.partial, limit_bytes)?;
                match self.header {
                    Some(_) => self.partial.clear(),
                    None => return Ok(()),
                }
                continue;
            };
            self.partial.extend_from_slice(taken);
            if self.partial.len() < wanted {
                return Ok(());
            }
            self.header = None;
            self.end_reservation();
            let (connection, frame_bytes) = (&self.connection, header.frame_bytes());
            let mut intake = Intake { answers, connection, frame_bytes, tasks, account: None };
            service.receive(&mut self.peer, (header, mem::take(&mut self.partial)), &mut intake)?;
            if let Some(account) = intake.account {
                self.connection.set_account(account.clone());
                (self.account, self.is_moving) = (account, true);
            }
        }
    }

    fn end_reservation(&mut self) {
        if self.has_reserved() {
            self.account
                .add_buffered(Buffer::Requests, -(mem::take(&mut self.reserved_bytes) as i64));
        }
    }
}

impl<S: Service> Drop for Inbound<S> {
    fn drop(&mut self) {
        self.end_reservation();
        self.connection.close();
    }
}
