//! Another node of the rack: the queues to its memory, and the most that its clock can show.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::time::Duration;

use parking_lot::Mutex;
use tenon_fabric::{Failure, Queue, Read, Ticket, attach};
use tenon_protocol::RequestId;
use tenon_store::engine::rack::{Fetch, LANDING_BYTES, Lookup, MOST_FETCHES};

use crate::cluster::now;

const ATTACHING: Duration = Duration::from_secs(10);

/// A neighbour whose memory does not answer in this time is given up, until the next roll call.
const PATIENCE: Duration = Duration::from_millis(500);

/// A round takes microseconds. One that takes this long is not worth spinning for.
const SLOW: Duration = Duration::from_micros(100);

const _: () = assert!(MOST_FETCHES <= Queue::DEPTH);

/// A get, and where it lies in its batch.
#[derive(Clone, Copy)]
pub struct Get {
    pub id: RequestId,
    pub start: u32,
    pub end: u32,
}

impl Get {
    #[inline]
    pub fn bytes(self, batch: &[u8]) -> &[u8] {
        &batch[self.start as usize..self.end as usize]
    }
}

pub struct Neighbour {
    pub ticket: Ticket,
    /// Its clock shows at most this plus the [`fastest_us`] of ours.
    clock_offset_us: AtomicI64,
    #[expect(clippy::vec_box, reason = "each is lent out for every lookup")]
    idle: Mutex<Vec<Box<Reader>>>,
    is_lost: AtomicBool,
}

struct Reader {
    queue: Queue,
    lookup: Lookup<Get>,
    fetches: Vec<Fetch>,
}

/// No two clocks differ in rate by more than a tenth, as leases assume too.
fn fastest_us(time: Duration) -> i64 {
    time.as_micros() as i64 / 8 * 9
}

impl Neighbour {
    /// Its lease counts as ended until [`set_clock`](Self::set_clock).
    pub fn attach(ticket: Ticket, readers: usize) -> Result<Arc<Self>, tenon_fabric::Error> {
        let queues = attach(&ticket, readers, LANDING_BYTES, ATTACHING)?.into_iter();
        let reader = |queue| Reader { queue, lookup: Lookup::default(), fetches: Vec::new() };
        Ok(Arc::new(Self {
            ticket,
            clock_offset_us: AtomicI64::new(i64::MAX / 2),
            idle: Mutex::new(queues.map(reader).map(Box::new).collect()),
            is_lost: AtomicBool::new(false),
        }))
    }

    /// Its clock showed `clock_us` some time after ours showed `asked_at`.
    pub fn set_clock(&self, clock_us: u64, asked_at: Duration) {
        self.clock_offset_us.store(clock_us as i64 - fastest_us(asked_at), Relaxed);
    }

    /// The most that its clock shows now.
    pub fn clock_us(&self) -> u64 {
        (self.clock_offset_us.load(Relaxed) + fastest_us(now())) as u64
    }

    /// It may make a system call.
    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Relaxed) || self.idle.lock().iter().any(|reader| reader.queue.is_lost())
    }

    /// Gives nothing if all its readers are in use.
    pub fn lend(self: &Arc<Self>) -> Option<Reading> {
        let reader = self.idle.lock().pop_if(|_| !self.is_lost.load(Relaxed))?;
        Some(Reading { neighbour: self.clone(), reader: Some(reader), waits_since: None })
    }
}

/// A lookup in a neighbour's memory. Dropping it gives the reader back.
pub struct Reading {
    pub neighbour: Arc<Neighbour>,
    reader: Option<Box<Reader>>,
    waits_since: Option<Duration>,
}

/// How far a lookup has come.
pub enum Progress<'a> {
    /// It can be concluded, with this landing buffer.
    Landed(&'a mut Lookup<Get>, &'a [u8]),
    InFlight,
    Lost(&'a mut Lookup<Get>),
}

impl Reading {
    #[inline]
    pub fn lookup(&mut self) -> &mut Lookup<Get> {
        &mut self.reader.as_mut().expect("it is lent").lookup
    }

    pub fn is_slow(&self) -> bool {
        self.waits_since.is_some_and(|since| now() - since > SLOW)
    }

    /// Runs rounds for as long as that needs no waiting, which over shared memory is to the end.
    #[inline]
    pub fn drive(&mut self) -> Progress<'_> {
        let Reader { queue, lookup, fetches } = &mut **self.reader.as_mut().expect("it is lent");
        let mut is_lost = false;
        loop {
            queue.poll(|done| {
                if let Err(failure) = done.outcome {
                    lookup.fail(done.tag);
                    is_lost |= failure == Failure::Lost;
                }
            });
            if queue.in_flight() > 0 && !is_lost {
                let now = now();
                if now - *self.waits_since.get_or_insert(now) < PATIENCE {
                    return Progress::InFlight;
                }
                is_lost = true;
            }
            if is_lost {
                self.neighbour.is_lost.store(true, Relaxed);
                return Progress::Lost(lookup);
            }
            self.waits_since = None;
            lookup.advance(queue.landed(), fetches);
            if fetches.is_empty() {
                return Progress::Landed(lookup, queue.landed());
            }
            for Fetch { region, offset, len, into, tag } in fetches.drain(..) {
                queue.post(Read { region, offset, len, into, tag });
            }
        }
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        self.lookup().give_up(drop);
        self.neighbour.idle.lock().extend(self.reader.take());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_runs_a_tenth_faster_is_never_ahead_of_its_bound() {
        let (asked_at, later) = (Duration::from_secs(1 << 25), Duration::from_secs(300));
        let bound_us = fastest_us(asked_at + later) - fastest_us(asked_at);
        assert!(bound_us >= later.mul_f64(1.0 / 0.9).as_micros() as i64);
    }
}
