//! Gathers the replies of a round of tasks, so that those of a connection leave in one write.

use std::sync::Arc;

use tenon_protocol::frame::{self, Kind, Open, View};

use crate::connection::Connection;
use crate::datagrams::Transmitter;
use crate::service::SLICE_REPLY_BYTES;
use crate::{Claim, Service};

/// Replies are gathered for this many connections at once, and up to this size for each.
const CONNECTIONS: usize = 8;
const GATHERED_BYTES: usize = SLICE_REPLY_BYTES / 8;

/// The memory that a worker's first buffer keeps from one slice to the next.
pub const KEPT_BYTES: usize = 16 * SLICE_REPLY_BYTES;

pub struct Replies<S: Service> {
    gathered: Vec<Gathered<S>>,
    spare: Vec<Vec<u8>>,
    /// If the server has a port, the datagrams of all connections leave together.
    pub transmitter: Option<Transmitter>,
}

struct Gathered<S: Service> {
    connection: Arc<Connection<S>>,
    buffer: Vec<u8>,
    open: Open,
    /// They keep the connection from closing before the send.
    claims: Vec<Claim<S>>,
}

impl<S: Service> Replies<S> {
    pub fn new(transmitter: Option<Transmitter>) -> Self {
        Self { gathered: Vec::new(), spare: Vec::new(), transmitter }
    }

    /// Where to append replies for `claim`. Call [`end`](Self::end) next.
    pub fn buffer_for(&mut self, claim: &Claim<S>) -> &mut Vec<u8> {
        let position = self.position(claim).unwrap_or_else(|| {
            if self.gathered.len() == CONNECTIONS {
                self.send();
            }
            let mut buffer = self.spare.pop().unwrap_or_default();
            let open = frame::begin(&mut buffer, Kind::Replies, View::ANY);
            self.gathered.push(Gathered {
                connection: claim.connection.clone(),
                buffer,
                open,
                claims: Vec::new(),
            });
            self.gathered.len() - 1
        });
        &mut self.gathered[position].buffer
    }

    /// Keeps `claim` until what has been gathered for it is sent, which is now if that is much.
    pub fn end(&mut self, claim: Claim<S>) {
        let Some(position) = self.position(&claim) else { return };
        self.gathered[position].claims.push(claim);
        if self.gathered[position].buffer.len() >= GATHERED_BYTES {
            let gathered = self.gathered.swap_remove(position);
            self.send_one(gathered);
            self.transmitter.iter_mut().for_each(Transmitter::flush);
        }
    }

    pub fn send(&mut self) {
        while let Some(gathered) = self.gathered.pop() {
            self.send_one(gathered);
        }
        self.transmitter.iter_mut().for_each(Transmitter::flush);
    }

    fn position(&self, claim: &Claim<S>) -> Option<usize> {
        self.gathered.iter().position(|it| Arc::ptr_eq(&it.connection, &claim.connection))
    }

    fn send_one(&mut self, Gathered { connection, mut buffer, open, claims }: Gathered<S>) {
        if open.body_bytes(&buffer) > 0 {
            open.finish(&mut buffer);
            match &mut self.transmitter {
                Some(transmitter) => connection.send_either_way(&mut buffer, &mut transmitter.out),
                None => connection.send(&mut buffer),
            }
        }
        buffer.clear();
        buffer.shrink_to(if self.spare.is_empty() { KEPT_BYTES } else { 2 * SLICE_REPLY_BYTES });
        self.spare.push(buffer);
        drop(claims);
    }
}
