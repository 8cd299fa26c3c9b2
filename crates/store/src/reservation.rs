//! Keeps a transaction that conflicts again and again from starving.
//!
//! It takes a ticket. The oldest ticket of a tenant holds the reservation: each key that it reads
//! is closed to other writers, and the tenant's clock stands still, so its next attempt commits.
//! With one holder at a time there is no deadlock. Readers never wait for a reservation.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;

use hashbrown::HashSet;

use crate::clock::RisingClock;
use crate::space::Space;
use crate::sync::{AtomicU32, Mutex, SeqCst};

#[derive(Default)]
pub struct Reservations {
    /// Whether there is a holder, so that usually nobody needs the lock.
    is_held: AtomicU32,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    next_ticket: u64,
    /// Each ticket, with the waker of one that waits to be the oldest.
    tickets: BTreeMap<u64, Option<Waker>>,
    holder: Option<Holder>,
    /// The tickets that wait only for the holder to end.
    blocked: Vec<u64>,
}

struct Holder {
    ticket: u64,
    hashes: HashSet<u32>,
    has_all: bool,
    now_ms: u64,
}

impl Reservations {
    /// Whether the holder has read a key with this hash. Ask with the key's page latched: the holder
    /// takes that latch between reserving and reading, so one of the two sees the other.
    #[inline]
    pub fn is_reserved(&self, hash: u32) -> bool {
        self.with_holder(|holder| holder.has_all || holder.hashes.contains(&hash)).unwrap_or(false)
    }

    /// The tenant's time, given the store's time that was read just before.
    #[inline]
    pub fn tenant_time(&self, store_ms: u64) -> u64 {
        self.with_holder(|holder| holder.now_ms).unwrap_or(store_ms)
    }

    #[inline]
    fn with_holder<T>(&self, look: impl FnOnce(&Holder) -> T) -> Option<T> {
        if self.is_held.load(SeqCst) == 0 {
            return None;
        }
        self.state.lock().holder.as_ref().map(look)
    }
}

/// How an attempt may run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Admission {
    /// It holds the reservation.
    Reserving,
    /// It may try its luck while older tickets are served.
    Optimistic,
    /// It must wait to be woken.
    Waiting,
}

/// A place in a tenant's queue. Dropping it gives up the place, and the reservation if it has it.
pub struct Ticket {
    space: Arc<Space>,
    number: u64,
    /// The holder that was last in this transaction's way.
    blocked_by: Option<u64>,
}

impl Ticket {
    pub fn take(space: &Arc<Space>) -> Self {
        let mut state = space.reservations.state.lock();
        let number = state.next_ticket;
        state.next_ticket += 1;
        state.tickets.insert(number, None);
        Self { space: space.clone(), number, blocked_by: None }
    }

    /// Notes that the last attempt met a reserved key, so that the next waits for its holder.
    pub fn note_blocked(&mut self) {
        self.blocked_by = self.space.reservations.with_holder(|holder| holder.ticket);
    }

    /// Decides how the next attempt runs. Only a brief one is worth trying out of turn.
    pub fn admit(&self, is_brief: bool, clock: &RisingClock, waker: &Waker) -> Admission {
        let reservations = &self.space.reservations;
        let mut state = reservations.state.lock();
        if state.tickets.keys().next() == Some(&self.number) {
            // The flag comes first: whoever misses it has read an earlier time than this.
            reservations.is_held.store(1, SeqCst);
            let now_ms = clock.now_ms();
            state.holder = Some(Holder {
                ticket: self.number,
                hashes: HashSet::new(),
                has_all: false,
                now_ms,
            });
            return Admission::Reserving;
        }
        let holder = state.holder.as_ref().map(|holder| holder.ticket);
        if is_brief && (holder.is_none() || holder != self.blocked_by) {
            return Admission::Optimistic;
        }
        if state.tickets.insert(self.number, Some(waker.clone())).flatten().is_none() && is_brief {
            state.blocked.push(self.number);
        }
        Admission::Waiting
    }

    /// Closes the keys with this hash, or with none all keys, to other writers. Only for the holder.
    pub fn reserve(&self, hash: Option<u32>) {
        let mut state = self.space.reservations.state.lock();
        let holder = state.holder.as_mut().filter(|holder| holder.ticket == self.number);
        let holder = holder.expect("only the holder reserves");
        holder.hashes.extend(hash);
        holder.has_all |= hash.is_none();
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let reservations = &self.space.reservations;
        let mut state = reservations.state.lock();
        let was_oldest = state.tickets.keys().next() == Some(&self.number);
        state.tickets.remove(&self.number);
        if was_oldest {
            state.holder = None;
            reservations.is_held.store(0, SeqCst);
            let State { tickets, blocked, .. } = &mut *state;
            blocked.extend(tickets.keys().next());
            let waiters: Vec<_> =
                blocked.drain(..).filter_map(|it| tickets.get_mut(&it)?.take()).collect();
            drop(state);
            waiters.into_iter().for_each(Waker::wake);
        }
    }
}
