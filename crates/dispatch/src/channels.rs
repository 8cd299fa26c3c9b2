//! The open datagram channels, in which any worker finds the connection that a datagram is for.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_utils::sync::ShardedLock;
use parking_lot::{Mutex, MutexGuard};
use slab::Slab;
use tenon_protocol::datagram::{Offer, Rejected, ServerEnd, Target, Verifier};
use tenon_protocol::{Error, ErrorKind, RequestId, control, reply};

use crate::connection::Connection;
use crate::inbound::Inbound;
use crate::pool::Crew;
use crate::{Account, Service};

/// TCP's header is at least this much longer than UDP's.
const SPARED_BYTES: usize = 12;

const LOCK_PATIENCE: Duration = Duration::from_micros(50);

const UNPOISONED: &str = "a worker's panic aborts";

pub struct Channels<S: Service> {
    /// A number is used again, but never a key.
    open: ShardedLock<Slab<Arc<Channel<S>>>>,
}

pub struct Channel<S: Service> {
    pub connection: Arc<Connection<S>>,
    pub account: Arc<S::Account>,
    pub peer: Arc<Mutex<S::Peer>>,
    verifier: Verifier,
}

/// Takes a channel's locks for one datagram. Anyone can send that to any worker, while the channel's
/// tenant keeps another busy with the connection.
pub struct Knock<'a> {
    verifier: &'a Verifier,
    datagram: &'a [u8],
    /// Whether the tenant may have more of this worker's time.
    pub is_welcome: bool,
}

impl Knock<'_> {
    /// Gives nothing if the datagram is to count as lost. It waits only for one that its tenant pays for.
    pub fn lock<'m, T>(&self, lock: &'m Mutex<T>) -> Result<Option<MutexGuard<'m, T>>, Rejected> {
        match lock.try_lock() {
            None if !self.verifier.accepts(self.datagram) => Err(Rejected),
            None if self.is_welcome => Ok(lock.try_lock_for(LOCK_PATIENCE)),
            guard => Ok(guard),
        }
    }
}

impl<S: Service> Channel<S> {
    pub fn knock<'a>(&'a self, datagram: &'a [u8], is_welcome: bool) -> Knock<'a> {
        Knock { verifier: &self.verifier, datagram, is_welcome }
    }
}

/// Keeps a channel open.
pub struct Registration<S: Service>(Arc<Channels<S>>, usize);

impl<S: Service> Channels<S> {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { open: ShardedLock::default() })
    }

    /// The channel that a datagram claims to be of.
    pub fn find(&self, datagram: &[u8]) -> Option<Arc<Channel<S>>> {
        let number = Target::of(datagram)?.channel as usize;
        self.open.read().expect(UNPOISONED).get(number).cloned()
    }
}

impl<S: Service> Drop for Registration<S> {
    fn drop(&mut self) {
        let _channel = self.0.open.write().expect(UNPOISONED).remove(self.1);
    }
}

impl<S: Service> Inbound<S> {
    /// Answers the request `id` for a channel, whose datagrams are to go to the worker `home`.
    pub fn open_channel(&mut self, id: RequestId, crew: &Crew<S>, home: usize) {
        let offer = self.make_offer(crew, home);
        self.connection.answer(|out| match &offer {
            Ok(offer) => control::encode_answer(out, id, offer),
            Err(error) => reply::encode_error(out, id, error),
        });
    }

    fn make_offer(&mut self, crew: &Crew<S>, home: usize) -> Result<Offer, Error> {
        if self.account.id() == crew.service.stranger().id() {
            return Err(Error::new(ErrorKind::Unauthorized, "sign in before opening a channel"));
        }
        let port = crew.settings.port.as_ref().ok_or_else(|| {
            let message =
                "the server takes no datagrams; start it with --udp, or the URL with tenon://";
            Error::new(ErrorKind::Invalid, message)
        })?;
        if self.channel.is_some() {
            return Err(already_open());
        }
        let (socket, mut address) = (&self.connection.socket, port.address(home));
        // The client may know this host by another address, from outside a NAT.
        if socket.addresses().is_some_and(|[_, own]| own.ip().to_canonical() == address.ip()) {
            address.set_ip(Ipv4Addr::UNSPECIFIED.into());
        }
        // What TCP has learnt of the path keeps datagrams whole in a tunnel too.
        let path_bytes = socket.segment_bytes().map_or(usize::MAX, |bytes| bytes + SPARED_BYTES);

        let mut open = crew.channels.open.write().expect(UNPOISONED);
        let target = Target { worker: home as u16, channel: open.vacant_key() as u32 };
        let (end, offer) = ServerEnd::open(target, address, port.most_bytes().min(path_bytes));
        let (connection, account) = (self.connection.clone(), self.account.clone());
        let (peer, verifier) = (self.peer.clone(), Verifier::new(&offer));
        let number = open.insert(Arc::new(Channel { connection, account, peer, verifier }));
        drop(open);
        self.channel = Some(Registration(crew.channels.clone(), number));
        self.connection.set_channel(end);
        Ok(offer)
    }
}

pub fn already_open() -> Error {
    Error::new(ErrorKind::AlreadyExists, "the connection has a datagram channel already")
}
