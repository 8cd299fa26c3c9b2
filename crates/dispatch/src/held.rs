//! Replies that wait until what they show is durable.

use std::task::{Poll, Waker};

use crate::replies::Replies;
use crate::{Claim, Service};

/// The replies that a slice holds back, and the latest epoch that any of them waits for.
#[derive(Default)]
pub struct Withheld {
    pub bytes: Vec<u8>,
    pub epoch: u64,
}

pub struct Held<S: Service> {
    /// What the running slice holds back.
    pub current: Withheld,
    earlier: Vec<(Claim<S>, Withheld)>,
    /// Whether to ask the service again.
    pub is_due: bool,
    waker: Waker,
}

impl<S: Service> Held<S> {
    /// The worker sets [`is_due`](Self::is_due) when `waker` is woken.
    pub fn new(waker: Waker) -> Self {
        Self { current: Withheld::default(), earlier: Vec::new(), is_due: false, waker }
    }

    pub fn is_empty(&self) -> bool {
        self.earlier.is_empty()
    }

    /// Keeps what the slice of `claim` has held back.
    pub fn end_slice(&mut self, claim: &Claim<S>) {
        if !self.current.bytes.is_empty() {
            let withheld = std::mem::take(&mut self.current);
            self.earlier.push((claim.for_held(withheld.bytes.len()), withheld));
            self.is_due = true;
        }
    }

    /// Sends what may be sent. Where that will never be, the connection is closed with the reason.
    pub fn release(&mut self, service: &S, replies: &mut Replies<S>) {
        if !std::mem::take(&mut self.is_due) {
            return;
        }
        let Some(latest) = self.earlier.iter().map(|(_, withheld)| withheld.epoch).max() else {
            return;
        };
        let outcome = service.poll_released(latest, &self.waker);
        let released =
            if outcome == Poll::Ready(Ok(())) { latest } else { service.released_epoch() };
        for (claim, withheld) in
            self.earlier.extract_if(.., |(_, withheld)| withheld.epoch <= released)
        {
            replies.make_way_for(&claim);
            replies.buffer_for(&claim).extend_from_slice(&withheld.bytes);
            replies.end(claim);
        }
        replies.send();
        if let Poll::Ready(Err(reason)) = outcome {
            self.earlier.drain(..).for_each(|(claim, _)| claim.connection.drain(Some(&reason)));
        }
    }
}
