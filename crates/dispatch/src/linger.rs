//! How a stopping server parts from a client that may still be sending.
//!
//! A socket that is closed with bytes unread, or that gets more, is reset, and a reset destroys the
//! replies that are on their way. So what comes is thrown away until the client closes or falls quiet.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use crate::Service;
use crate::connection::Duty;
use crate::inbound::Inbound;

/// How long a client that has been sent everything, and does not close, must be quiet.
const QUIET: Duration = Duration::from_millis(250);

/// The most reads in one turn.
const READS: usize = 64;

#[derive(Default)]
pub struct Linger {
    has_client_closed: bool,
    /// When its side was shut or, after that, when bytes last came.
    quiet_since: Option<Instant>,
}

impl<S: Service> Inbound<S> {
    /// Takes the duty of a connection that is read no more, and puts its closing off if need be.
    pub fn linger(&mut self, duty: Duty, scratch: &mut [u8]) -> Duty {
        let (socket, linger) = (&self.connection.socket, &mut self.linger);
        for _ in 0..READS {
            match socket.discard(scratch) {
                Ok(1..) => linger.quiet_since.iter_mut().for_each(|at| *at = Instant::now()),
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                end => {
                    linger.has_client_closed |=
                        !end.is_err_and(|cause| cause.kind() == ErrorKind::WouldBlock);
                    break;
                }
            }
        }
        if duty != Duty::Close || linger.has_client_closed || self.connection.is_broken() {
            return duty;
        }
        let quiet_since = linger.quiet_since.get_or_insert_with(|| {
            socket.shut();
            Instant::now()
        });
        if quiet_since.elapsed() < QUIET { Duty::Pause } else { Duty::Close }
    }
}
