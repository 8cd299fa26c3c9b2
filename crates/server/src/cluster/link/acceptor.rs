//! Takes the links that other nodes open, and answers on a thread for each.

use std::collections::VecDeque;
use std::io;
use std::net::TcpListener;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};
use socket2::{Domain, Socket, Type};
use tenon_cluster::Message;

use super::sockets::{Sockets, interrupt};
use super::{ANSWER, NOT_SERVED, Terms};
use crate::cluster::Topic;
use crate::cluster::world::{Machine, adopt};

const MOST_LINKS: usize = 1024;

/// Of the connections that have not shown the key, the oldest makes way for one more. So strangers
/// hold few threads, and idle ones keep no node out.
pub(super) const MOST_STRANGERS: usize = 64;
const HANDSHAKE_TIME: Duration = Duration::from_secs(3);

/// How long the other side may take to read an answer.
const ANSWER_TIME: Duration = Duration::from_secs(600);

/// The pause after a failure to accept, which is mostly for lack of descriptors.
const ACCEPT_AGAIN: Duration = Duration::from_millis(100);

/// Gives nothing if the message was not acted on.
type Answerer = dyn Fn(Topic, Message) -> Option<Message> + Send + Sync;

pub struct Acceptor {
    terms: Terms,
    sockets: Sockets,
    strangers: Mutex<VecDeque<Weak<Socket>>>,
}

impl Acceptor {
    pub fn new(terms: Terms) -> Arc<Self> {
        Arc::new(Self { terms, sockets: Sockets::default(), strangers: Mutex::default() })
    }

    /// Serves `listener` on threads of `machine`, until it is [closed](Self::close).
    pub fn start(
        self: &Arc<Self>,
        listener: TcpListener,
        machine: &Arc<Machine>,
        answer: Arc<Answerer>,
    ) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        // The listener may outlast this, so it is not shut down. This is, in its place.
        let (bell, other_end) = Socket::pair(Domain::UNIX, Type::STREAM, None)?;
        let (bell, acceptor, threads) = (self.sockets.add(bell)?, self.clone(), machine.clone());
        machine.run("peer-acceptor", move || {
            let _open = other_end;
            loop {
                let mut both =
                    [PollFd::new(&*bell, PollFlags::IN), PollFd::new(&listener, PollFlags::IN)];
                if poll(&mut both, None).is_ok() && !both[0].revents().is_empty() {
                    return;
                }
                match listener.accept() {
                    Ok((socket, _)) => _ = acceptor.admit(socket.into(), &threads, answer.clone()),
                    Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                    Err(_) => std::thread::sleep(ACCEPT_AGAIN),
                }
            }
        })
    }

    pub fn close(&self) {
        self.sockets.close();
    }

    /// After an error the socket is closed, which the other side takes as a refusal.
    fn admit(
        self: &Arc<Self>,
        socket: Socket,
        machine: &Machine,
        answer: Arc<Answerer>,
    ) -> io::Result<()> {
        if self.sockets.count() > MOST_LINKS {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let (socket, acceptor) = (self.sockets.add(socket)?, self.clone());
        let mut strangers = self.strangers.lock();
        if strangers.len() == MOST_STRANGERS {
            strangers.pop_front().inspect(interrupt);
        }
        strangers.push_back(Arc::downgrade(&socket));
        drop(strangers);
        machine.run("peer", move || _ = acceptor.serve(socket, &*answer))
    }

    fn serve(&self, socket: Arc<Socket>, answer: &Answerer) -> io::Result<()> {
        let (own, peer) = (Arc::downgrade(&socket), socket.peer_addr()?.as_socket());
        let welcomed = self.terms.welcome(socket, Instant::now() + HANDSHAKE_TIME);
        self.strangers.lock().retain(|other| !other.ptr_eq(&own));
        let (mut stream, priority) = welcomed.inspect_err(
            |cause| tracing::debug!(?peer, %cause, "refused a link to the peer port"),
        )?;
        adopt(priority);
        loop {
            stream.set_deadline(None);
            let (kind, message) = stream.receive()?;
            let topic = Topic::ALL.into_iter().find(|topic| *topic as u8 == kind);
            let answer = topic.and_then(|topic| answer(topic, message));
            stream.set_deadline(Some(Instant::now() + ANSWER_TIME));
            match answer {
                Some(answer) => stream.send(ANSWER, &answer)?,
                None => stream.send(NOT_SERVED, &Message::default())?,
            }
        }
    }
}
