//! Replies that wait until what they show is durable.

use std::mem;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use crate::replies::Replies;
use crate::{Claim, Service, Wire};

/// A slice's other replies wait this long for its held ones. Sent apart, a client's batches would
/// crumble into ever smaller ones; but a slow disk must not hold them up.
const COMPANY: Duration = Duration::from_millis(1);

/// A busy worker asks for a sync only after this long, so that one serves all that has come.
const GATHERING: Duration = Duration::from_micros(300);

/// The replies that a slice holds back, and the latest epoch that any of them waits for.
#[derive(Default)]
pub struct Withheld {
    pub bytes: Vec<u8>,
    pub epoch: u64,
}

struct Parcel<S: Service> {
    claim: Claim<S>,
    withheld: Withheld,
    others: Vec<u8>,
    others_due: Instant,
}

pub struct Held<S: Service> {
    /// What the running slice holds back.
    pub current: Withheld,
    parcels: Vec<Parcel<S>>,
    /// Whether to ask the service again.
    pub is_due: bool,
    /// When some parcel's other replies must go without it.
    pub due_at: Option<Instant>,
    /// The latest epoch that has been asked for, and since when a later one is needed.
    asked_epoch: u64,
    unasked_since: Option<Instant>,
    waker: Waker,
}

impl<S: Service> Held<S> {
    /// The worker sets [`is_due`](Self::is_due) when `waker` is woken.
    pub fn new(waker: Waker) -> Self {
        Self {
            current: Withheld::default(),
            parcels: Vec::new(),
            is_due: false,
            due_at: None,
            asked_epoch: 0,
            unasked_since: None,
            waker,
        }
    }

    pub fn len(&self) -> usize {
        self.parcels.len()
    }

    /// Keeps what the slice of `claim` has held back, with its other replies: `buffer` from `start` on.
    pub fn end_slice(&mut self, claim: &Claim<S>, buffer: &mut Vec<u8>, start: usize) {
        if !self.current.bytes.is_empty() {
            let (withheld, others) = (mem::take(&mut self.current), buffer.split_off(start));
            self.keep(claim.for_held(withheld.bytes.len() + others.len()), withheld, others);
        }
    }

    /// The same for a stream, whose connection keeps the replies. Returns the epoch that they wait for.
    pub fn end_stream_slice(&mut self, claim: &Claim<S>) -> u64 {
        let withheld = mem::take(&mut self.current);
        let epoch = withheld.epoch;
        if epoch != 0 {
            self.keep(claim.defer(), withheld, Vec::new());
        }
        epoch
    }

    fn keep(&mut self, claim: Claim<S>, withheld: Withheld, others: Vec<u8>) {
        let now = Instant::now();
        self.parcels.push(Parcel { claim, withheld, others, others_due: now + COMPANY });
        self.unasked_since.get_or_insert(now);
    }

    /// Sends what may be sent. Where that will never be, the connection is closed with the reason.
    pub fn release(&mut self, service: &S, replies: &mut Replies<S>, is_idle: bool) {
        if self.unasked_since.take_if(|since| is_idle || since.elapsed() >= GATHERING).is_some() {
            self.asked_epoch =
                self.parcels.iter().map(|parcel| parcel.withheld.epoch).max().unwrap_or(0);
            self.is_due = true;
        }
        if !mem::take(&mut self.is_due) && self.due_at.is_none_or(|at| Instant::now() < at) {
            return;
        }
        let outcome = service.poll_released(self.asked_epoch, &self.waker);
        let released = service.released_epoch().max(if outcome == Poll::Ready(Ok(())) {
            self.asked_epoch
        } else {
            0
        });
        for Parcel { claim, withheld, others, .. } in
            self.parcels.extract_if(.., |it| it.withheld.epoch <= released)
        {
            if claim.connection.wire == Wire::Stream {
                claim.connection.release(released);
                continue;
            }
            let buffer = replies.buffer_for(&claim);
            [others, withheld.bytes].iter().for_each(|bytes| buffer.extend_from_slice(bytes));
            replies.end(claim);
        }
        let now = Instant::now();
        for parcel in self.parcels.iter_mut().filter(|it| !it.others.is_empty()) {
            if matches!(outcome, Poll::Ready(Err(_))) || parcel.others_due <= now {
                replies.buffer_for(&parcel.claim).append(&mut parcel.others);
                replies.end(parcel.claim.defer());
            }
        }
        replies.send();
        if let Poll::Ready(Err(reason)) = outcome {
            self.parcels.drain(..).for_each(|parcel| parcel.claim.connection.fail(&reason));
        }
        self.due_at = self.parcels.iter().find(|it| !it.others.is_empty()).map(|it| it.others_due);
    }
}
