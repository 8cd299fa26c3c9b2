//! Wakes whoever waits for a record to change.
//!
//! A watch goes by its keys' hashes, so a write to another key now and then wakes it for nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use crate::Tenant;
use crate::names::NEVER;
use crate::space::{Key, Space};
use crate::sync::{AtomicU32, Mutex, SeqCst};

/// What one key of a watch takes.
const KEY_BYTES: usize = 48;

/// The watches of one tenant.
#[derive(Default)]
pub struct Watches {
    /// Whether there are any, so that usually no writer needs the lock.
    is_any: AtomicU32,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Under each hash and then by age, so that those who have waited longest are woken first.
    bells: BTreeMap<(u32, u64), Arc<Bell>>,
    next_number: u64,
}

/// Whether it has rung, and whom to wake then.
#[derive(Default)]
struct Bell(parking_lot::Mutex<(bool, Option<Waker>)>);

impl Bell {
    fn ring(&self) {
        let (_, waker) = std::mem::replace(&mut *self.0.lock(), (true, None));
        waker.into_iter().for_each(Waker::wake);
    }
}

impl Watches {
    /// Call it once a write to a key with this hash can be read, with no page latched. A watch takes
    /// that latch between its start and its last look at the key, so one of the two sees the other.
    #[inline]
    pub fn note_write(&self, hash: u32) {
        if self.is_any.load(SeqCst) != 0 {
            self.ring((hash, 0), (hash, u64::MAX));
        }
    }

    #[cold]
    fn ring(&self, first: (u32, u64), last: (u32, u64)) {
        let mut state = self.state.lock();
        let due: Vec<_> = state.bells.range(first..=last).map(|(key, _)| *key).collect();
        let bells: Vec<_> = due.iter().filter_map(|key| state.bells.remove(key)).collect();
        drop(state);
        bells.iter().for_each(|bell| bell.ring());
    }
}

/// Waits for a write to any of some keys, or for a time. Dropping it ends the wait.
pub struct Watch {
    space: Arc<Space>,
    number: u64,
    hashes: Vec<u32>,
    bell: Arc<Bell>,
    until_ms: u64,
}

impl Watch {
    pub(crate) fn begin(tenant: &Tenant, hashes: Vec<u32>, until_ms: u64) -> Self {
        let (space, bell) = (tenant.space.clone(), Arc::<Bell>::default());
        let mut state = space.watches.state.lock();
        let number = state.next_number;
        state.next_number += 1;
        state.bells.extend(hashes.iter().map(|hash| ((*hash, number), bell.clone())));
        space.watches.is_any.store(1, SeqCst);
        drop(state);
        Self { space, number, hashes, bell, until_ms }
    }

    /// Ready once a key has been written, or the time has come. `waker` is woken only for a write,
    /// so ask again after [`time_left`](Self::time_left).
    pub fn poll(&self, tenant: &Tenant, waker: &Waker) -> Poll<()> {
        let (has_rung, waiter) = &mut *self.bell.0.lock();
        if *has_rung || tenant.now_ms() >= self.until_ms {
            return Poll::Ready(());
        }
        *waiter = Some(waker.clone());
        Poll::Pending
    }

    /// Whether a key has been written.
    pub fn has_seen_write(&self) -> bool {
        self.bell.0.lock().0
    }

    /// How far the tenant's clock is from the time, if there is one.
    pub fn time_left(&self, tenant: &Tenant) -> Option<Duration> {
        (self.until_ms != NEVER)
            .then(|| Duration::from_millis(self.until_ms.saturating_sub(tenant.now_ms())))
    }

    /// The memory that it takes.
    pub fn memory_bytes(&self) -> usize {
        self.hashes.len() * KEY_BYTES
    }

    pub(crate) fn end_now(&self) {
        self.bell.ring();
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let watches = &self.space.watches;
        let mut state = watches.state.lock();
        self.hashes.iter().for_each(|hash| _ = state.bells.remove(&(*hash, self.number)));
        watches.is_any.store(u32::from(!state.bells.is_empty()), SeqCst);
    }
}

impl Tenant {
    /// The [`engine`](crate::engine)'s watch on one key, from now on.
    pub fn watch(&self, key: &Key) -> Watch {
        Watch::begin(self, vec![key.hash], NEVER)
    }

    /// Wakes every [`Watch`] on the tenant's keys.
    #[doc(hidden)]
    pub fn end_watches(&self) {
        self.space.watches.ring((0, 0), (u32::MAX, u64::MAX));
    }
}
