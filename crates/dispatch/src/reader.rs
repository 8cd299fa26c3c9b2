//! The connections that one worker reads: accepting them, taking turns, and handing them over.
//!
//! Reading is charged to a connection's account as running is, so that neither a flood of frames
//! nor one of handshakes gets more than its share of the worker.

use std::collections::{BTreeSet, VecDeque};
use std::io::ErrorKind;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hashbrown::HashSet;
use mio::event::Event;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use slab::Slab;

use crate::connection::{Duty, STEP_BYTES};
use crate::inbound::Inbound;
use crate::pool::Crew;
use crate::socket::Socket;
use crate::station::{Letter, Station};
use crate::{Account, Service, Task, Wire};

/// The most that one read takes, but for the body of a large frame.
const SCRATCH_BYTES: usize = 128 << 10;

/// The same for a stream, whose every request is parsed as it is read.
const STREAM_BYTES: usize = 32 << 10;

/// How many connections are accepted between two rounds of tasks.
const ACCEPTS_PER_ROUND: usize = 8;

const FEW_THROTTLED: usize = 32;

/// The longest that connections are read before tasks are run.
const READING: Duration = Duration::from_micros(500);

pub struct Reader<S: Service> {
    worker: usize,
    crew: Arc<Crew<S>>,
    station: Arc<Station<S>>,
    registry: Registry,
    /// Only the first worker has any.
    listeners: Vec<(TcpListener, Wire)>,
    pub is_acceptable: bool,
    accepted: usize,
    /// Each connection, with its place in the order of accepting.
    connections: Slab<(Inbound<S>, usize)>,
    /// Those that have not signed in, as that place and their number.
    strangers: BTreeSet<(usize, usize)>,
    /// Those that have something to read or send, and those that must wait for their account.
    listed: VecDeque<usize>,
    throttled: Vec<usize>,
    /// The accounts that have had more than their share of the worker.
    debtors: HashSet<u32>,
    scratch: Box<[u8]>,
    stop_by: Option<Instant>,
}

impl<S: Service> Reader<S> {
    pub fn new(
        worker: usize,
        crew: &Arc<Crew<S>>,
        registry: Registry,
        listeners: Vec<(TcpListener, Wire)>,
    ) -> Self {
        Self {
            worker,
            crew: crew.clone(),
            station: crew.stations[worker].clone(),
            registry,
            listeners,
            is_acceptable: false,
            accepted: 0,
            connections: Slab::new(),
            strangers: BTreeSet::new(),
            listed: VecDeque::new(),
            throttled: Vec::new(),
            debtors: HashSet::new(),
            scratch: vec![0; SCRATCH_BYTES].into(),
            stop_by: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.connections.is_empty()
    }

    /// How many connections wait for [`retry`](Self::retry).
    pub fn throttled(&self) -> usize {
        self.throttled.len() + self.debtors.len()
    }

    pub fn note_event(&mut self, number: usize, event: &Event) {
        if let Some(inbound) = self.list(number) {
            inbound.is_ending |= event.is_read_closed() || event.is_error();
            inbound.is_readable |= event.is_readable() || inbound.is_ending;
            if inbound.is_ending {
                inbound.connection.note_leaving();
            }
        }
    }

    /// A late event or letter may name a connection that has gone, or another: attending is harmless.
    pub fn list(&mut self, number: usize) -> Option<&mut Inbound<S>> {
        let (inbound, _) = self.connections.get_mut(number)?;
        if !std::mem::replace(&mut inbound.is_listed, true) {
            self.listed.push_back(number);
        }
        Some(inbound)
    }

    pub fn list_all(&mut self) {
        (0..self.connections.capacity()).for_each(|number| _ = self.list(number));
    }

    /// Gives the throttled connections another try if an account is out of debt, and says so.
    pub fn forgive(&mut self) -> bool {
        let is_any =
            self.debtors.extract_if(|account| !self.station.is_in_debt(*account)).count() > 0;
        // With many, trying them all would cost more than their wait.
        if is_any && self.throttled.len() <= FEW_THROTTLED {
            self.retry();
        }
        is_any
    }

    /// Gives them one in any case.
    pub fn retry(&mut self) {
        self.listed.extend(self.throttled.drain(..));
    }

    /// Gives listed connections one read each. Returns whether there was any.
    pub fn receive(&mut self, tasks: &mut Vec<Task<S>>) -> bool {
        let accepts =
            self.is_acceptable && !self.debtors.contains(&self.crew.service.stranger().id());
        if self.listed.is_empty() && !accepts {
            return false;
        }
        let (started, mut has_worked) = (Instant::now(), accepts);
        let mut began = started;
        if accepts {
            self.accept();
            self.charge(&self.crew.service.stranger().clone(), &mut began);
        }
        for _ in 0..self.listed.len() {
            let number = self.listed.pop_front().expect("counted");
            let queued = tasks.len();
            if self.attend(number, tasks) {
                has_worked = true;
                // A connection may carry many tenants, so its owner pays only for what is nobody's task.
                let payer = tasks[queued..].last().map(|task| &task.account);
                self.after_read(number, payer, &mut began);
                if began - started > READING {
                    break;
                }
            }
        }
        has_worked || !self.listed.is_empty()
    }

    /// Returns whether it has read.
    fn attend(&mut self, number: usize, tasks: &mut Vec<Task<S>>) -> bool {
        let (inbound, _) = &mut self.connections[number];
        let mut duty = inbound.connection.attend(tasks);
        if self.stop_by.is_some() {
            duty = inbound.linger(duty, &mut self.scratch);
        }
        let room_bytes = match duty {
            Duty::Close => {
                self.release(number);
                return false;
            }
            duty if duty == Duty::Pause || !inbound.is_readable => {
                inbound.is_listed = false;
                return false;
            }
            _ if !self.debtors.is_empty() && self.debtors.contains(&inbound.account.id()) => 0,
            _ if !inbound.try_reserve() => 0,
            _ if inbound.has_reserved() => SCRATCH_BYTES,
            Duty::Read if inbound.connection.wire == Wire::Stream => STREAM_BYTES,
            Duty::Read => SCRATCH_BYTES,
            Duty::ReadLittle => STEP_BYTES,
            _ => 0,
        };
        match room_bytes {
            0 => self.throttled.push(number),
            _ => inbound.receive(&self.crew.service, &mut self.scratch[..room_bytes], tasks),
        }
        room_bytes > 0
    }

    fn after_read(&mut self, number: usize, payer: Option<&Arc<S::Account>>, began: &mut Instant) {
        let (inbound, place) = &mut self.connections[number];
        let (account, place) = (inbound.account.clone(), *place);
        let mut home = self.worker;
        if std::mem::take(&mut inbound.is_moving) {
            self.strangers.remove(&(place, number));
            let spread_by = if self.crew.settings.steers { account.id() as usize } else { place };
            home = spread_by % self.crew.stations.len();
        }
        if let Some(id) = inbound.opener.take() {
            inbound.open_channel(id, &self.crew, home);
        }
        if home != self.worker {
            let inbound = self.release(number);
            self.crew.stations[home].post(Letter::Adopt(Box::new(inbound)));
        } else if inbound.is_readable || inbound.connection.is_broken() {
            self.listed.push_back(number);
        } else {
            inbound.is_listed = false;
        }
        self.charge(payer.unwrap_or(&account), began);
    }

    /// Whether an account has had more than its share of the worker, and is not read for now.
    pub fn is_debtor(&self, account: &S::Account) -> bool {
        !self.debtors.is_empty() && self.debtors.contains(&account.id())
    }

    /// Charges the time since `began`, which becomes now.
    pub fn charge(&mut self, account: &S::Account, began: &mut Instant) {
        let now = Instant::now();
        let time = now - std::mem::replace(began, now);
        self.crew.counters[self.worker].add_busy(time);
        if self.station.charge_reading(account, time) {
            self.debtors.insert(account.id());
        }
    }

    fn accept(&mut self) {
        self.is_acceptable = false;
        (0..self.listeners.len())
            .for_each(|listener| self.is_acceptable |= self.accept_from(listener));
    }

    /// Returns whether there may be more.
    fn accept_from(&mut self, listener: usize) -> bool {
        let (crew, wire) = (self.crew.clone(), self.listeners[listener].1);
        for _ in 0..ACCEPTS_PER_ROUND {
            match self.listeners[listener]
                .0
                .accept()
                .and_then(|(tcp, _)| Socket::new(tcp, crew.settings.tls.as_ref()))
            {
                Ok(socket) => {
                    // The oldest goes, so that a crowd which never signs in keeps nobody out.
                    if self.strangers.len() >= crew.service.room_for_strangers()
                        && let Some((_, oldest)) = self.strangers.pop_first()
                    {
                        self.close(oldest);
                    }
                    self.accepted += 1;
                    let number = self.adopt(Inbound::new(socket, wire, crew.service.stranger()));
                    self.strangers.extend(number.map(|number| (self.accepted, number)));
                }
                Err(cause) if cause.kind() == ErrorKind::ConnectionAborted => {}
                Err(cause) => {
                    if cause.kind() != ErrorKind::WouldBlock {
                        tracing::warn!(%cause, "cannot accept a connection");
                    }
                    return false;
                }
            }
        }
        true
    }

    pub fn adopt(&mut self, mut inbound: Inbound<S>) -> Option<usize> {
        let number = self.connections.vacant_key();
        let mut socket = SourceFd(&inbound.connection.socket.descriptor());
        let interest = Interest::READABLE | Interest::WRITABLE;
        if let Err(cause) = self.registry.register(&mut socket, Token(number), interest) {
            tracing::warn!(%cause, "cannot watch a connection");
            return None;
        }
        inbound.connection.set_reader(&self.station, number);
        if let Some(by) = self.stop_by {
            inbound.stop(by);
        }
        inbound.is_listed = false;
        self.connections.insert((inbound, self.accepted));
        self.list(number).map(|_| number)
    }

    /// Call it only for the connection that is being attended to, which is in no list.
    fn release(&mut self, number: usize) -> Inbound<S> {
        let (inbound, place) = self.connections.remove(number);
        self.strangers.remove(&(place, number));
        let mut socket = SourceFd(&inbound.connection.socket.descriptor());
        self.registry.deregister(&mut socket).expect("an adopted socket is registered");
        inbound
    }

    fn close(&mut self, number: usize) {
        self.list(number).into_iter().for_each(|inbound| inbound.connection.close());
    }

    /// Dismisses the connections that the service no longer wants.
    pub fn review(&mut self) {
        for (_, (inbound, _)) in &mut self.connections {
            let verdict = self.crew.service.review(&inbound.peer.lock());
            verdict.unwrap_or_else(|reason| inbound.dismiss(&reason));
        }
    }

    /// Keeps the connections' deadlines.
    pub fn pass_second(&mut self) {
        // In case accepting stopped for lack of descriptors, or a review missed one on its way here.
        self.is_acceptable |= !self.listeners.is_empty();
        self.review();
        let service = &self.crew.service;
        let overdue: Vec<_> = (self.connections.iter_mut())
            .filter_map(|(number, (inbound, _))| (!inbound.pass_second(service)).then_some(number))
            .collect();
        overdue.into_iter().for_each(|number| self.close(number));
    }

    /// Accepts and reads no more.
    pub fn stop(&mut self, by: Instant) {
        (self.stop_by, self.listeners) = (Some(by), Vec::new());
        self.connections.iter().for_each(|(_, (inbound, _))| inbound.stop(by));
    }
}
