//! A connection to one node, and the state that its callers and its task share.
//!
//! Callers encode into one buffer under one lock, and the [`driver`] writes what has gathered. The
//! connection keeps no copy of what it has sent: a caller that may resend encodes it again.

mod channel;
mod datagrams;
mod driver;
mod endpoint;
mod ledger;
mod outbox;
mod sessions;
mod socket;
mod ticket;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use tenon_protocol::control::{self, Command};
use tenon_protocol::frame::View;
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore, SetOnce};
use tokio::task::AbortHandle;

pub(crate) use self::channel::Channel;
use self::driver::Driver;
pub(crate) use self::endpoint::Endpoint;
use self::ledger::Ledger;
pub(crate) use self::ledger::Outcome;
use self::socket::Socket;
pub(crate) use self::ticket::Ticket;
use crate::{Error, ErrorKind, Options, Result, Routes};

/// What all the connections of one client have in common.
pub(crate) struct Site {
    pub options: Options,
    /// Where their tasks run.
    pub runtime: Handle,
    /// Set once any routes have listed nodes. Until then nothing is routed, and no node is watched.
    pub is_cluster: SetOnce<()>,
}

/// How one attempt at a message is made.
#[derive(Clone, Copy)]
pub(crate) struct Envelope {
    pub view: View,
    pub deadline: Instant,
    /// When its first request was first sent, if that is being sent again. A call tells the node.
    pub first_sent: Option<Instant>,
}

impl Envelope {
    #[inline]
    pub fn new(deadline: Instant) -> Self {
        Self { view: View::ANY, deadline, first_sent: None }
    }
}

/// It is made again whenever it is lost, and closes when its last [`Channel`] goes.
pub(crate) struct Connection {
    shared: Arc<Shared>,
    driver: AbortHandle,
}

/// What the callers and the driver share.
struct Shared {
    endpoint: Endpoint,
    site: Arc<Site>,
    state: Mutex<State>,
    /// One permit a byte in flight. Each request takes at least `request_permits`, which bounds
    /// their number with the same count.
    room: Semaphore,
    request_permits: u32,
    all_permits: u32,
    queued: Notify,
    alarm_moved: Notify,
    link_changed: Notify,
}

struct State {
    link: Link,
    ledger: Ledger,
    /// When the driver next looks at the deadlines.
    alarm: Instant,
    /// When a request was first found overdue, if the server has said nothing since.
    overdue_since: Option<Instant>,
    /// How often the driver has found replies owed since the node last said anything.
    quiet_pulses: u32,
    /// The node is silent and has left the cluster, so its replies are not worth waiting for.
    is_given_up: bool,
}

/// Whether messages can be queued, and if not, why.
enum Link {
    /// The first attempt to connect has only just begun.
    Opening,
    Up,
    /// The socket is open, but the node does not even answer a ping.
    Silent,
    Down(Error),
    Closed(Error),
}

impl Link {
    fn is_in_trouble(&self) -> bool {
        matches!(self, Self::Silent | Self::Down(_))
    }
}

impl Connection {
    /// Connects now. In one round trip it signs in and asks for the routes, which may be refused.
    pub async fn first(
        endpoint: Endpoint,
        site: Arc<Site>,
        sign_in: Command,
    ) -> Result<(Channel, Option<Routes>)> {
        let mut ledger = Ledger::default();
        let session = ledger.sessions.open(sign_in.clone())?;
        let commands = [(session, sign_in), (session, Command::ShowRoutes)];
        let (socket, answers) =
            Socket::open(&endpoint, &commands, site.options.connect_timeout).await?;
        answers[0].clone()?;
        ledger.sessions.admit(session);
        let routes = answers[1].as_ref().ok().and_then(|it| control::decode_answer(it).ok());
        Ok((Channel::new(Self::start(endpoint, site, ledger, Some(socket)), session), routes))
    }

    /// Connects in the background, for as long as that takes.
    pub fn further(endpoint: Endpoint, site: Arc<Site>, sign_in: Command) -> Result<Channel> {
        let mut ledger = Ledger::default();
        let session = ledger.sessions.open(sign_in)?;
        Ok(Channel::new(Self::start(endpoint, site, ledger, None), session))
    }

    fn start(
        endpoint: Endpoint,
        site: Arc<Site>,
        ledger: Ledger,
        socket: Option<Socket>,
    ) -> Arc<Self> {
        // A semaphore has fewer than 32 bits on some targets.
        let most_permits = u32::try_from(Semaphore::MAX_PERMITS).unwrap_or(u32::MAX);
        let bytes = site.options.in_flight_bytes.clamp(1, most_permits);
        let requests = site.options.in_flight_requests.clamp(1, bytes);
        let request_permits = bytes / requests;
        let all_permits = request_permits * requests;
        let state = State {
            link: if socket.is_some() { Link::Up } else { Link::Opening },
            ledger,
            alarm: after(Instant::now(), Duration::MAX),
            overdue_since: None,
            quiet_pulses: 0,
            is_given_up: false,
        };
        let shared = Arc::new(Shared {
            endpoint,
            site,
            state: Mutex::new(state),
            room: Semaphore::new(all_permits as usize),
            request_permits,
            all_permits,
            queued: Notify::new(),
            alarm_moved: Notify::new(),
            link_changed: Notify::new(),
        });
        let driver = shared.site.runtime.spawn(Driver(shared.clone()).run(socket)).abort_handle();
        Arc::new(Self { shared, driver })
    }

    /// Adds a session, which signs in before its first request.
    pub fn join(self: &Arc<Self>, sign_in: Command) -> Result<Channel> {
        let session = self.shared.state.lock().ledger.sessions.open(sign_in)?;
        Ok(Channel::new(self.clone(), session))
    }

    pub fn address(&self) -> &str {
        &self.shared.endpoint.address
    }

    pub fn is_up(&self) -> bool {
        matches!(self.shared.state.lock().link, Link::Up)
    }

    /// Whether the node is down or silent.
    pub fn is_in_trouble(&self) -> bool {
        self.shared.state.lock().link.is_in_trouble()
    }

    /// Waits until it is.
    pub async fn trouble(&self) {
        loop {
            let changed = self.shared.link_changed.notified();
            if self.is_in_trouble() {
                return;
            }
            changed.await;
        }
    }

    /// Ends the socket soon, with all that is in flight, if the node is still silent then.
    pub fn give_up(&self) {
        self.shared.state.lock().is_given_up = true;
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

impl Shared {
    fn set_link(&self, mut state: MutexGuard<State>, link: Link) {
        state.link = link;
        drop(state);
        self.link_changed.notify_waiters();
    }

    fn silence(&self) -> Error {
        let message = format!("the node at {} does not answer", self.endpoint.address);
        Error::new(ErrorKind::Unavailable, message)
    }
}

/// Adds a timeout to a time, with a year standing in for anything longer.
#[inline]
pub(crate) fn after(start: Instant, timeout: Duration) -> Instant {
    start + timeout.min(Duration::from_secs(365 * 24 * 60 * 60))
}

pub(crate) fn not_sent(cause: &str) -> Error {
    Error::new(ErrorKind::Unavailable, format!("the request was not sent: {cause}"))
}
