//! Sends one request until it has a result, and never so that it could take effect twice.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::{Router, Target};
use crate::connection::{Channel, Envelope, Outcome, Ticket, after};
use crate::message::Message;
use crate::{Error, ErrorKind, Result, backoff};

/// How often a repeatable message is sent again after losing its reply.
const RESENDS: u32 = 3;

/// The longest pause before a request that was refused for the tenant's rate is sent again.
const LONGEST_RATE_PAUSE: Duration = Duration::from_millis(250);

/// A request that has been refused for this long is not sent again with less time left, since its
/// outcome would be unknown if the next refusal came late.
const LAST_CHANCE: Duration = Duration::from_millis(50);

/// What has become of a message's attempts so far.
pub(super) struct Attempts {
    deadline: Instant,
    /// When its first request began, and whether that is being sent again.
    began: Instant,
    is_resend: bool,
    losses: u32,
    /// When it was first refused as stale, and by whom last.
    refused: Option<(Instant, Arc<Channel>)>,
}

impl Attempts {
    #[inline]
    pub fn new(began: Instant, timeout: Duration) -> Self {
        Self { deadline: after(began, timeout), began, is_resend: false, losses: 0, refused: None }
    }

    /// Starts afresh for a request that has not begun before, under the same deadline.
    pub fn begin_anew(&mut self) {
        (self.began, self.is_resend, self.refused) = (Instant::now(), false, None);
    }

    pub fn note_resend(&mut self) {
        self.is_resend = true;
    }

    /// Counts a lost reply, and says whether the message may be sent again.
    pub fn may_repeat(&mut self, message: &Message) -> bool {
        self.losses += 1;
        message.repeatable && self.losses <= RESENDS
    }

    pub fn is_overdue(&self) -> bool {
        Instant::now() >= self.deadline
    }

    #[inline]
    pub fn refuser(&self) -> Option<&Channel> {
        self.refused.as_ref().map(|(_, channel)| &**channel)
    }

    #[inline]
    fn envelope(&self, target: &Target) -> Envelope {
        let first_sent = self.is_resend.then_some(self.began);
        Envelope { view: target.view, deadline: self.deadline, first_sent }
    }
}

impl Router {
    /// Sends one request and returns its encoded result. Only a scan can fail with `StaleView`: when
    /// its slots are on several nodes.
    pub async fn exchange(
        self: &Arc<Self>,
        message: &Message<'_>,
        timeout: Duration,
    ) -> Result<Bytes> {
        let mut attempts = Attempts::new(Instant::now(), timeout);
        self.renew(attempts.began);
        if let Some(choice) = self.choose_in_rack(message, attempts.began)
            && let Some(result) = choice.get(message, attempts.began, timeout).await
        {
            return Ok(result);
        }
        let (mut over_rate, mut lost) = (0, None);
        let error = loop {
            let target = match self.target(message, attempts.refuser()) {
                Ok(target) => target,
                Err(error) => break error,
            };
            let mut ticket = None;
            let unsent = self.queue(&target, message, &attempts, |new| ticket = Some(new)).await;
            let outcome = match (unsent, ticket) {
                (Some(outcome), _) => outcome,
                (None, ticket) => self.wait(&target, message, ticket.expect("queued")).await,
            };
            match outcome {
                Outcome::Final(Ok(result)) => return Ok(result),
                Outcome::Final(Err(refusal)) if refusal.kind() == ErrorKind::StaleView => {
                    let pause = self.after_refusal(&target, refusal, &mut attempts);
                    if let Err(error) = Box::pin(pause).await {
                        break error;
                    }
                }
                Outcome::Final(Err(refusal))
                    if self.options().waits_for_rate
                        && refusal.is_over_rate()
                        && Instant::now() + LONGEST_RATE_PAUSE < attempts.deadline =>
                {
                    over_rate += 1;
                    Box::pin(backoff::pause(over_rate, LONGEST_RATE_PAUSE)).await;
                    continue;
                }
                Outcome::NotSent => {}
                Outcome::Lost(cause) if message.is_keyed() && !attempts.is_overdue() => {
                    lost = Some(cause);
                }
                Outcome::Lost(_) if attempts.may_repeat(message) => {}
                Outcome::Lost(error) | Outcome::Final(Err(error)) => break error,
            }
            attempts.note_resend();
        };
        // What keeps a keyed call from running again says nothing of its first run.
        Err(match (lost, error.kind()) {
            (None, _) | (_, ErrorKind::Function | ErrorKind::Panic | ErrorKind::Invalid) => error,
            (Some(lost), _) => {
                Error::new(lost.kind(), format!("{lost}; sending it again failed: {error}"))
            }
        })
    }

    /// Queues a message and hands `each` its tickets, or else returns why it has not left.
    #[inline]
    pub(super) async fn queue<'a>(
        self: &Arc<Self>,
        target: &'a Target<'_>,
        message: &Message<'_>,
        attempts: &Attempts,
        mut each: impl FnMut(Ticket<'a>),
    ) -> Option<Outcome> {
        if target.channel.try_queue(message, attempts.envelope(target), &mut each) {
            return None;
        }
        // Waiting needs timers. It is boxed to keep the future of every other request small.
        Box::pin(async {
            tokio::select! {
                biased;
                queued = target.channel.queue(message, attempts.envelope(target), each) => {
                    queued.err().map(|error| Outcome::Final(Err(error)))
                }
                () = self.moved(target, message) => Some(Outcome::NotSent),
            }
        })
        .await
    }

    /// Waits for an outcome. A silent node is not waited for once another can take the request.
    #[inline]
    pub(super) async fn wait(
        self: &Arc<Self>,
        target: &Target<'_>,
        message: &Message<'_>,
        mut ticket: Ticket<'_>,
    ) -> Outcome {
        if let Some(outcome) = ticket.unless_silent().await {
            return outcome;
        }
        Box::pin(async {
            tokio::select! {
                biased;
                outcome = ticket => outcome,
                cause = self.forsake(target, message) => Outcome::Lost(cause),
            }
        })
        .await
    }

    /// Returns when a message that has left for a silent node is to be sent to another.
    async fn forsake(self: &Arc<Self>, target: &Target<'_>, message: &Message<'_>) -> Error {
        let connection = &target.channel.connection;
        self.moved(target, message).await;
        // Any other waits for its reply for as long as the node may still be alive.
        let since = Instant::now();
        while !(message.repeatable || message.is_keyed()) {
            connection.trouble().await;
            if target.is_owner && !self.nodes.lists(connection.address()) {
                connection.give_up();
            }
            self.await_news(&self.now(target), since).await;
        }
        let message = format!(
            "the node at {} stopped answering; the request may or may not have taken effect",
            connection.address()
        );
        Error::new(ErrorKind::OutcomeUnknown, message)
    }

    /// Asks for routes while the target is in trouble, and returns when they lead elsewhere.
    async fn moved(self: &Arc<Self>, target: &Target<'_>, message: &Message<'_>) {
        self.nodes.site.is_cluster.wait().await;
        target.channel.connection.trouble().await;
        let since = Instant::now();
        while let Ok(now) = self.target(message, None)
            && Arc::ptr_eq(&now.channel, &target.channel)
        {
            self.await_news(&now, since).await;
            target.channel.connection.trouble().await;
        }
    }

    /// The same node, as if the present map had chosen it.
    fn now<'a>(&self, target: &Target<'a>) -> Target<'a> {
        Target {
            channel: target.channel.clone(),
            revision: self.map.read().edition.revision,
            ..*target
        }
    }

    /// Waits until a request that was refused as stale is worth sending again, if it has time left.
    pub(super) async fn after_refusal(
        self: &Arc<Self>,
        target: &Target<'_>,
        refusal: Error,
        attempts: &mut Attempts,
    ) -> Result<()> {
        let since = attempts.refused.take().map_or_else(Instant::now, |(since, _)| since);
        attempts.refused = Some((since, Arc::clone(&target.channel)));
        self.await_news(target, since).await;
        if Instant::now() + since.elapsed().min(LAST_CHANCE) < attempts.deadline {
            return Ok(());
        }
        let message = format!("no node took the request in time, and it has not run: {refusal}");
        Err(Error::new(ErrorKind::Unavailable, message))
    }
}
