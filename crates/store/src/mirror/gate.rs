//! Holds an epoch back from being durable until the replica has it.

use std::task::{Poll, Waker};

use parking_lot::{Condvar, Mutex};

use super::Shipment;
use crate::handover::Membership;

/// Stands between a store's flusher and whoever talks to its replica. That of a
/// [member](crate::Options::member) starts out holding.
pub struct Mirror {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    is_alone: bool,
    has_failed: bool,
    confirmed: u64,
    outbox: Option<Shipment>,
    shipper: Option<Waker>,
}

impl Mirror {
    /// Lets epochs be durable on this disk alone.
    pub fn go_alone(&self) {
        self.change(|state| (state.is_alone, state.outbox) = (true, None));
    }

    /// Has each epoch wait for [`confirm`](Self::confirm) from now on.
    pub fn hold(&self) {
        self.state.lock().is_alone = false;
    }

    /// Says that the replica has the state with this serial, and so all before it.
    pub fn confirm(&self, serial: u64) {
        self.change(|state| {
            state.confirmed = state.confirmed.max(serial);
            state.outbox.take_if(|shipment| shipment.serial <= serial);
        });
    }

    /// Takes the next shipment. If it is then lost, only a resync can be confirmed.
    pub fn poll_shipment(&self, waker: &Waker) -> Poll<Shipment> {
        let mut state = self.state.lock();
        state.shipper = Some(waker.clone());
        state.outbox.take().map_or(Poll::Pending, Poll::Ready)
    }

    pub(crate) fn new(is_alone: bool) -> Self {
        Self { state: Mutex::new(State { is_alone, ..State::default() }), changed: Condvar::new() }
    }

    pub(crate) fn is_awaited(&self) -> bool {
        !self.state.lock().is_alone
    }

    pub(crate) fn has(&self, serial: u64) -> bool {
        self.state.lock().has(serial)
    }

    pub(crate) fn send(&self, shipment: Shipment) {
        let mut state = self.state.lock();
        state.outbox = Some(shipment).filter(|_| !state.is_alone);
        let shipper = state.shipper.take();
        drop(state);
        shipper.into_iter().for_each(Waker::wake);
    }

    pub(crate) fn wait_for(&self, serial: u64) {
        self.changed.wait_while(&mut self.state.lock(), |it| !it.has(serial) && !it.has_failed);
    }

    pub(crate) fn fail(&self) {
        self.change(|state| state.has_failed = true);
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_all();
    }
}

impl State {
    fn has(&self, serial: u64) -> bool {
        self.is_alone || self.confirmed >= serial
    }
}

impl<'s> Membership<'s> {
    /// Its mirror, which a store with no folder lacks.
    pub fn mirror(&self) -> Option<&'s Mirror> {
        self.store.core.heap.log.as_ref().map(|log| &log.mirror)
    }
}
