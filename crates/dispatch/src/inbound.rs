//! The reading side of a connection: cuts its bytes into frames for the service.

use std::io::{ErrorKind, Read};
use std::mem;
use std::sync::Arc;

use tenon_protocol::Error;
use tenon_protocol::frame::{HEADER_BYTES, Header};

use crate::connection::Connection;
use crate::{Account, Intake, Next, Service, Task};

/// The most that is read of one large frame before other connections get their turn.
const BODY_STEP_BYTES: usize = 1 << 20;

pub struct Inbound<S: Service> {
    pub connection: Arc<Connection<S>>,
    /// Whether the socket may have bytes, or its end, to read.
    pub is_readable: bool,
    /// Whether the client has shut its side, so that a short read does not mean all is read.
    pub is_ending: bool,
    /// Whether it is in its worker's list of connections to attend to.
    pub is_listed: bool,
    /// The account to whose home worker it should move.
    pub home: Option<Account>,
    peer: S::Peer,
    /// The header of a frame whose body is still coming.
    header: Option<Header>,
    /// What has come of that body or, with no header, of the next header.
    partial: Vec<u8>,
}

impl<S: Service> Inbound<S> {
    pub fn new(connection: Arc<Connection<S>>) -> Self {
        Self {
            connection,
            is_readable: true,
            is_ending: false,
            is_listed: false,
            home: None,
            peer: S::Peer::default(),
            header: None,
            partial: Vec::new(),
        }
    }

    /// Reads once, through the worker's `scratch`, and adds a task for each whole frame that needs one.
    /// Returns whether anything came.
    pub fn receive(&mut self, service: &S, scratch: &mut [u8], tasks: &mut Vec<Task<S>>) -> bool {
        let missing = self.header.map_or(0, |header| header.body_bytes - self.partial.len());
        let mut stream = &self.connection.stream;
        let (read, wanted, in_scratch) = if missing >= scratch.len() {
            // The buffer grows with what has come, not with what the header claims.
            let wanted = missing.min(BODY_STEP_BYTES);
            (stream.take(wanted as u64).read_to_end(&mut self.partial), wanted, false)
        } else {
            (stream.read(scratch), scratch.len(), true)
        };
        match read {
            Ok(0) => {
                self.is_readable = false;
                self.connection.drain(None);
            }
            Ok(count) => {
                self.is_readable = count == wanted || self.is_ending || !in_scratch;
                let bytes = if in_scratch { &scratch[..count] } else { &[] };
                if let Err(error) = self.cut(service, bytes, tasks) {
                    self.connection.drain(Some(&error));
                }
            }
            Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => {
                self.is_readable = false;
                return !in_scratch;
            }
            Err(_) => self.connection.close(),
        }
        true
    }

    fn cut(
        &mut self,
        service: &S,
        mut bytes: &[u8],
        tasks: &mut Vec<Task<S>>,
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
            let claim = self.connection.claim_frame(header.frame_bytes());
            let mut intake = Intake { claim, queued: None, home: &mut self.home };
            service.receive(&mut self.peer, (header, mem::take(&mut self.partial)), &mut intake)?;
            if let Intake { claim, queued: Some((account, work)), .. } = intake {
                tasks.push(Task { claim, account, work, next: Next::Continue });
            }
        }
    }
}
