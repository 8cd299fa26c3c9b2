//! Gathers the replies of one task after another, so that those of a connection leave in one write.

use std::sync::Arc;

use tenon_protocol::frame::{self, Kind, Open, View};

use crate::service::SLICE_REPLY_BYTES;
use crate::{Claim, Service};

pub struct Replies<S: Service> {
    buffer: Vec<u8>,
    open: Option<Open>,
    /// The claims of the tasks that have ended: their connection must not close before the send.
    ended: Vec<Claim<S>>,
    connection: Option<Arc<crate::connection::Connection<S>>>,
}

impl<S: Service> Replies<S> {
    pub fn new() -> Self {
        Self { buffer: Vec::new(), open: None, ended: Vec::new(), connection: None }
    }

    /// Sends what is gathered, unless there is room to add replies for `claim`.
    pub fn make_way_for(&mut self, claim: &Claim<S>) {
        let is_same = self.connection.as_ref().is_some_and(|it| Arc::ptr_eq(it, &claim.connection));
        if !is_same || self.buffer.len() >= SLICE_REPLY_BYTES / 8 {
            self.send();
        }
    }

    /// Where to append replies for `claim`, after [`make_way_for`](Self::make_way_for) it.
    pub fn buffer_for(&mut self, claim: &Claim<S>) -> &mut Vec<u8> {
        if self.open.is_none() {
            self.connection = Some(claim.connection.clone());
            self.open = Some(frame::begin(&mut self.buffer, Kind::Replies, View::SINGLE));
        }
        &mut self.buffer
    }

    pub fn end(&mut self, claim: Claim<S>) {
        self.ended.push(claim);
    }

    pub fn send(&mut self) {
        if let (Some(open), Some(connection)) = (self.open.take(), self.connection.take())
            && open.body_bytes(&self.buffer) > 0
        {
            open.finish(&mut self.buffer);
            connection.send(&mut self.buffer);
        }
        self.buffer.clear();
        self.buffer.shrink_to(16 * SLICE_REPLY_BYTES);
        self.ended.clear();
    }
}
