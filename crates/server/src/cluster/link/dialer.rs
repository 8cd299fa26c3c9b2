//! Asks other nodes, over links that are kept for the next time.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};
use tenon_cluster::{Message, Priority};

use super::sockets::Sockets;
use super::stream::{Stream, time_left};
use super::{ANSWER, Terms};
use crate::cluster::Topic;

/// Each idle link holds a thread of the other node's. The one that was used longest ago goes first.
const MOST_IDLE: usize = 64;
const LONGEST_IDLE: Duration = Duration::from_secs(60);

/// However long an answer may take, a link takes no longer than this to open.
const OPENING_TIME: Duration = Duration::from_secs(3);
const LONGEST_CALL: Duration = Duration::from_secs(24 * 60 * 60);

pub struct Dialer {
    terms: Terms,
    sockets: Sockets,
    idle: Mutex<Vec<Idle>>,
}

struct Idle {
    address: String,
    priority: Priority,
    stream: Stream,
    since: Instant,
}

impl Dialer {
    pub fn new(terms: Terms) -> Self {
        Self { terms, sockets: Sockets::default(), idle: Mutex::default() }
    }

    /// Sends `message` once. The error is [`ErrorKind::NotConnected`] only if nobody has acted on it.
    pub fn call(
        &self,
        (address, priority): (&str, Priority),
        topic: Topic,
        message: &Message,
        timeout: Duration,
    ) -> io::Result<Message> {
        let deadline = Instant::now() + timeout.min(LONGEST_CALL);
        let send = |mut stream: Stream| {
            stream.set_deadline(Some(deadline));
            stream.send(topic as u8, message).map(|()| stream)
        };
        let kept = self.take_idle(address, priority).and_then(|stream| send(stream).ok());
        let sent = kept.map_or_else(|| self.open(address, priority, deadline).and_then(send), Ok);
        let mut stream = sent.map_err(|cause| {
            io::Error::new(ErrorKind::NotConnected, format!("cannot reach {address}: {cause}"))
        })?;
        let (kind, answer) = stream.receive().map_err(|cause| {
            // The others have most likely died with it.
            self.idle.lock().retain(|it| it.address != address);
            match cause.kind() {
                ErrorKind::NotConnected => io::Error::new(ErrorKind::ConnectionAborted, cause),
                _ => cause,
            }
        })?;
        self.keep(Idle { address: address.to_owned(), priority, stream, since: Instant::now() });
        match kind {
            ANSWER => Ok(answer),
            _ => Err(io::Error::new(ErrorKind::NotConnected, "it is starting or stopping")),
        }
    }

    /// Fails the calls that are under way, and all later ones.
    pub fn close(&self) {
        self.sockets.close();
        self.idle.lock().clear();
    }

    fn take_idle(&self, address: &str, priority: Priority) -> Option<Stream> {
        let take = || {
            let mut idle = self.idle.lock();
            let at =
                idle.iter().rposition(|it| it.priority == priority && it.address == address)?;
            Some(idle.remove(at).stream)
        };
        std::iter::from_fn(take).find(Stream::is_sound)
    }

    fn keep(&self, link: Idle) {
        let mut idle = self.idle.lock();
        let old = idle.partition_point(|it| it.since + LONGEST_IDLE < link.since);
        let surplus = usize::from(idle.len() >= MOST_IDLE);
        idle.drain(..old.max(surplus));
        idle.push(link);
    }

    fn open(&self, address: &str, priority: Priority, deadline: Instant) -> io::Result<Stream> {
        let deadline = deadline.min(Instant::now() + OPENING_TIME);
        let open = |address: SocketAddr| {
            let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
            let socket = self.sockets.add(socket)?;
            socket.connect_timeout(&address.into(), time_left(deadline)?)?;
            self.terms.greet(socket, priority, deadline)
        };
        let mut outcome = Err(io::Error::other("the name has no address"));
        for address in address.to_socket_addrs()? {
            outcome = outcome.or_else(|_| open(address));
        }
        outcome
    }
}
