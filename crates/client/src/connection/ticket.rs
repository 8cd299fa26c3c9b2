//! The claim on one request's outcome.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Instant;

use tenon_protocol::RequestId;

use super::ledger::CANCEL_INTERVAL;
use super::{Link, Outcome, Shared};

/// Dropping it gives the request up. A call is cancelled, again and again until it is answered.
pub(crate) struct Ticket<'a> {
    shared: &'a Shared,
    /// `None` once the outcome is collected.
    id: Option<RequestId>,
}

impl<'a> Ticket<'a> {
    #[inline]
    pub(super) fn new(shared: &'a Shared, id: RequestId) -> Self {
        Self { shared, id: Some(id) }
    }

    /// Waits for the outcome, or gives `None` if the node falls silent first.
    #[inline]
    pub fn unless_silent(&mut self) -> impl Future<Output = Option<Outcome>> {
        std::future::poll_fn(|context| match self.collect(context) {
            (Poll::Pending, true) => Poll::Ready(None),
            (outcome, _) => outcome.map(Some),
        })
    }

    /// Also says whether the node is silent.
    #[inline]
    fn collect(&mut self, context: &Context) -> (Poll<Outcome>, bool) {
        let id = self.id.expect("an outcome is collected once");
        let mut state = self.shared.state.lock();
        let outcome = state.ledger.collect(id, context.waker());
        if outcome.is_ready() {
            self.id = None;
        }
        (outcome, matches!(state.link, Link::Silent))
    }
}

impl Future for Ticket<'_> {
    type Output = Outcome;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Outcome> {
        self.collect(context).0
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

impl Shared {
    fn abandon(&self, id: RequestId) {
        let mut state = self.state.lock();
        if state.ledger.abandon(id) {
            state.alarm = state.alarm.min(Instant::now() + CANCEL_INTERVAL);
            drop(state);
            self.queued.notify_one();
            self.alarm_moved.notify_one();
        }
    }
}
