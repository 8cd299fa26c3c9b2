//! How long a connection may hold something and do nothing with it.
//!
//! A quiet connection, or one whose client is slow to read, may stay for ever, as long as its
//! account has room for what it holds.

use std::mem;

use tenon_protocol::datagram::ServerEnd;
use tenon_protocol::{Error, ErrorKind};

use crate::inbound::Inbound;
use crate::{Account, Buffer, Service};

/// In seconds: the time to sign in; to go on with a large frame; to go on with that, or to take a
/// reply, when the account is out of room; and to take the last replies when it has been dismissed.
const SIGN_IN: u32 = 10;
const HALF_SENT: u32 = 60;
const IN_THE_WAY: u32 = 5;
const DISMISSED: u32 = 2;

/// Each count is of whole seconds.
#[derive(Default)]
pub struct Patience {
    age: u32,
    has_received: bool,
    not_sending: u32,
    not_reading: u32,
    dismissed_at: Option<u32>,
}

impl Patience {
    pub fn note_bytes(&mut self) {
        self.has_received = true;
    }
}

impl<S: Service> Inbound<S> {
    /// Call it once a second. Returns false if the connection must be closed now.
    pub fn pass_second(&mut self, service: &S) -> bool {
        if self.channel.is_some() {
            self.connection.tend_channel(ServerEnd::pass_second);
        }
        let is_stuck = self.connection.is_stuck(service);
        // While it is readable, it is the server that keeps the frame waiting. But one that has
        // outgrown its room holds that meanwhile.
        let is_waiting = (self.has_reserved() && !self.is_readable) || self.has_outgrown();
        let is_silent = !mem::take(&mut self.patience.has_received) && is_waiting;
        let patience = &mut self.patience;
        patience.age = patience.age.saturating_add(1);
        patience.not_sending = if is_silent { patience.not_sending + 1 } else { 0 };
        patience.not_reading = if is_stuck { patience.not_reading.saturating_add(1) } else { 0 };

        let Patience { age, not_sending, not_reading, dismissed_at, .. } = *patience;
        let is_in_the_way =
            |seconds, buffer| seconds >= IN_THE_WAY && !self.account.has_room(buffer, 0);
        if age > SIGN_IN && self.account.id() == service.stranger().id() {
            let message = format!("the connection did not sign in within {SIGN_IN} s");
            self.dismiss(&Error::new(ErrorKind::Unauthorized, message));
        } else if not_sending >= HALF_SENT
            || (!self.is_readable && is_in_the_way(not_sending, Buffer::Requests))
        {
            let message = format!("a request stopped halfway for {not_sending} s");
            self.dismiss(&Error::new(ErrorKind::Unavailable, message));
        } else if is_in_the_way(not_reading, Buffer::Replies)
            || is_in_the_way(not_reading, Buffer::Requests)
            || (not_reading >= HALF_SENT && self.connection.has_read_far_ahead())
        {
            return false;
        }
        dismissed_at.is_none_or(|at| age < at + DISMISSED)
    }

    /// Reads no more, and closes the connection when its replies are sent, or soon in any case.
    pub fn dismiss(&mut self, reason: &Error) {
        if self.patience.dismissed_at.is_none() {
            self.patience.dismissed_at = Some(self.patience.age);
            self.connection.drain(Some(reason));
        }
    }
}
