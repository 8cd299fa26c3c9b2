//! Turns reads into fetches. A read has one fetch under way at a time: that of a chunk's key if it
//! is not known yet, or else of its part in that chunk. No fetch is sent that the host would refuse.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::connection::Connection;
use super::directory::{self, CHUNK_WORDS, Layout};
use super::domain::Domain;
use super::endpoint::{Channel, Endpoint, Kind};
use super::wire::{Fetch, Wire};
use crate::error::cannot;
use crate::host::wait;
use crate::memory::Landing;
use crate::read::WORD;
use crate::ticket::{PROOF_BYTES, Secret};
use crate::{Completion, Error, Failure, Queue, Read};

const NO_ROUTE: Error =
    Error::Unreachable("no RDMA device here has a route to it; see `rdma link`");

pub(crate) struct Reader {
    wire: Wire,
    events: Arc<Channel>,
    layout: Layout,
    directory_key: u32,
    /// The entries that have been fetched so far. A key stays valid for as long as its host.
    directory: Vec<u64>,
    landing_words: usize,
    /// The reads whose fetches the wire has, in its order.
    under_way: VecDeque<Progress>,
    ended: Vec<Completion>,
}

/// What is left of a read.
struct Progress {
    tag: u32,
    /// Counts as if the directory's chunks followed one another.
    from_word: usize,
    into: Range<usize>,
    awaits_key: bool,
}

impl Progress {
    fn entry(&self) -> usize {
        self.from_word / CHUNK_WORDS
    }
}

impl Reader {
    pub fn connect(
        address: SocketAddr,
        secret: &Secret,
        landing_bytes: usize,
        deadline: Instant,
    ) -> Result<Self, Error> {
        let endpoint = Arc::new(Endpoint::new().map_err(|_| NO_ROUTE)?);
        let events = Arc::clone(&endpoint.channel);
        let resolved = |started: io::Result<()>| match started.map(|()| next(&events, deadline)) {
            Ok(Ok(Kind::Resolved)) => Ok(()),
            Ok(Err(error)) => Err(error),
            _ => Err(NO_ROUTE),
        };
        resolved(endpoint.resolve_address(address))?;
        resolved(endpoint.resolve_route())?;

        let domain = Domain::of(&endpoint)?;
        let connection = Connection::new(Arc::clone(&endpoint), &domain, Queue::DEPTH)?;
        let wire = Wire::new(connection, &domain, Landing::new(landing_bytes)?)?;
        let request = secret.request();
        endpoint.connect(&request).map_err(cannot("connect over RDMA"))?;
        let answer = match next(&events, deadline)? {
            Kind::Established(answer) if secret.is_answered(&request, &answer) => answer,
            Kind::Established(_) => return Err(Error::Impostor),
            Kind::Refused => return Err(Error::Refused),
            _ => {
                return Err(Error::Unreachable("it has ended, or its RDMA device does not answer"));
            }
        };
        let (layout, directory_key) =
            Layout::parse(&answer[PROOF_BYTES..]).ok_or(Error::Impostor)?;
        Ok(Self {
            wire,
            events,
            directory: vec![0; layout.entries],
            layout,
            directory_key,
            landing_words: landing_bytes / WORD,
            under_way: VecDeque::with_capacity(Queue::DEPTH),
            ended: Vec::with_capacity(Queue::DEPTH),
        })
    }

    pub fn post(&mut self, read: Read) {
        match self.check(&read) {
            _ if self.wire.is_broken() => self.end(read.tag, Err(Failure::Lost)),
            Some(progress) => self.advance(progress),
            None => self.end(read.tag, Err(Failure::OutOfRange)),
        }
    }

    pub fn poll(&mut self, each: impl FnMut(Completion)) {
        self.exchange();
        self.ended.drain(..).for_each(each);
    }

    pub fn in_flight(&self) -> usize {
        self.under_way.len() + self.ended.len()
    }

    pub fn landed(&self) -> &[u8] {
        self.wire.landed()
    }

    /// Once a connection stands, any event is its end.
    pub fn is_lost(&self) -> bool {
        self.wire.is_broken() || wait([self.events.as_fd()], Duration::ZERO)[0]
    }

    fn check(&self, read: &Read) -> Option<Progress> {
        let ((from, into), region) =
            read.words().zip(self.layout.regions.get(read.region as usize))?;
        let from_word = region.first_entry * CHUNK_WORDS + from.start;
        let fits = from.end <= region.words && into.end <= self.landing_words;
        fits.then_some(Progress { tag: read.tag, from_word, into, awaits_key: false })
    }

    /// Adds the read's next fetch to the wire, or ends it.
    fn advance(&mut self, mut read: Progress) {
        if read.into.is_empty() {
            return self.end(read.tag, Ok(()));
        }
        let key = directory::key(self.directory[read.entry()]);
        read.awaits_key = key.is_none();
        self.wire.add(match key {
            None => Fetch { key: self.directory_key, from_word: read.entry(), into: None },
            Some(key) => {
                let (from_word, start) = (read.from_word % CHUNK_WORDS, read.into.start);
                let words = read.into.len().min(CHUNK_WORDS - from_word);
                read.from_word += words;
                read.into.start += words;
                Fetch { key, from_word, into: Some(start..start + words) }
            }
        });
        self.under_way.push_back(read);
    }

    fn exchange(&mut self) {
        self.wire.exchange();
        if self.wire.is_broken() {
            let lost = |read: Progress| Completion { tag: read.tag, outcome: Err(Failure::Lost) };
            return self.ended.extend(self.under_way.drain(..).map(lost));
        }
        while let Some(entry) = self.wire.take() {
            let read = self.under_way.pop_front().expect("each fetch is a read's");
            if read.awaits_key {
                if directory::key(entry).is_none() {
                    self.end(read.tag, Err(Failure::NotRegistered));
                    continue;
                }
                self.directory[read.entry()] = entry;
            }
            self.advance(read);
        }
    }

    fn end(&mut self, tag: u32, outcome: Result<(), Failure>) {
        self.ended.push(Completion { tag, outcome });
    }
}

fn next(events: &Arc<Channel>, deadline: Instant) -> Result<Kind, Error> {
    loop {
        if let Some(event) = events.next() {
            return Ok(event.kind);
        }
        let left = deadline.checked_duration_since(Instant::now()).ok_or(Error::TimedOut)?;
        wait([events.as_fd()], left);
    }
}
