//! Keeps a router's map up to date: whom to ask, how often, and how long to wait for the answer.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tenon_protocol::control;

use super::{Map, Router, Target};
use crate::client::unreadable;
use crate::connection::{Channel, Outcome, after};
use crate::message::Message;
use crate::{Result, Routes};

/// A pause is this part of the time that the trouble has lasted, within these bounds. Timers round
/// up to the next millisecond.
const PAUSE_DIVISOR: u32 = 4;
const SHORTEST_PAUSE: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// A node that refuses for longer than a migration makes it may be cut off, so others are asked too.
const TRUSTED_FOR: Duration = Duration::from_millis(20);

/// A client that is never refused must still hear of new nodes, to have some to turn to. Even a
/// single server may have become the first of a cluster.
pub(super) const RENEWAL_S: u64 = 30;

/// What keeps many refusals from making many questions.
pub(super) struct Asking {
    /// When the present trouble began, and when a node was last asked.
    since: Instant,
    last: Option<Instant>,
    /// The addresses of the nodes whose answer is awaited.
    awaited: HashSet<String>,
}

impl Asking {
    pub fn new() -> Self {
        Self { since: Instant::now(), last: None, awaited: HashSet::new() }
    }

    /// If it is time to ask again, returns how long the trouble has lasted.
    fn take_turn(&mut self, now: Instant) -> Option<Duration> {
        match self.last.map(|last| now - last) {
            Some(rest) if rest < pause(now - self.since) => return None,
            Some(rest) if rest < 4 * LONGEST_PAUSE => {}
            _ => self.since = now,
        }
        self.last = Some(now);
        Some(now - self.since)
    }
}

fn pause(lasted: Duration) -> Duration {
    (lasted / PAUSE_DIVISOR).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

impl Router {
    /// Asks any live node, and waits for its answer.
    pub async fn fetch_routes(self: &Arc<Self>, timeout: Duration) -> Result<Routes> {
        let answer = self.exchange(&Message::show_routes(), timeout).await?;
        control::decode_answer(&answer).map_err(unreadable).inspect(|routes| self.learn(routes))
    }

    /// Takes routes that are later than the known ones, or of a cluster or server that has taken the
    /// place of the known one.
    pub(super) fn learn(&self, routes: &Routes) {
        let mut map = self.map.write();
        if !map.edition.is_before(routes) {
            return;
        }
        *map = Arc::new(Map::new(routes));
        self.has_racks.store(map.has_racks(), Relaxed);
        self.nodes.learn(routes);
        drop(map);
        self.others.lock().retain(|address, _| self.nodes.lists(address));
        self.asking.lock().last = None;
        self.map_changed.notify_waiters();
    }

    /// Waits for a later map than the one that chose `target`, or for the pause that is due to a
    /// request which has been held up `since` then.
    pub(super) async fn await_news(self: &Arc<Self>, target: &Target<'_>, since: Instant) {
        let changed = self.map_changed.notified();
        if self.map.read().edition.revision == target.revision {
            self.ask_around(&target.channel);
            _ = tokio::time::timeout(pause(since.elapsed()), changed).await;
        }
    }

    /// Asks in the background if that was last done long ago.
    #[inline]
    pub(super) fn renew(self: &Arc<Self>, now: Instant) {
        let age_s = (now - self.made).as_secs();
        if age_s >= self.renewal_s.load(Relaxed) {
            self.renewal_s.store(age_s + RENEWAL_S, Relaxed);
            self.ask(self.any_channel(None).into_owned());
        }
    }

    fn ask_around(self: &Arc<Self>, suspect: &Arc<Channel>) {
        let Some(lasted) = self.asking.lock().take_turn(Instant::now()) else { return };
        let is_up = suspect.connection.is_up();
        if is_up {
            self.ask(suspect.clone());
        }
        if !is_up || lasted > TRUSTED_FOR {
            // Few connections are made for this at first, but in the end every node is asked.
            let other =
                self.nodes.pick(suspect.connection.address(), 2 + lasted.as_secs() as usize);
            other.and_then(|it| self.channel_to(&it).ok()).into_iter().for_each(|it| self.ask(it));
        }
    }

    /// Asks one node in the background, unless its last answer is still awaited.
    pub(super) fn ask(self: &Arc<Self>, channel: Arc<Channel>) {
        if !self.asking.lock().awaited.insert(channel.connection.address().into()) {
            return;
        }
        let deadline = after(Instant::now(), self.options().connect_timeout);
        let router = Arc::downgrade(self);
        self.nodes.site.runtime.spawn(async move {
            let outcome = channel.attempt(&Message::show_routes(), deadline).await;
            let Some(router) = router.upgrade() else { return };
            router.asking.lock().awaited.remove(channel.connection.address());
            if let Ok(Outcome::Final(Ok(answer))) = outcome
                && let Ok(routes) = control::decode_answer(&answer)
            {
                router.learn(&routes);
            }
        });
    }
}
