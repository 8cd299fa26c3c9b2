//! The one task behind a connection: it reads, writes, keeps the deadlines and reconnects.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tenon_protocol::frame::Kind;

use super::datagrams::{Alarm, Datagrams};
use super::endpoint::Writer;
use super::ledger::Released;
use super::socket::{Frames, READ_BYTES, Socket};
use super::{Link, Shared, after};
use crate::{Error, ErrorKind, backoff};

/// The longest pause between attempts to connect. A connection that lasts longer was a success.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Deadlines are looked at no more often than this.
const SWEEP_INTERVAL: Duration = Duration::from_millis(5);

/// The write buffer gives back what it grew beyond this.
const KEPT_BYTES: usize = 1 << 20;

/// A node that owes replies is looked at this often. After so many looks with no byte from it, it is
/// pinged, since its requests may only be slow; and after so many it is silent.
const PULSE: Duration = Duration::from_millis(200);
const PULSES_TO_PING: u32 = 2;
const PULSES_TO_SILENCE: u32 = 5;

pub(super) struct Driver(pub Arc<Shared>);

impl Driver {
    /// Makes the first socket too, unless it is given.
    pub async fn run(self, first: Option<Socket>) {
        let mut failures = 0;
        let mut socket = match first {
            Some(socket) => socket,
            None => tokio::select! {
                socket = self.connect(&mut failures) => socket,
                never = self.lose_patience() => match never {},
            },
        };
        loop {
            let since = Instant::now();
            let cause = self.serve(socket).await;
            self.disconnect(cause, Link::Down);
            if since.elapsed() > LONGEST_PAUSE {
                failures = 0;
            }
            socket = self.connect(&mut failures).await;
        }
    }

    async fn connect(&self, failures: &mut u32) -> Socket {
        loop {
            *failures = failures.saturating_add(1);
            backoff::pause(*failures, LONGEST_PAUSE).await;
            match self.try_connect().await {
                Ok(socket) => return socket,
                Err(cause) => self.0.set_link(self.0.state.lock(), Link::Down(cause)),
            }
        }
    }

    /// Counts a node as down when the first attempt to reach it takes long.
    async fn lose_patience(&self) -> Infallible {
        tokio::time::sleep(PULSE).await;
        {
            let state = self.0.state.lock();
            if matches!(state.link, Link::Opening) {
                self.0.set_link(state, Link::Down(self.0.silence()));
            }
        }
        std::future::pending().await
    }

    /// Uses a socket until it fails, and returns why it did.
    async fn serve(&self, Socket { frames, writer, datagrams }: Socket) -> Error {
        let datagrams = datagrams.as_deref();
        // Reading comes first, so that nothing is written to a socket that is known to be closed.
        tokio::select! {
            biased;
            cause = self.read(frames, datagrams) => cause,
            never = self.write(writer, datagrams) => match never {},
            // It is polled after each write, and so sees the alarm that the write has set.
            cause = self.read_datagrams(datagrams) => cause,
            cause = self.keep_deadlines() => cause,
            cause = self.watch() => cause,
        }
    }

    async fn read(&self, mut frames: Frames, datagrams: Option<&Datagrams>) -> Error {
        let mut released = Released::default();
        let kinds: &[_] = datagrams.map_or(&[Kind::Replies], |_| &[Kind::Replies, Kind::Channel]);
        loop {
            let frame = frames.next(kinds, || self.note_bytes()).await;
            let replies = frame.and_then(|frame| match (frame, datagrams) {
                ((Kind::Channel, body), Some(datagrams)) => datagrams.unwrap(&body),
                ((_, body), _) => Ok(body),
            });
            let is_large = replies.as_ref().is_ok_and(|replies| replies.len() >= READ_BYTES);
            if let Err(cause) = self.deliver(replies, &mut released) {
                return cause;
            }
            if is_large {
                // Once its callers have let go of the frame, the next is read into the same memory.
                // Fresh memory would cost more in page faults than the reading does.
                tokio::task::yield_now().await;
            }
        }
    }

    async fn read_datagrams(&self, datagrams: Option<&Datagrams>) -> Error {
        let Some(datagrams) = datagrams else { return std::future::pending().await };
        let (mut released, mut alarm) = (Released::default(), Alarm::new());
        loop {
            let replies = datagrams.next(&mut alarm, &self.0).await;
            self.note_bytes();
            if self.0.state.lock().ledger.len() == 1 {
                datagrams.expect_no_more();
            }
            if let Err(cause) = self.deliver(replies, &mut released) {
                return cause;
            }
        }
    }

    fn deliver(&self, replies: Result<Bytes, Error>, released: &mut Released) -> Result<(), Error> {
        let delivered = self.0.state.lock().ledger.deliver(&replies?, released);
        self.release(released);
        delivered
    }

    fn note_bytes(&self) {
        let mut state = self.0.state.lock();
        (state.overdue_since, state.quiet_pulses) = (None, 0);
        if matches!(state.link, Link::Silent) {
            self.0.set_link(state, Link::Up);
        }
    }

    /// In a cluster, notices a node that has stopped answering. Returns if it has been given up.
    async fn watch(&self) -> Error {
        self.0.site.is_cluster.wait().await;
        let mut released = Released::default();
        loop {
            tokio::time::sleep(PULSE).await;
            let mut state = self.0.state.lock();
            if state.is_given_up && matches!(state.link, Link::Silent) {
                return self.0.silence();
            }
            state.is_given_up = false;
            state.quiet_pulses = if state.ledger.is_owed() { state.quiet_pulses + 1 } else { 0 };
            if state.quiet_pulses == PULSES_TO_PING {
                state.ledger.ping(after(Instant::now(), Duration::MAX));
                self.0.queued.notify_one();
            } else if state.quiet_pulses == PULSES_TO_SILENCE {
                state.ledger.rouse_all(&mut released);
                self.0.set_link(state, Link::Silent);
                self.release(&mut released);
            }
        }
    }

    async fn write(&self, mut writer: Writer, datagrams: Option<&Datagrams>) -> Infallible {
        let mut out = Vec::new();
        loop {
            self.0.queued.notified().await;
            if self.0.state.lock().ledger.len() > 1 {
                // Other callers are about: let those that are ready join the batch.
                tokio::task::yield_now().await;
            }
            self.0.state.lock().ledger.outbox.take(&mut out);
            datagrams.inspect(|datagrams| datagrams.send(&mut out));
            if !out.is_empty() && writer.send(&out).await.is_err() {
                // The reader will fail too, after the replies that came before the failure.
                return std::future::pending().await;
            }
            out.clear();
            out.shrink_to(KEPT_BYTES);
        }
    }

    /// Times requests out with one timer. Returns if the server seems to be gone.
    async fn keep_deadlines(&self) -> Error {
        let mut released = Released::default();
        loop {
            let alarm = self.0.state.lock().alarm;
            let moved = self.0.alarm_moved.notified();
            if tokio::time::timeout_at(alarm.into(), moved).await.is_ok() {
                continue;
            }
            let silent = self.sweep(Instant::now(), &mut released);
            self.release(&mut released);
            if silent {
                return Error::new(ErrorKind::Unavailable, "the server stopped answering");
            }
        }
    }

    /// Sets the next alarm, and says whether the server has been silent for too long.
    fn sweep(&self, now: Instant, released: &mut Released) -> bool {
        let mut state = self.0.state.lock();
        let sweep = state.ledger.sweep(now, released);
        if sweep.has_queued_cancels {
            self.0.queued.notify_one();
        }
        let suspect = sweep.any_overdue && !sweep.building;
        state.overdue_since = suspect.then(|| state.overdue_since.unwrap_or(now));
        let give_up =
            state.overdue_since.map(|since| after(since, self.0.site.options.connect_timeout));
        let next = sweep.next_deadline.into_iter().chain(give_up).min();
        state.alarm = next.unwrap_or(after(now, Duration::MAX)).max(now + SWEEP_INTERVAL);
        give_up.is_some_and(|give_up| give_up <= now)
    }

    async fn try_connect(&self) -> Result<Socket, Error> {
        let Shared { endpoint, site, state, .. } = &*self.0;
        let sign_ins = state.lock().ledger.sessions.sign_ins();
        let (socket, answers) =
            Socket::open(endpoint, &sign_ins, site.options.connect_timeout).await?;
        let mut state = state.lock();
        for ((session, sign_in), answer) in sign_ins.iter().zip(answers) {
            state.ledger.sessions.note(*session, sign_in, answer.err());
        }
        self.0.set_link(state, Link::Up);
        Ok(socket)
    }

    fn disconnect(&self, cause: Error, link: impl FnOnce(Error) -> Link) {
        let mut released = Released::default();
        let mut state = self.0.state.lock();
        state.ledger.lose_all(&cause, &mut released);
        (state.overdue_since, state.quiet_pulses, state.is_given_up) = (None, 0, false);
        self.0.set_link(state, link(cause));
        self.release(&mut released);
    }

    fn release(&self, released: &mut Released) {
        self.0.room.add_permits(std::mem::take(&mut released.permits));
        released.wakers.drain(..).for_each(|waker| waker.wake());
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let cause = "the runtime that made this client has shut down; connect again";
        self.disconnect(Error::new(ErrorKind::Unavailable, cause), Link::Closed);
    }
}
