//! The peer's side: a work queue and its completion queue.

use std::time::{Duration, Instant};

use crate::error::Error;
use crate::read::{Completion, Failure, Read};
use crate::ticket::{Place, Ticket};
use crate::{shared, verbs};

/// Attaches to the ticket's host, and gives `queues` queues with a landing buffer each.
///
/// It blocks for up to `timeout`, and needs the owner's CPU.
pub fn attach(
    ticket: &Ticket,
    queues: usize,
    landing_bytes: usize,
    timeout: Duration,
) -> Result<Vec<Queue>, Error> {
    if !(1..=1 << 30).contains(&landing_bytes) {
        return Err(Error::Needs("a landing buffer of 1 byte to 1 GiB"));
    }
    let deadline = Instant::now() + timeout.min(Duration::from_secs(86_400));
    let links: Result<Vec<Link>, Error> = match &ticket.place {
        Place::SharedMemory(name) => {
            let owner = shared::connect(name, &ticket.secret, deadline)?;
            let open = |_| shared::Reader::new(&owner, landing_bytes).map(Link::Shared);
            (0..queues).map(open).collect()
        }
        Place::Verbs(address) => {
            let connect =
                |_| verbs::Reader::connect(*address, &ticket.secret, landing_bytes, deadline);
            (0..queues).map(connect).map(|reader| Ok(Link::Verbs(Box::new(reader?)))).collect()
        }
    };
    Ok(links?.into_iter().map(|link| Queue { link, overloaded: Vec::new() }).collect())
}

/// Reads one host's regions into a landing buffer. It may be dropped with reads in flight.
pub struct Queue {
    link: Link,
    /// The tags of reads that found the queue full since the last poll.
    overloaded: Vec<u32>,
}

enum Link {
    Shared(shared::Reader),
    Verbs(Box<verbs::Reader>),
}

/// Evaluates `$call` with whichever reader `$link` has. Unlike a trait object, it inlines.
macro_rules! with {
    ($link:expr, $reader:ident => $call:expr) => {
        match $link {
            Link::Shared($reader) => $call,
            Link::Verbs($reader) => $call,
        }
    };
}

impl Queue {
    /// The most reads in flight. One more completes as [`Failure::Overloaded`].
    pub const DEPTH: usize = 256;

    /// Adds a read to the work queue. It never blocks, and a failure comes as a completion.
    #[inline]
    pub fn post(&mut self, read: Read) {
        if with!(&self.link, reader => reader.in_flight()) < Self::DEPTH {
            with!(&mut self.link, reader => reader.post(read));
        } else {
            self.overload(read.tag);
        }
    }

    /// Starts the reads that were posted, and hands over those that have ended. It never blocks.
    #[inline]
    pub fn poll(&mut self, mut each: impl FnMut(Completion)) {
        with!(&mut self.link, reader => reader.poll(&mut each));
        while let Some(tag) = self.overloaded.pop() {
            each(Completion { tag, outcome: Err(Failure::Overloaded) });
        }
    }

    /// How many reads have been posted whose completions have not been handed over.
    #[inline]
    pub fn in_flight(&self) -> usize {
        with!(&self.link, reader => reader.in_flight()) + self.overloaded.len()
    }

    /// The landing buffer, which is 8-byte aligned.
    ///
    /// # Panics
    ///
    /// If a read is in flight, since a device may then be writing to it.
    #[inline]
    pub fn landed(&self) -> &[u8] {
        assert!(self.in_flight() == 0, "the landing buffer was asked for with reads in flight");
        with!(&self.link, reader => reader.landed())
    }

    /// Whether the host is known to be gone. A stopped one is not. It may make a system call.
    ///
    /// Shared memory stays readable, and allocated, until the last queue of an attach is dropped.
    pub fn is_lost(&self) -> bool {
        with!(&self.link, reader => reader.is_lost())
    }

    #[cold]
    fn overload(&mut self, tag: u32) {
        self.overloaded.push(tag);
    }
}

impl std::fmt::Debug for Queue {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_struct("Queue").field("in_flight", &self.in_flight()).finish()
    }
}
