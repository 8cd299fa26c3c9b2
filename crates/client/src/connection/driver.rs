//! The one task behind a connection: it reads, writes, keeps the deadlines and reconnects.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::endpoint::Writer;
use super::ledger::Released;
use super::socket::{Frames, Socket};
use super::{Link, Shared, after};
use crate::{Error, ErrorKind, backoff};

/// The longest pause between attempts to connect. A connection that lasts longer was a success.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Deadlines are looked at no more often than this.
const SWEEP_INTERVAL: Duration = Duration::from_millis(5);

/// The write buffer gives back what it grew beyond this.
const KEPT_BYTES: usize = 1 << 20;

pub(super) struct Driver(pub Arc<Shared>);

impl Driver {
    pub async fn run(self, mut socket: Socket) {
        let mut failures = 0u32;
        loop {
            let since = Instant::now();
            let cause = self.serve(socket).await;
            self.disconnect(cause, Link::Down);
            if since.elapsed() > LONGEST_PAUSE {
                failures = 0;
            }
            socket = loop {
                failures = failures.saturating_add(1);
                backoff::pause(failures, LONGEST_PAUSE).await;
                match self.reconnect().await {
                    Ok(socket) => break socket,
                    Err(cause) => self.0.state.lock().link = Link::Down(cause),
                }
            };
        }
    }

    /// Uses a socket until it fails, and returns why it did.
    async fn serve(&self, Socket { frames, writer }: Socket) -> Error {
        // Reading comes first, so that nothing is written to a socket that is known to be closed.
        tokio::select! {
            biased;
            cause = self.read(frames) => cause,
            never = self.write(writer) => match never {},
            cause = self.keep_deadlines() => cause,
        }
    }

    async fn read(&self, mut frames: Frames) -> Error {
        let mut released = Released::default();
        loop {
            let delivered = frames.next().await.and_then(|frame| {
                let mut state = self.0.state.lock();
                state.overdue_since = None;
                state.ledger.deliver(&frame, &mut released)
            });
            self.release(&mut released);
            if let Err(cause) = delivered {
                return cause;
            }
        }
    }

    async fn write(&self, mut writer: Writer) -> Infallible {
        let mut out = Vec::new();
        loop {
            self.0.queued.notified().await;
            if self.0.state.lock().ledger.len() > 1 {
                // Other callers are about: let those that are ready join the batch.
                tokio::task::yield_now().await;
            }
            self.0.state.lock().ledger.outbox.take(&mut out);
            if writer.send(&out).await.is_err() {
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
        let give_up = state.overdue_since.map(|since| after(since, self.0.options.connect_timeout));
        let next = sweep.next_deadline.into_iter().chain(give_up).min();
        state.alarm = next.unwrap_or(after(now, Duration::MAX)).max(now + SWEEP_INTERVAL);
        give_up.is_some_and(|give_up| give_up <= now)
    }

    async fn reconnect(&self) -> Result<Socket, Error> {
        let Shared { endpoint, options, state, link_changed, .. } = &*self.0;
        let sign_ins = state.lock().ledger.sessions.sign_ins();
        let (socket, mut refusals) =
            Socket::open(endpoint, &sign_ins, options.connect_timeout).await?;
        let mut state = state.lock();
        for (session, sign_in) in &sign_ins {
            state.ledger.sessions.note(*session, sign_in, refusals.remove(session));
        }
        state.link = Link::Up;
        drop(state);
        link_changed.notify_waiters();
        Ok(socket)
    }

    fn disconnect(&self, cause: Error, link: impl FnOnce(Error) -> Link) {
        let mut released = Released::default();
        let mut state = self.0.state.lock();
        state.ledger.lose_all(&cause, &mut released);
        state.overdue_since = None;
        state.link = link(cause);
        drop(state);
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
        self.0.link_changed.notify_waiters();
    }
}
