//! A connection with the memory that its reads land in. Fetches complete in the order of their adding.
#![allow(unsafe_code)]

use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use rdma_sys::{ibv_send_flags, ibv_send_wr, ibv_sge, ibv_wr_opcode, rdma_t};

use super::connection::Connection;
use super::domain::{Domain, Registration};
use crate::memory::{Landing, Mapping};
use crate::read::WORD;
use crate::{Error, Queue};

/// One RDMA read.
pub(super) struct Fetch {
    pub key: u32,
    pub from_word: usize,
    /// Words of the landing buffer. Without them, one word is fetched, for [`Wire::take`] to return.
    pub into: Option<Range<usize>>,
}

pub(super) struct Wire {
    /// None once it has failed. It comes first, so that it is dropped before the memory.
    connection: Option<Connection>,
    landing_registration: Registration,
    singles_registration: Registration,
    landing: Landing,
    /// Fetch `n` has word `n % DEPTH`.
    singles: Mapping,
    /// The fetches that have been added and not sent. They are linked as they are sent.
    chain: Vec<(ibv_send_wr, ibv_sge)>,
    /// Counts of fetches: `taken <= completed <= added`.
    taken: u64,
    completed: u64,
    added: u64,
}

// SAFETY: The pointers in `chain` are set and used within one call of `exchange`.
unsafe impl Send for Wire {}

impl Wire {
    pub fn new(
        connection: Connection,
        domain: &Arc<Domain>,
        landing: Landing,
    ) -> Result<Self, Error> {
        let singles = Mapping::zeros(Queue::DEPTH)?;
        Ok(Self {
            connection: Some(connection),
            landing_registration: domain.land_in(landing.bytes())?,
            singles_registration: domain.land_in(singles.words())?,
            landing,
            singles,
            chain: Vec::with_capacity(Queue::DEPTH),
            taken: 0,
            completed: 0,
            added: 0,
        })
    }

    pub fn is_broken(&self) -> bool {
        self.connection.is_none()
    }

    /// At most [`Queue::DEPTH`] fetches may have been added and not taken. The device refuses one
    /// that leaves registered memory on either side, and that breaks the wire.
    pub fn add(&mut self, fetch: Fetch) {
        assert!(self.added - self.taken < Queue::DEPTH as u64);
        let single = self.added as usize % Queue::DEPTH;
        let (memory, words) = match fetch.into {
            Some(words) => (&self.landing_registration, words),
            None => (&self.singles_registration, single..single + 1),
        };
        let (addr, length) = ((words.start * WORD) as u64, (words.len() * WORD) as u32);
        self.added += 1;
        // SAFETY: It is made of integers and raw pointers.
        let mut request: ibv_send_wr = unsafe { mem::zeroed() };
        request.wr_id = self.added;
        request.opcode = ibv_wr_opcode::IBV_WR_RDMA_READ;
        request.num_sge = 1;
        request.wr.rdma = rdma_t { remote_addr: (fetch.from_word * WORD) as u64, rkey: fetch.key };
        self.chain.push((request, ibv_sge { addr, length, lkey: memory.local_key() }));
    }

    /// Sends what has been added, as one chain, and learns what has completed.
    pub fn exchange(&mut self) {
        if self.try_exchange().is_none() {
            self.connection = None;
        }
        self.chain.clear();
        fence(Ordering::Acquire);
    }

    fn try_exchange(&mut self) -> Option<()> {
        let connection = self.connection.as_mut()?;
        let mut head: *mut ibv_send_wr = std::ptr::null_mut();
        for (request, into) in self.chain.iter_mut().rev() {
            // Requests complete in order, so the last one's completion speaks for all.
            if head.is_null() {
                request.send_flags = ibv_send_flags::IBV_SEND_SIGNALED.0;
            }
            (request.next, request.sg_list) = (head, into);
            head = request;
        }
        // SAFETY: The chain has just been linked. It writes only under our two keys: `singles` is
        // atomics, and `landed` lends the landing buffer only while nothing is under way.
        (head.is_null() || unsafe { connection.post(head) }).then_some(())?;
        // Each turn completes a chain, of which there are at most `DEPTH`.
        while self.completed < self.added
            && let Some(completed) = connection.completed()
        {
            self.completed = completed.ok()?;
        }
        Some(())
    }

    /// Takes the oldest fetch if it has completed, and gives its word if it was of a single one.
    pub fn take(&mut self) -> Option<u64> {
        (self.taken < self.completed).then(|| {
            let single = &self.singles.words()[self.taken as usize % Queue::DEPTH];
            self.taken += 1;
            single.load(Ordering::Relaxed)
        })
    }

    pub fn landed(&self) -> &[u8] {
        assert!(self.completed == self.added || self.is_broken());
        self.landing.bytes()
    }
}
