//! One session on a connection: it waits for room, a link and its sign-in, and queues a message.

use std::sync::Arc;
use std::time::Instant;

use tenon_protocol::Session;
use tokio::sync::{Mutex, SemaphorePermit};
use tokio::time::timeout_at;

use super::sessions::Admission;
use super::{Connection, Envelope, Link, Outcome, Shared, Ticket, not_sent};
use crate::message::Message;
use crate::{ErrorKind, Result};

pub(crate) struct Channel {
    pub connection: Arc<Connection>,
    session: Session,
    /// Held while it signs in, so that many requests do that once.
    signing_in: Mutex<()>,
}

impl Channel {
    pub(super) fn new(connection: Arc<Connection>, session: Session) -> Self {
        Self { connection, session, signing_in: Mutex::new(()) }
    }

    pub fn has_signed_in(&self) -> bool {
        let sessions = &self.shared().state.lock().ledger.sessions;
        matches!(sessions.admission(self.session), Admission::Admitted)
    }

    /// Queues a message if that needs no waiting, and hands `each` the tickets of its requests.
    #[inline]
    pub fn try_queue<'a>(
        &'a self,
        message: &Message,
        envelope: Envelope,
        each: impl FnMut(Ticket<'a>),
    ) -> bool {
        let shared = self.shared();
        let Ok(room) = shared.room.try_acquire_many(shared.permits_for(message)) else {
            return false;
        };
        self.queue_into(room, message, envelope, each)
    }

    /// The same with waiting. After an error, or if the future is dropped, it was not queued.
    pub async fn queue<'a>(
        &'a self,
        message: &Message<'_>,
        envelope: Envelope,
        mut each: impl FnMut(Ticket<'a>),
    ) -> Result<()> {
        loop {
            let room = self.shared().wait_for_turn(message, envelope.deadline).await?;
            if self.queue_into(room, message, envelope, &mut each) {
                return Ok(());
            }
            if !message.is_sign_in() {
                self.sign_in_if_needed(envelope.deadline).await?;
            }
        }
    }

    /// Sends one request once.
    pub async fn attempt(&self, message: &Message<'_>, deadline: Instant) -> Result<Outcome> {
        let mut ticket = None;
        self.queue(message, Envelope::new(deadline), |new| ticket = Some(new)).await?;
        Ok(ticket.expect("it was queued").await)
    }

    async fn sign_in_if_needed(&self, deadline: Instant) -> Result<()> {
        let late = || not_sent("signing in was not answered in time");
        let _turn =
            timeout_at(deadline.into(), self.signing_in.lock()).await.map_err(|_| late())?;
        let sign_in = {
            let sessions = &self.shared().state.lock().ledger.sessions;
            match sessions.admission(self.session) {
                Admission::Admitted => return Ok(()),
                // Too many connections or a suspension may have passed, and a node may have been late
                // to hear of a token.
                Admission::Refused(refusal)
                    if !matches!(refusal.kind(), ErrorKind::Limit | ErrorKind::Suspended)
                        && !self.shared().site.is_cluster.initialized() =>
                {
                    return Err(refusal.clone());
                }
                _ => sessions.sign_in_of(self.session),
            }
        };
        let (message, mut ticket) = (Message::control(&sign_in)?, None);
        let room = self.shared().wait_for_turn(&message, deadline).await?;
        self.queue_into(room, &message, Envelope::new(deadline), |new| ticket = Some(new));
        // Without an answer there will be a new socket, which signs every session in.
        let Some(ticket) = ticket else { return Ok(()) };
        match ticket.await {
            Outcome::Final(Err(error)) if error.kind() == ErrorKind::OutcomeUnknown => Err(late()),
            Outcome::Final(answer) => answer.map(drop),
            Outcome::NotSent | Outcome::Lost(_) => Ok(()),
        }
    }

    /// Queues a message unless the link is not up, or the session has yet to sign in.
    #[inline]
    fn queue_into<'a>(
        &'a self,
        room: SemaphorePermit,
        message: &Message,
        envelope: Envelope,
        mut each: impl FnMut(Ticket<'a>),
    ) -> bool {
        let shared = self.shared();
        let mut state = shared.state.lock();
        let may_ask = matches!(state.ledger.sessions.admission(self.session), Admission::Admitted)
            || message.is_sign_in();
        if !(may_ask && matches!(state.link, Link::Up)) {
            return false;
        }
        let (first, permits) = (state.ledger.outbox.is_empty(), room.num_permits() as u32);
        room.forget();
        state
            .ledger
            .add(message, self.session, permits, envelope, |id| each(Ticket::new(shared, id)));
        let sooner = envelope.deadline < state.alarm;
        if sooner {
            state.alarm = envelope.deadline;
        }
        drop(state);
        if first {
            shared.queued.notify_one();
        }
        if sooner {
            shared.alarm_moved.notify_one();
        }
        true
    }

    #[inline]
    fn shared(&self) -> &Shared {
        &self.connection.shared
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.shared().state.lock().ledger.sessions.release(self.session);
    }
}

impl Shared {
    #[inline]
    fn permits_for(&self, message: &Message) -> u32 {
        let least = message.requests.saturating_mul(self.request_permits as usize);
        message.bytes.max(least).min(self.all_permits as usize) as u32
    }

    /// Waits for room, and then for a link that is up.
    async fn wait_for_turn(
        &self,
        message: &Message<'_>,
        deadline: Instant,
    ) -> Result<SemaphorePermit<'_>> {
        let room = timeout_at(deadline.into(), self.room.acquire_many(self.permits_for(message)));
        let room = (room.await.ok().and_then(Result::ok))
            .ok_or_else(|| not_sent("too many earlier requests are still unanswered"))?;
        loop {
            let changed = self.link_changed.notified();
            match &self.state.lock().link {
                Link::Up => return Ok(room),
                Link::Closed(cause) => return Err(not_sent(cause.message())),
                _ if Instant::now() < deadline => {}
                Link::Down(cause) => return Err(not_sent(cause.message())),
                Link::Opening | Link::Silent => return Err(not_sent(self.silence().message())),
            }
            _ = timeout_at(deadline.into(), changed).await;
        }
    }
}
