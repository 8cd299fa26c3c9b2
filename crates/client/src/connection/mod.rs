//! A connection as its callers see it: wait for room, queue a message, wait for the outcome.
//!
//! Callers encode into one buffer under one lock, and the [`driver`] writes what has gathered. The
//! connection keeps no copy of what it has sent: a caller that may resend encodes it again.

mod driver;
mod endpoint;
mod ledger;
mod outbox;
mod sessions;
mod socket;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use tenon_protocol::control::Command;
use tenon_protocol::{RequestId, Session};
use tokio::sync::{Notify, Semaphore, SemaphorePermit};
use tokio::task::AbortHandle;
use tokio::time::timeout_at;

use self::driver::Driver;
use self::endpoint::Endpoint;
use self::ledger::{CANCEL_INTERVAL, Ledger, Outcome};
use self::socket::Socket;
use crate::message::Message;
use crate::{Error, ErrorKind, Options, Result, Url, backoff};

/// How often a repeatable message is sent again after losing its reply.
const RESENDS: u32 = 3;

/// The longest pause before a request that was refused for the tenant's rate is sent again.
const LONGEST_RATE_PAUSE: Duration = Duration::from_millis(250);

/// What the callers and the driver share.
struct Shared {
    endpoint: Endpoint,
    options: Options,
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
}

/// Whether messages can be queued, and if not, why.
enum Link {
    Up,
    Down(Error),
    Closed(Error),
}

/// Closes the connection when its last session goes.
struct Running(AbortHandle);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// One session on a connection.
pub(crate) struct Channel {
    shared: Arc<Shared>,
    session: Session,
    running: Arc<Running>,
}

impl Channel {
    /// Makes a connection, with `url` signed in as its first session.
    pub async fn connect(url: &Url, options: Options) -> Result<Self> {
        let sign_in = sign_in_command(url);
        Message::control(&sign_in)?;
        let mut ledger = Ledger::default();
        let session = ledger.sessions.open(sign_in)?;
        let endpoint = Endpoint::new(url, &options)?;
        let (socket, mut refusals) =
            Socket::open(&endpoint, &ledger.sessions.sign_ins(), options.connect_timeout).await?;
        refusals.remove(&session).map_or(Ok(()), Err)?;

        // A semaphore has fewer than 32 bits on some targets.
        let most_permits = u32::try_from(Semaphore::MAX_PERMITS).unwrap_or(u32::MAX);
        let bytes = options.in_flight_bytes.clamp(1, most_permits);
        let requests = options.in_flight_requests.clamp(1, bytes);
        let request_permits = bytes / requests;
        let all_permits = request_permits * requests;
        let alarm = after(Instant::now(), Duration::MAX);
        let shared = Arc::new(Shared {
            endpoint,
            options,
            state: Mutex::new(State { link: Link::Up, ledger, alarm, overdue_since: None }),
            room: Semaphore::new(all_permits as usize),
            request_permits,
            all_permits,
            queued: Notify::new(),
            alarm_moved: Notify::new(),
            link_changed: Notify::new(),
        });
        let driver = tokio::spawn(Driver(shared.clone()).run(socket));
        Ok(Self { shared, session, running: Arc::new(Running(driver.abort_handle())) })
    }

    /// Adds a session to this one's connection.
    pub async fn sign_in(&self, url: &Url, timeout: Duration) -> Result<Self> {
        if url.is_tls && !self.endpoint().is_tls() {
            let message =
                "the URL asks for TLS, which this connection lacks; connect with it instead";
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let sign_in = sign_in_command(url);
        let message = Message::control(&sign_in)?;
        let session = self.shared.state.lock().ledger.sessions.open(sign_in.clone())?;
        let channel = Self { shared: self.shared.clone(), session, running: self.running.clone() };
        channel.exchange(&message, timeout).await?;
        Ok(channel)
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.shared.endpoint
    }

    pub fn options(&self) -> &Options {
        &self.shared.options
    }

    /// Sends one request and returns its encoded result.
    pub async fn exchange(&self, message: &Message<'_>, timeout: Duration) -> Result<Bytes> {
        let deadline = after(Instant::now(), timeout);
        let (mut resends, mut refusals, mut lost) = (0, 0, None);
        // What keeps a keyed call from running again says nothing of its first run.
        let doubt = |lost: &Option<Error>, error: Error| match (lost, error.kind()) {
            (None, _) | (_, ErrorKind::Function | ErrorKind::Panic | ErrorKind::Invalid) => error,
            (Some(lost), _) => {
                Error::new(lost.kind(), format!("{lost}; sending it again failed: {error}"))
            }
        };
        loop {
            let mut id = None;
            self.queue(message, deadline, |new| id = Some(new))
                .await
                .map_err(|it| doubt(&lost, it))?;
            match (Ticket { shared: &self.shared, id }).await {
                Outcome::Lost(cause) if message.is_keyed() && Instant::now() < deadline => {
                    lost = Some(cause)
                }
                Outcome::Final(Err(refusal))
                    if self.options().waits_for_rate
                        && refusal.is_over_rate()
                        && Instant::now() + LONGEST_RATE_PAUSE < deadline =>
                {
                    refusals += 1;
                    Box::pin(backoff::pause(refusals, LONGEST_RATE_PAUSE)).await;
                    continue;
                }
                outcome => {
                    if let Some(result) = conclude(outcome, message, resends) {
                        return result.map_err(|error| doubt(&lost, error));
                    }
                }
            }
            resends += 1;
        }
    }

    /// Sends a pipeline and returns its encoded results. After an error, no request took effect.
    pub async fn exchange_all(
        &self,
        message: &Message<'_>,
        timeout: Duration,
    ) -> Result<Vec<Result<Bytes>>> {
        let deadline = after(Instant::now(), timeout);
        let mut resends = 0;
        loop {
            let mut tickets = Vec::with_capacity(message.requests);
            let shared = &*self.shared;
            self.queue(message, deadline, |id| tickets.push(Ticket { shared, id: Some(id) }))
                .await?;
            // A frame leaves whole or not at all, so a write is resent only if nothing has run.
            let mut results = Vec::with_capacity(message.requests);
            for ticket in tickets {
                results.extend(conclude(ticket.await, message, resends));
            }
            if results.len() == message.requests {
                return Ok(results);
            }
            resends += 1;
        }
    }

    /// Queues a message once the session is signed in. After an error, it was not queued.
    #[inline]
    async fn queue(
        &self,
        message: &Message<'_>,
        deadline: Instant,
        mut each_id: impl FnMut(RequestId),
    ) -> Result<()> {
        loop {
            match self.queue_unless_refused(message, deadline, &mut each_id).await {
                // The tenant had too many connections, or was suspended, when this one was made again.
                Err(refusal)
                    if matches!(refusal.kind(), ErrorKind::Limit | ErrorKind::Suspended) =>
                {
                    Box::pin(self.sign_in_again(deadline)).await?;
                }
                queued => return queued,
            }
        }
    }

    async fn sign_in_again(&self, deadline: Instant) -> Result<()> {
        let sign_in = self.shared.state.lock().ledger.sessions.sign_in_of(self.session);
        let mut id = None;
        self.queue_unless_refused(&Message::control(&sign_in)?, deadline, |new| id = Some(new))
            .await?;
        match (Ticket { shared: &self.shared, id }).await {
            Outcome::Final(Err(error)) if error.kind() == ErrorKind::OutcomeUnknown => {
                Err(not_sent("signing in again was not answered in time"))
            }
            Outcome::Final(answer) => answer.map(drop),
            // The next connection signs every session in.
            Outcome::NotSent | Outcome::Lost(_) => Ok(()),
        }
    }

    /// Waits for room and a connection. A session that the connection refused fails with that.
    #[inline]
    async fn queue_unless_refused(
        &self,
        message: &Message<'_>,
        deadline: Instant,
        mut each_id: impl FnMut(RequestId),
    ) -> Result<()> {
        let shared = &*self.shared;
        let least = message.requests.saturating_mul(shared.request_permits as usize);
        let permits = message.bytes.max(least).min(shared.all_permits as usize) as u32;
        // Waiting needs a timer. It is boxed to keep the future of every other request small.
        let room = match shared.room.try_acquire_many(permits) {
            Ok(room) => room,
            Err(_) => Box::pin(shared.wait_for_room(permits, deadline)).await?,
        };
        while !self.try_queue(message, permits, deadline, &mut each_id)? {
            Box::pin(shared.wait_for_link(deadline)).await?;
        }
        room.forget();
        Ok(())
    }

    /// Queues a message unless the connection is down.
    #[inline]
    fn try_queue(
        &self,
        message: &Message,
        permits: u32,
        deadline: Instant,
        each_id: impl FnMut(RequestId),
    ) -> Result<bool> {
        let mut state = self.shared.state.lock();
        if !matches!(state.link, Link::Up) {
            return Ok(false);
        }
        let first = state.ledger.outbox.is_empty();
        state.ledger.add(message, self.session, permits, deadline, each_id)?;
        let sooner = deadline < state.alarm;
        if sooner {
            state.alarm = deadline;
        }
        drop(state);
        if first {
            self.shared.queued.notify_one();
        }
        if sooner {
            self.shared.alarm_moved.notify_one();
        }
        Ok(true)
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.shared.state.lock().ledger.sessions.release(self.session);
    }
}

impl Shared {
    /// Gives up a request. A call is cancelled, and the driver repeats that until it is answered.
    fn abandon(&self, id: RequestId) {
        let mut state = self.state.lock();
        if state.ledger.abandon(id) {
            state.alarm = state.alarm.min(Instant::now() + CANCEL_INTERVAL);
            drop(state);
            self.queued.notify_one();
            self.alarm_moved.notify_one();
        }
    }

    async fn wait_for_room(&self, permits: u32, deadline: Instant) -> Result<SemaphorePermit<'_>> {
        let room = timeout_at(deadline.into(), self.room.acquire_many(permits)).await;
        room.ok()
            .and_then(Result::ok)
            .ok_or_else(|| not_sent("too many earlier requests are still unanswered"))
    }

    async fn wait_for_link(&self, deadline: Instant) -> Result<()> {
        loop {
            let changed = self.link_changed.notified();
            match &self.state.lock().link {
                Link::Up => return Ok(()),
                Link::Down(_) if Instant::now() < deadline => {}
                Link::Down(cause) | Link::Closed(cause) => return Err(not_sent(cause.message())),
            }
            _ = timeout_at(deadline.into(), changed).await;
        }
    }
}

/// The claim on one request's outcome.
struct Ticket<'a> {
    shared: &'a Shared,
    /// `None` once the outcome is collected.
    id: Option<RequestId>,
}

impl Future for Ticket<'_> {
    type Output = Outcome;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Outcome> {
        let id = self.id.expect("a ticket is awaited once");
        let outcome = ready!(self.shared.state.lock().ledger.collect(id, context.waker()));
        self.id = None;
        Poll::Ready(outcome)
    }
}

impl Drop for Ticket<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.shared.abandon(id);
        }
    }
}

/// The rule "never twice": a request's result, or `None` if it is to be sent again.
#[inline]
fn conclude(outcome: Outcome, message: &Message, resends: u32) -> Option<Result<Bytes>> {
    match outcome {
        Outcome::Final(result) => Some(result),
        Outcome::NotSent => None,
        Outcome::Lost(_) if message.repeatable && resends < RESENDS => None,
        Outcome::Lost(error) => Some(Err(error)),
    }
}

fn sign_in_command(url: &Url) -> Command {
    Command::SignIn { name: url.name.clone(), token: url.token.clone() }
}

/// Adds a timeout to a time, with a year standing in for anything longer.
#[inline]
fn after(start: Instant, timeout: Duration) -> Instant {
    start + timeout.min(Duration::from_secs(365 * 24 * 60 * 60))
}

fn not_sent(cause: &str) -> Error {
    Error::new(ErrorKind::Unavailable, format!("the request was not sent: {cause}"))
}
