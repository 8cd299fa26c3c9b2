//! The host's thread: admits whoever proves the secret, and has new chunks registered.

use std::collections::VecDeque;
use std::fs::File;
use std::io::ErrorKind;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;

use super::connection::Connection;
use super::domain::Domain;
use super::endpoint::{Endpoint, Event, Kind};
use super::registrar::Registrar;
use crate::error::{Error, cannot};
use crate::host::{Serve, wait};
use crate::ticket::{Place, Secret};

/// How often the regions are searched for chunks that have been written.
const PERIOD: Duration = Duration::from_millis(100);
/// A peer whose machine dies leaves its connections behind, so one more than this ends the oldest.
const MAX_CONNECTIONS: usize = 4096;
/// The most events that are handled between two searches.
const EVENTS_AT_ONCE: usize = 64;

struct Listener {
    connections: VecDeque<Connection>,
    registrar: Registrar,
    domain: Arc<Domain>,
    endpoint: Arc<Endpoint>,
    secret: Secret,
    /// Whether the last attempt to register failed, which has been logged.
    is_stuck: bool,
}

pub(crate) fn listen(
    address: IpAddr,
    regions: Vec<File>,
    secret: Secret,
) -> Result<(Place, Serve), Error> {
    let failed = |cause: std::io::Error| match Errno::from_io_error(&cause) {
        Some(Errno::NODEV | Errno::NOENT | Errno::NOSYS) => Error::NoDevice(address),
        _ if cause.kind() == ErrorKind::AddrNotAvailable => Error::NoDevice(address),
        _ => Error::System("listen for RDMA connections", cause),
    };
    let endpoint = Arc::new(Endpoint::new().map_err(failed)?);
    let port = endpoint.listen((address, 0).into()).map_err(failed)?;
    endpoint.device().ok_or(Error::NoDevice(address))?;
    let domain = Domain::of(&endpoint)?;
    let (registrar, connections) = (Registrar::new(&domain, regions)?, VecDeque::new());
    let listener = Listener { connections, registrar, domain, endpoint, secret, is_stuck: false };
    Ok((Place::Verbs((address, port).into()), Box::new(|stop| listener.serve(stop))))
}

impl Listener {
    fn serve(mut self, stop: BorrowedFd) {
        let (events, mut rest) = (Arc::clone(&self.endpoint.channel), PERIOD);
        while !wait([stop, events.as_fd()], rest)[0] {
            for Event { about, kind } in (0..EVENTS_AT_ONCE).map_while(|_| events.next()) {
                match kind {
                    Kind::Called(caller, request) => self.answer(caller, &request),
                    Kind::Resolved | Kind::Established(_) => {}
                    Kind::Refused | Kind::Ended if about == self.endpoint.id() => {
                        tracing::error!(
                            "the RDMA device or its address has gone; no peer can read this node's \
                             memory until it restarts"
                        );
                        return;
                    }
                    Kind::Refused | Kind::Ended => {
                        self.connections.retain(|connection| connection.endpoint.id() != about);
                    }
                }
            }
            rest = if self.register_one() { Duration::ZERO } else { PERIOD };
        }
    }

    fn register_one(&mut self) -> bool {
        let outcome = self.registrar.register_one();
        if let (Err(error), false) = (&outcome, self.is_stuck) {
            tracing::warn!("peers cannot read this node's newest memory: {error}");
        }
        self.is_stuck = outcome.is_err();
        outcome.unwrap_or(false)
    }

    fn answer(&mut self, caller: Endpoint, request: &[u8]) {
        let Some(proof) = self.secret.admit(request) else { return caller.refuse() };
        let answer = [proof.as_ref(), &self.registrar.describe()].concat();
        let accepted = Connection::new(Arc::new(caller), &self.domain, 1).and_then(|connection| {
            connection.endpoint.accept(&answer).map_err(cannot("accept an RDMA connection"))?;
            Ok(connection)
        });
        match accepted {
            Ok(connection) => self.connections.push_back(connection),
            Err(error) => tracing::warn!("a peer could not attach: {error}"),
        }
        if self.connections.len() > MAX_CONNECTIONS {
            self.connections.pop_front();
        }
    }
}
